package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// rebuildTable makes the table anew. It gets a new id, and so forgets its inputs.
func rebuildTable(ctx context.Context, t *target, b batch) (done effect, err error) {
	before, err := countRows(ctx, t.conn, t.sql())
	if err == nil && before > 0 && !t.request.Force {
		if err = t.checkKept(ctx, b, before); err == nil {
			err = t.refuseLoss(ctx, b, before)
		}
	}
	if err != nil {
		return effect{}, err
	}
	done, err = t.create(ctx, "CREATE OR REPLACE TABLE", b)
	done.rows.Deleted = before
	return done, err
}

// refuseLoss fails if a rebuild would discard what its query cannot give back.
func (t *target) refuseLoss(ctx context.Context, b batch, rows int64) error {
	refusal := func(format string, args ...any) error {
		return diagnostic.InvalidData.New("a full refresh would " + fmt.Sprintf(format, args...)).WithFix("add --force if that is meant").WithoutRetry()
	}
	switch {
	case b.size == 0 && !t.request.leavesBackfill():
		return refusal("leave %s empty: it has %s, and the query gave none", t.shortName(), counted(rows, "row"))
	case t.request.conflict.LosesHistory, t.keepsHistory() && slices.ContainsFunc(t.columns, isHistoryColumn):
		return refusal("discard the history in %s, which has %s", t.shortName(), counted(rows, "version"))
	case t.request.Partition == "" || !t.has(catalog.PartitionColumn) || t.request.conflict.Repartitions:
		return nil
	}
	others, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT count(DISTINCT %s), count(*) FROM %s WHERE (%[1]s IN (SELECT %[1]s FROM (%[3]s))) IS NOT true",
		catalog.Identifier(catalog.PartitionColumn), t.sql(), b.query()))
	if err != nil || others.Int(1) == 0 {
		return err
	}
	if t.request.shadow != nil {
		return refusal("discard %s in %s of %s that got no page", counted(others.Int(1), "row"), counted(others.Int(0), "partition"), t.shortName())
	}
	return refusal("keep only the partition %s of %s, and discard %s in %s",
		t.request.Partition, t.shortName(), counted(others.Int(1), "row"), counted(others.Int(0), "other partition"))
}

// restoring is the strategy of a restore, which no script can ask for.
const restoring assets.Strategy = "restore"

// restoredTable stages the rows that a restore brings back.
const restoredTable = "_millrace_restored"

// Restore gives a table the rows and columns that it had before a run first changed it, in a new commit.
// conn must have no open transaction.
func (l *Lake) Restore(ctx context.Context, conn *sql.Conn, origin Origin, table Table, before string) (Outcome, error) {
	point, err := l.catalog().RestorePointBefore(ctx, table, before)
	if err != nil {
		return Outcome{}, err
	}
	err = catalog.RetryOnBusy(ctx, func() error {
		_, err := conn.ExecContext(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS FROM %s AT (VERSION => %d)",
			restoredTable, catalog.Identifier(l.Alias, point.NamedThen.Schema, point.NamedThen.Name), point.Snapshot))
		return err
	})
	if err != nil {
		return Outcome{}, err
	}
	return l.Write(ctx, conn, Write{Origin: origin, Table: table, Strategy: restoring, Staged: restoredTable, Rules: Rules{Force: true}, restores: point})
}

func restoreRows(ctx context.Context, t *target, b batch) (effect, error) {
	if slices.Equal(t.columns, b.schema()) && t.size == b.size {
		if same, err := t.sameRows(ctx, b.query(), t.sql()); err != nil || same {
			return effect{}, err
		}
	}
	return rebuildTable(ctx, t, b)
}
