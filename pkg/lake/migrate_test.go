package lake_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
)

// alter changes the catalog behind Millrace's back, with the statement for its database.
func (s site) alter(onSQLite, onPostgres string) {
	db, _ := s.direct()
	defer db.Close()
	if s.postgres {
		onSQLite = onPostgres
	}
	_, err := db.Exec(onSQLite)
	check(s.t, err)
}

// mend expects SetUp to find the named safeguards damaged, and to leave the catalog sound.
func (s site) mend(damaged ...string) {
	s.t.Helper()
	db, c := s.direct()
	defer db.Close()
	before, err := c.Check(s.t.Context())
	if check(s.t, err); !slices.Equal(before.Damaged, damaged) {
		s.t.Fatalf("the catalog is %+v, want %v damaged", before, damaged)
	}
	check(s.t, c.SetUp(s.t.Context(), func(context.Context) error { return errors.New("the lake was made again") }))
	after, err := c.Check(s.t.Context())
	if check(s.t, err); !after.Writable() {
		s.t.Fatalf("after its set-up the catalog is %+v", after)
	}
}

func TestCommitsMadeWithoutTheTriggerGetTheirReceiptsWhenItIsPutBack(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		s.mend()
		s.alter("DROP TRIGGER millrace_receipt", "ALTER TABLE ducklake_snapshot_changes DISABLE TRIGGER millrace_receipt")
		w := s.writer()
		for _, n := range []string{"1", "2"} {
			w.write(newLoad(assets.Append, "t", "SELECT "+n+" AS n").of("batch " + n))
		}
		w.write(newLoad(assets.Append, "gone", "SELECT 1 AS n").of("batch 1"))
		w.exec("DROP TABLE lake.gone")
		s.mend("millrace_receipt")
		w = s.writer()
		for _, n := range []string{"1", "2", "3"} {
			w.write(newLoad(assets.Append, "t", "SELECT "+n+" AS n").of("batch " + n))
		}
		w.holds("SELECT count(*) || ' ' || sum(n) FROM lake.t", "3 6")
	})
}

func TestATriggerThatWasAlteredIsReplaced(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		s.alter("DROP TRIGGER millrace_version; CREATE TRIGGER millrace_version AFTER INSERT ON ducklake_snapshot_changes BEGIN SELECT 1; END",
			"CREATE OR REPLACE FUNCTION millrace_version() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
		s.mend("millrace_version")
	})
}

func TestAnotherVersionOfDuckLakeIsRefused(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		const migrated = "UPDATE ducklake_metadata SET value = '7.0' WHERE key = 'version'"
		s.alter(migrated, migrated)
		_, c := s.direct()
		if err := c.SetUp(s.t.Context(), nil); err == nil || !strings.Contains(err.Error(), "DuckLake 7.0") {
			s.t.Errorf("error = %v", err)
		}
	})
}

func TestARunsCommitsAreFoundWhateverTheFormatOfTheirInfo(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		l := newLoad(assets.Append, "t", "SELECT 1 AS n")
		s.writer().write(l)
		const restamped = `UPDATE ducklake_snapshot_changes SET commit_extra_info = replace(commit_extra_info, '{"format":1,', '{"format":12,')`
		s.alter(restamped, restamped)
		_, c := s.direct()
		changes, err := c.ChangesOf(s.t.Context(), l.Origin.Run, time.Now())
		if check(s.t, err); !slices.Equal(changes, []catalog.Change{{Table: l.Table, Snapshot: 1}}) {
			s.t.Errorf("the run changed %v", changes)
		}
	})
}
