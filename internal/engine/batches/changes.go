package batches

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// changes are the parts of a run's batches.
type changes struct {
	// Header combines the headers of the parts.
	cdc.Header
	// schemas holds each set of columns that the table had meanwhile, the latest last.
	schemas []schema
}

// schema is one set of columns of the table, its index in the headers, and the parts that have it there.
type schema struct {
	cdc.Table
	index int
	files []string
}

func readChanges(batches []Batch) (c changes, err error) {
	for _, b := range batches {
		for _, file := range b.Files {
			header, err := readHeader(file)
			if err != nil {
				return c, err
			}
			c.Key, c.CopiedAt, c.Revises, c.Longest = header.Key, header.CopiedAt, c.Revises || header.Revises, max(c.Longest, header.Longest)
			c.Unchanged = append(c.Unchanged, header.Unchanged...)
			for index, table := range header.Tables {
				at := slices.IndexFunc(c.schemas, func(s schema) bool { return s.index == index && reflect.DeepEqual(s.Table, table) })
				if at < 0 {
					at, c.schemas = len(c.schemas), append(c.schemas, schema{Table: table, index: index})
				}
				c.schemas[at].files = append(c.schemas[at].files, file)
			}
		}
	}
	if len(c.schemas) == 0 {
		return c, diagnostic.ScriptError.New("trigger_events has the columns of a source table, so this script runs only when its trigger has changes for it").
			WithFixf("start the trigger with `millrace pipeline dev`; %s has it copy the table again", diagnostic.Resync.Action()).WithoutRetry()
	}
	return c, nil
}

func readHeader(path string) (cdc.Header, error) {
	file, err := os.Open(path)
	if err != nil {
		return cdc.Header{}, err
	}
	defer file.Close()
	return cdc.ReadHeader(file)
}

func (c changes) table() cdc.Table { return c.schemas[len(c.schemas)-1].Table }

// inOrder gives a query of all the changes, with the columns that selected picks from each schema.
func (c changes) inOrder(selected func(schema) []string, lsn, ordinal string) string {
	var scans []string
	for _, s := range slices.Backward(c.schemas) {
		scans = append(scans, fmt.Sprintf("SELECT %s FROM (%s) AS stored", strings.Join(selected(s), ", "), cdc.Scan(s.files, c.Longest, s.index, s.Table)))
	}
	if len(scans) == 1 {
		return scans[0]
	}
	return fmt.Sprintf("%s ORDER BY %s, %s", strings.Join(scans, " UNION ALL BY NAME "), lsn, ordinal)
}

// castColumns casts a table's stored values, which stored gives by position.
func castColumns(table cdc.Table, stored func(i int) string) []string {
	values := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		values[i] = column.Cast(stored(i)) + " AS " + sqltext.QuoteName(column.Name)
	}
	return values
}

// storedColumn names the alias, because a bare name might be taken for that of a source column.
func storedColumn(i int) string { return fmt.Sprintf("stored.c%d", i) }

// defineChangeLog makes trigger_events with a row for each change.
func (e *Events) defineChangeLog(ctx context.Context, conn *sql.Conn) error {
	c, err := readChanges(e.Batches)
	if err != nil {
		return err
	}
	return defineView(ctx, conn, c.inOrder(func(s schema) []string {
		return append(castColumns(s.Table, storedColumn),
			"stored.op AS _op", "stored.lsn AS _lsn", `stored."at" AS _committed_at`, "stored.n AS _ordinal", "stored.unchanged AS _unchanged")
	}, "_lsn", "_ordinal"))
}
