package batches

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// changes are some changes of one source table, or a copy of it, or a copy and the changes after it.
type changes struct {
	// Header combines the headers of the parts.
	cdc.Header
	// schemas holds each set of columns that the table had meanwhile, in order. table is that of the latest.
	schemas []*schema
	latest  *schema
	table   cdc.Table
	// onlyCopy says that no change follows the copy.
	onlyCopy bool
	// earlier counts the schemas that the table had left behind when the present batch began.
	earlier int
}

// schema is one set of columns of the table, and the files that have its changes under one index.
type schema struct {
	*cdc.Table
	index, repeat int
	files         []string
}

// entry is one table of a part's header.
type entry struct {
	file string
	// header lacks its tables.
	header *cdc.Header
	table  *cdc.Table
	// index is the table's in the header, and repeat counts the same ones before it there.
	index, repeat int
	// shared says that the part has other source tables too.
	shared bool
}

func (e entry) isCopy() bool { return !e.header.CopiedAt.IsZero() }

// headerReader keeps one of each set of columns, however many parts list it.
type headerReader map[string][]*cdc.Table

func (known headerReader) read(file string) ([]entry, error) {
	header, err := readHeader(file)
	if err != nil {
		return nil, err
	}
	shared := slices.ContainsFunc(header.Tables, func(t cdc.Table) bool { return t.Name != header.Tables[0].Name || t.Schema != header.Tables[0].Schema })
	entries, repeats := make([]entry, len(header.Tables)), map[*cdc.Table]int{}
	for i, table := range header.Tables {
		at := slices.IndexFunc(known[table.Name], func(t *cdc.Table) bool { return reflect.DeepEqual(*t, table) })
		if at < 0 {
			at, known[table.Name] = len(known[table.Name]), append(known[table.Name], &table)
		}
		kept := known[table.Name][at]
		entries[i] = entry{file: file, header: &header, table: kept, index: i, repeat: repeats[kept], shared: shared}
		repeats[kept]++
	}
	header.Tables = nil
	return entries, nil
}

func readHeader(path string) (cdc.Header, error) {
	file, err := os.Open(path)
	if err != nil {
		return cdc.Header{}, err
	}
	defer file.Close()
	return cdc.ReadHeader(file)
}

// readChanges takes all that the batches hold for changes of one table.
func readChanges(batches []Batch) (*changes, error) {
	c, headers := &changes{}, headerReader{}
	for _, b := range batches {
		c.beginBatch()
		for _, file := range b.Files {
			entries, err := headers.read(file)
			if err != nil {
				return nil, err
			}
			for _, e := range entries {
				if b.takes(e) {
					s := c.add(e, e.index)
					s.files = append(s.files, file)
				}
			}
		}
	}
	if len(c.schemas) == 0 {
		return nil, noChangesError()
	}
	return c, nil
}

func (b Batch) takes(e entry) bool {
	return b.Table == "" || b.Table == e.table.Schema+"."+e.table.Name
}

// KeepTable leaves out the changes of all source tables but one, and reports whether the batches have that one.
func (e *Events) KeepTable(table string) (found bool, err error) {
	headers := headerReader{}
	for i := range e.Batches {
		b := &e.Batches[i]
		b.Table = table
		for _, file := range b.Files {
			entries, err := headers.read(file)
			if err != nil {
				return false, err
			}
			found = found || slices.ContainsFunc(entries, b.takes)
		}
	}
	return found, nil
}

func noChangesError() error {
	return diagnostic.ScriptError.New("trigger_events has the columns of a source table, so this script runs only when its trigger has changes for it").
		WithFixf("start the trigger with `millrace pipeline dev`; %s has it copy the table again", diagnostic.Resync.Action()).WithoutRetry()
}

func (c *changes) beginBatch() { c.earlier = max(len(c.schemas)-1, 0) }

// add gives the schema to which an entry's changes belong, if they are read by that index.
func (c *changes) add(e entry, index int) *schema {
	if c.table, c.Key = *e.table, e.header.Key; e.table.Key != nil {
		c.Key = e.table.Key
	}
	// A change that follows a copy may be one that the copy has.
	c.Revises, c.Longest = c.Revises || e.header.Revises || c.isCopy() && !e.isCopy(), max(c.Longest, e.header.Longest)
	if c.onlyCopy = e.isCopy(); e.isCopy() {
		c.CopiedAt = e.header.CopiedAt
	}
	for _, name := range e.header.Unchanged {
		if !slices.Contains(c.Unchanged, name) {
			c.Unchanged = append(c.Unchanged, name)
		}
	}
	at := slices.IndexFunc(c.schemas[c.earlier:], func(s *schema) bool { return s.Table == e.table && s.index == index && s.repeat == e.repeat })
	if at < 0 {
		at, c.schemas = len(c.schemas)-c.earlier, append(c.schemas, &schema{Table: e.table, index: index, repeat: e.repeat})
	}
	c.latest = c.schemas[c.earlier+at]
	return c.latest
}

func (c *changes) isCopy() bool { return !c.CopiedAt.IsZero() }

// scan gives a relation named stored, with the changes of one schema.
func (c *changes) scan(s *schema) string {
	return "(" + cdc.Scan(s.files, c.Longest, s.index, *s.Table) + ") AS stored"
}

// inOrder joins a query for each schema into one of all the changes.
func inOrder(queries []string, lsn, ordinal string) string {
	if len(queries) == 1 {
		return queries[0]
	}
	slices.Reverse(queries) // The latest columns come first.
	return fmt.Sprintf("%s ORDER BY %s, %s", strings.Join(queries, " UNION ALL BY NAME "), lsn, ordinal)
}

// storedColumn names the alias, because a bare name might be taken for that of a source column.
func storedColumn(i int) string { return fmt.Sprintf("stored.c%d", i) }

// defineLog makes trigger_events with a row for each change.
func (c *changes) defineLog(ctx context.Context, conn *sql.Conn, to *Destination) error {
	var queries []string
	for _, s := range c.schemas {
		columns, err := to.typeColumns(ctx, conn, s.Columns, storedColumn, c.scan(s))
		if err != nil {
			return err
		}
		queries = append(queries, fmt.Sprintf(`SELECT %s, stored.op AS _op, stored.lsn AS _lsn, stored."at" AS _committed_at, stored.n AS _ordinal, stored.unchanged AS _unchanged FROM %s`,
			castColumns(columns, storedColumn), c.scan(s)))
	}
	return defineView(ctx, conn, inOrder(queries, "_lsn", "_ordinal"))
}

// defineChangeLog makes trigger_events of all the batches.
func (e *Events) defineChangeLog(ctx context.Context, conn *sql.Conn) error {
	c, err := readChanges(e.Batches)
	if err != nil {
		return err
	}
	to := cmp.Or(e.destination, &Destination{})
	to.copied = c.isCopy()
	return c.defineLog(ctx, conn, to)
}
