package postgres

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/pkg/triggers"
)

// partSize is how much of a batch is held in memory. The rest has been stored.
const partSize = 4 << 20

// cell is one value of a row. It is NULL if it has no text.
type cell struct {
	text []byte
	// unchanged marks a large value that the server did not send.
	unchanged bool
}

// transaction is the commit to which changes belong.
type transaction struct {
	lsn pglogrepl.LSN
	at  time.Time
	// ordinal counts its changes.
	ordinal int64
}

// gathering is a batch that is being filled.
type gathering struct {
	store       triggers.Store
	batch       triggers.Batch
	header      Header
	tables      []*Table
	lines       []byte
	first, last pglogrepl.LSN
}

// index gives a table's place in the header.
func (g *gathering) index(table *Table) int {
	i := slices.Index(g.tables, table)
	if i < 0 {
		i, g.tables, g.header.Tables = len(g.tables), append(g.tables, table), append(g.header.Tables, *table)
	}
	return i
}

func (g *gathering) add(ctx context.Context, in *transaction, op string, table *Table, row, old []cell) error {
	start := len(g.lines)
	line := append(append(g.lines, `{"op":"`...), op...)
	line = strconv.AppendUint(append(line, `","lsn":`...), uint64(in.lsn), 10)
	line = strconv.AppendInt(append(line, `,"at":`...), in.at.UnixMicro(), 10)
	line = strconv.AppendInt(append(line, `,"n":`...), in.ordinal, 10)
	line = strconv.AppendInt(append(line, `,"t":`...), int64(g.index(table)), 10)
	line = appendCells(appendCells(line, 'c', table, row), 'o', table, old)
	g.lines = append(g.appendUnchanged(line, table, row), "}\n"...)

	size := len(g.lines) - start
	g.header.Longest, g.header.Revises = max(g.header.Longest, size), g.header.Revises || op != Insert && op != Copy
	if g.batch.Records == 0 {
		g.first = in.lsn
	}
	g.last, g.batch.Records, g.batch.Bytes = in.lsn, g.batch.Records+1, g.batch.Bytes+int64(size)
	if len(g.lines) >= partSize {
		return g.spill(ctx)
	}
	return nil
}

// appendCells relies on the server to have checked that the text is UTF-8.
func appendCells(line []byte, prefix byte, table *Table, cells []cell) []byte {
	for i, c := range cells {
		if c.text != nil {
			line = strconv.AppendInt(append(line, ',', '"', prefix), int64(i), 10)
			line = appendString(append(line, '"', ':'), table.Columns[i].store(c.text))
		}
	}
	return line
}

func (g *gathering) appendUnchanged(line []byte, table *Table, row []cell) []byte {
	before := `,"u":[`
	for i, c := range row {
		if name := table.Columns[i].Name; c.unchanged {
			line, before = appendString(append(line, before...), name), ","
			if !slices.Contains(g.header.Unchanged, name) {
				g.header.Unchanged = append(g.header.Unchanged, name)
			}
		}
	}
	if before == "," {
		line = append(line, ']')
	}
	return line
}

// spill stores the lines as a part. Nothing reads it until a hand-off names it.
func (g *gathering) spill(ctx context.Context) error {
	g.header.Format = partFormat
	header, err := json.Marshal(g.header)
	if err != nil {
		return err
	}
	name, err := g.store.Store(ctx, io.MultiReader(bytes.NewReader(append(header, '\n')), bytes.NewReader(g.lines)))
	if err != nil {
		return fmt.Errorf("store changes: %w", err)
	}
	g.batch.Parts, g.lines = append(g.batch.Parts, name), g.lines[:0]
	if cap(g.lines) > 2*partSize {
		g.lines = nil
	}
	return nil
}

// finish stores the rest, and gives the batch. A copy has a part even if it has no rows, since that says what the columns are.
func (g *gathering) finish(ctx context.Context) (triggers.Batch, error) {
	if len(g.lines) > 0 || len(g.batch.Parts) == 0 {
		if err := g.spill(ctx); err != nil {
			return triggers.Batch{}, err
		}
	}
	batch := g.batch
	batch.Shape, batch.Range = partFormat+" "+digest(g.header.Tables), "the commit at "+g.first.String()
	if g.last != g.first {
		batch.Range = fmt.Sprintf("the commits from %s to %s", g.first, g.last)
	}
	g.discard()
	return batch, nil
}

func (g *gathering) discard() {
	*g = gathering{store: g.store, batch: triggers.Batch{Trigger: g.batch.Trigger}, header: Header{Key: g.header.Key}, lines: g.lines[:0]}
}
