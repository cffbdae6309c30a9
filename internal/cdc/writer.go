package cdc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

// partSize is how much of a batch is held in memory. The rest has been stored.
const partSize = 4 << 20

// Cell is one value of a row, in the database's text, which must be UTF-8. It is NULL if Text is nil.
type Cell struct {
	Text []byte
	// Unchanged marks a value that an update left as it was, and that the database did not send.
	Unchanged bool
}

// Transaction is the commit to which changes belong.
type Transaction struct {
	// LSN is the commit's log sequence number, which rises from one commit to the next.
	LSN uint64
	At  time.Time
	// Ordinal counts its changes. The adapter raises it before each.
	Ordinal int64
}

// KeyedTable is a table, with the positions of the columns that identify a row.
type KeyedTable struct {
	*Table
	Key []int
}

// Writer fills one subscriber's batches, one after another.
type Writer struct {
	Adapter    Dialect
	Store      triggers.Store
	Subscriber Subscriber
	// Key is a mirror's, spelled as the database does.
	Key []string
	// KeysRepeat says that a key may be inserted twice with no delete between.
	KeysRepeat bool

	batch  triggers.Batch
	header Header
	// tables gives the places in the header. unstored is set while it has one that no stored part has.
	tables      map[*Table]int
	unstored    bool
	lines       []byte
	first, last uint64
}

// Empty reports whether the batch has neither a change nor a table yet.
func (w *Writer) Empty() bool { return w.batch.Records == 0 && !w.unstored }

// Full reports whether the batch has reached the subscriber's limits.
func (w *Writer) Full() bool {
	limits := w.Subscriber.Limits
	return w.batch.Records > 0 && (w.batch.Records >= int64(limits.MaxRecords) || w.batch.Bytes >= limits.MaxBytes)
}

// BeginCopy makes the batch a copy of every commit before a position, and gives the transaction for its rows.
func (w *Writer) BeginCopy(lsn uint64, at time.Time) *Transaction {
	w.header.CopiedAt, w.batch.Range = at.UTC(), "the copy at "+w.Adapter.FormatLSN(lsn)
	// The next commit may be at that very position, and the copy must sort before it.
	return &Transaction{LSN: lsn - 1, At: at}
}

// Declare gives a table's place in the header, and adds it if need be. A copy calls it so that an empty table still has columns.
func (w *Writer) Declare(table *Table) int {
	i, declared := w.tables[table]
	if !declared {
		if w.tables == nil {
			w.tables = map[*Table]int{}
		}
		i, w.header.Tables, w.unstored = len(w.header.Tables), append(w.header.Tables, *table), true
		w.tables[table] = i
	}
	return i
}

// Write adds a change, in the form that the script needs. row is the new row, or a deleted one. old is an updated one, if it was sent.
func (w *Writer) Write(ctx context.Context, in *Transaction, op string, table KeyedTable, row, old []Cell) error {
	script := &w.Subscriber.Script
	switch {
	case script.PerMessage:
	case script.Mirror != nil && op == Delete:
		row, old = table.onlyKey(row), nil
	case old == nil || !slices.ContainsFunc(table.Key, func(i int) bool { return !bytes.Equal(row[i].Text, old[i].Text) }):
		old = nil
	case script.Mirror != nil:
		old = table.onlyKey(old)
	default:
		// A change log has no place for an old key, so the row leaves under one and arrives under the other.
		if err := w.add(ctx, in, Delete, table.Table, old, nil); err != nil {
			return err
		}
		in.Ordinal++
		op, old = Insert, nil
	}
	return w.add(ctx, in, op, table.Table, row, old)
}

func (t KeyedTable) onlyKey(row []Cell) []Cell {
	key := make([]Cell, len(row))
	for _, i := range t.Key {
		key[i] = row[i]
	}
	return key
}

func (w *Writer) add(ctx context.Context, in *Transaction, op string, table *Table, row, old []Cell) error {
	start := len(w.lines)
	line := append(append(w.lines, `{"op":"`...), op...)
	line = strconv.AppendUint(append(line, `","lsn":`...), in.LSN, 10)
	line = strconv.AppendInt(append(line, `,"at":`...), in.At.UnixMicro(), 10)
	line = strconv.AppendInt(append(line, `,"n":`...), in.Ordinal, 10)
	line = strconv.AppendInt(append(line, `,"t":`...), int64(w.Declare(table)), 10)
	line = w.appendCells(w.appendCells(line, 'c', table, row), 'o', table, old)
	w.lines = append(w.appendUnchanged(line, table, row), "}\n"...)

	size := len(w.lines) - start
	w.header.Longest, w.header.Revises = max(w.header.Longest, size), w.header.Revises || w.KeysRepeat || op != Insert && op != Copy
	if w.batch.Records == 0 {
		w.first = in.LSN
	}
	w.last, w.batch.Records, w.batch.Bytes = in.LSN, w.batch.Records+1, w.batch.Bytes+int64(size)
	if len(w.lines) >= partSize {
		return w.storePart(ctx)
	}
	return nil
}

func (w *Writer) appendCells(line []byte, prefix byte, table *Table, cells []Cell) []byte {
	for i, c := range cells {
		if c.Text != nil {
			line = strconv.AppendInt(append(line, ',', '"', prefix), int64(i), 10)
			line = appendString(append(line, '"', ':'), w.Adapter.Encode(table.Columns[i], c.Text))
		}
	}
	return line
}

func (w *Writer) appendUnchanged(line []byte, table *Table, row []Cell) []byte {
	before := `,"u":[`
	for i, c := range row {
		if name := table.Columns[i].Name; c.Unchanged {
			line, before = appendString(append(line, before...), name), ","
			if !slices.Contains(w.header.Unchanged, name) {
				w.header.Unchanged = append(w.header.Unchanged, name)
			}
		}
	}
	if before == "," {
		line = append(line, ']')
	}
	return line
}

// storePart stores the lines so far. Nothing reads them until a hand-off names the part.
func (w *Writer) storePart(ctx context.Context) error {
	w.header.Format, w.header.Key = format, w.Key
	header, err := json.Marshal(w.header)
	if err != nil {
		return err
	}
	name, err := w.Store.Store(ctx, io.MultiReader(bytes.NewReader(append(header, '\n')), bytes.NewReader(w.lines)))
	if err != nil {
		return fmt.Errorf("store changes: %w", err)
	}
	w.batch.Parts, w.lines, w.unstored = append(w.batch.Parts, name), w.lines[:0], false
	if w.Subscriber.HasEachTable() && w.header.CopiedAt.IsZero() {
		w.header, w.tables = Header{}, nil
	}
	if cap(w.lines) > 2*partSize {
		w.lines = nil
	}
	return nil
}

// Finish stores the rest, and gives the batch. A copy has a part even if it has no rows, since that says what the columns are.
func (w *Writer) Finish(ctx context.Context) (triggers.Batch, error) {
	if len(w.lines) > 0 || w.unstored || len(w.batch.Parts) == 0 {
		if err := w.storePart(ctx); err != nil {
			return triggers.Batch{}, err
		}
	}
	defer w.Discard()
	batch, script := w.batch, w.Subscriber.Script
	isCopy := !w.header.CopiedAt.IsZero()
	switch batch.Trigger = w.Subscriber.Path; {
	case script.HasEachTable():
		batch.Shape = EachTableShape
	case isCopy:
	case script.OneTable || script.Mirror != nil:
		// A run reads them as one typed table, so they must have the same columns.
		batch.Shape = format + " " + Digest(w.header.Tables)
	default:
		batch.Shape = format
	}
	if isCopy {
		batch.Whole = script.Mirror != nil
		return batch, nil
	} else if batch.Records == 0 {
		batch.Range = "a change of columns"
		return batch, nil
	}
	if batch.Range = "the commit at " + w.Adapter.FormatLSN(w.first); w.last != w.first {
		batch.Range = fmt.Sprintf("the commits from %s to %s", w.Adapter.FormatLSN(w.first), w.Adapter.FormatLSN(w.last))
	}
	return batch, nil
}

// Discard empties the batch.
func (w *Writer) Discard() {
	w.batch, w.header, w.tables, w.unstored, w.lines = triggers.Batch{}, Header{}, nil, false, w.lines[:0]
}

// appendString adds valid UTF-8 as a JSON string. With encoding/json, this would be most of the cost of a change.
func appendString[T string | []byte](line []byte, text T) []byte {
	const hex = "0123456789abcdef"
	line, plain := append(line, '"'), 0
	for i := range len(text) {
		switch b := text[i]; {
		case b == '"' || b == '\\':
			line, plain = append(append(line, text[plain:i]...), '\\', b), i+1
		case b < ' ':
			line, plain = append(append(line, text[plain:i]...), '\\', 'u', '0', '0', hex[b>>4], hex[b&15]), i+1
		}
	}
	return append(append(line, text[plain:]...), '"')
}
