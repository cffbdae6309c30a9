package session

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// postgresKind is the trigger whose batches hold the changes of one table.
const postgresKind = "postgres"

// changes are the parts of a run's batches.
type changes struct {
	// Header sums theirs up.
	postgres.Header
	// shapes holds each set of columns that the table had meanwhile, the latest last.
	shapes []shape
}

type shape struct {
	postgres.Table
	index int
	files []string
}

func readChanges(batches []engine.Batch) (c changes, err error) {
	for _, b := range batches {
		for _, file := range b.Files {
			header, err := readHeader(file)
			if err != nil {
				return c, err
			}
			c.Key, c.CopiedAt, c.Revises, c.Longest = header.Key, header.CopiedAt, c.Revises || header.Revises, max(c.Longest, header.Longest)
			c.Unchanged = append(c.Unchanged, header.Unchanged...)
			for index, table := range header.Tables {
				at := slices.IndexFunc(c.shapes, func(s shape) bool { return s.index == index && reflect.DeepEqual(s.Table, table) })
				if at < 0 {
					at, c.shapes = len(c.shapes), append(c.shapes, shape{Table: table, index: index})
				}
				c.shapes[at].files = append(c.shapes[at].files, sqltext.LiteralPath(file))
			}
		}
	}
	if len(c.shapes) == 0 {
		return c, diagnostic.ScriptError.New("trigger_events has the columns of a Postgres table, so this script runs only when its trigger has changes for it").
			WithFixf("start the trigger with `millrace pipeline dev`; %s has it copy the table again", diagnostic.Resync.Action()).WithoutRetry()
	}
	return c, nil
}

func readHeader(path string) (postgres.Header, error) {
	file, err := os.Open(path)
	if err != nil {
		return postgres.Header{}, err
	}
	defer file.Close()
	return postgres.ReadHeader(file)
}

func (c changes) table() postgres.Table { return c.shapes[len(c.shapes)-1].Table }

// inOrder gives a query of all the changes, with the columns that selected picks from each shape.
func (c changes) inOrder(selected func(shape) []string, lsn, ordinal string) string {
	var scans []string
	for _, s := range slices.Backward(c.shapes) {
		scans = append(scans, fmt.Sprintf("SELECT %s FROM (%s) AS stored", strings.Join(selected(s), ", "), postgres.Scan(s.files, c.Longest, s.index, s.Table)))
	}
	if len(scans) == 1 {
		return scans[0]
	}
	return fmt.Sprintf("%s ORDER BY %s, %s", strings.Join(scans, " UNION ALL BY NAME "), lsn, ordinal)
}

// typed casts a table's stored values, which stored gives by position.
func typed(table postgres.Table, stored func(i int) string) []string {
	values := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		values[i] = column.Cast(stored(i)) + " AS " + sqltext.QuoteName(column.Name)
	}
	return values
}

// asStored names the alias, because a bare name might be taken for that of a source column.
func asStored(i int) string { return fmt.Sprintf("stored.c%d", i) }

// defineChangeLog makes trigger_events with a row for each change.
func (s *session) defineChangeLog(ctx context.Context) error {
	c, err := readChanges(s.Events.Batches)
	if err != nil {
		return err
	}
	return s.defineView(ctx, c.inOrder(func(s shape) []string {
		return append(typed(s.Table, asStored),
			"stored.op AS _op", "stored.lsn AS _lsn", `stored."at" AS _committed_at`, "stored.n AS _ordinal", "stored.unchanged AS _unchanged")
	}, "_lsn", "_ordinal"))
}

// defineView leaves the casts to the query, so that a value which it does not read cannot fail it.
func (s *session) defineView(ctx context.Context, query string) error {
	if _, err := s.conn.ExecContext(ctx, "CREATE TEMP VIEW trigger_events AS "+query); err != nil {
		return fmt.Errorf("read the trigger's batch: %w", err)
	}
	return nil
}
