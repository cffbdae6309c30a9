package cdc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

// Change is one change, with values as JSON can hold them.
type Change struct {
	Op            string
	Schema, Table string
	// LSN is that of the commit. With Ordinal it identifies the change, and gives its order.
	LSN         uint64
	Ordinal     int64
	CommittedAt time.Time
	// Row is the new row, or what the server tells of a deleted one. Old is what it tells of an updated one, if anything.
	Row, Old map[string]any
	// Unchanged names the columns that Row lacks, because an update left them as they were.
	Unchanged []string
}

// ReadChanges reads a part. It ends with the first error.
func ReadChanges(part io.Reader) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		lines := json.NewDecoder(bufio.NewReader(part))
		lines.UseNumber()
		header, err := decodeHeader(lines)
		for err == nil {
			var line map[string]any
			var change Change
			if err = lines.Decode(&line); errors.Is(err, io.EOF) {
				return
			} else if err == nil {
				change, err = header.change(line)
			}
			if err == nil && !yield(change, nil) {
				return
			}
		}
		yield(Change{}, err)
	}
}

func (h Header) change(line map[string]any) (Change, error) {
	number := func(field string) int64 {
		digits, _ := line[field].(json.Number)
		n, _ := digits.Int64()
		return n
	}
	index := number("t")
	if index < 0 || index >= int64(len(h.Tables)) {
		return Change{}, errors.New("a stored change names a table that its part lacks")
	}
	table := h.Tables[index]
	c := Change{Schema: table.Schema, Table: table.Name, LSN: uint64(number("lsn")), Ordinal: number("n"), CommittedAt: time.UnixMicro(number("at")).UTC()}
	c.Op, _ = line["op"].(string)
	values := func(prefix string) (row map[string]any, found bool) {
		row = make(map[string]any, len(table.Columns))
		for i, column := range table.Columns {
			row[column.Name] = nil
			if stored, ok := line[prefix+strconv.Itoa(i)].(string); ok {
				row[column.Name], found = column.value(stored), true
			}
		}
		return row, found
	}
	c.Row, _ = values("c")
	if old, found := values("o"); found {
		c.Old = old
	}
	unchanged, _ := line["u"].([]any)
	for _, name := range unchanged {
		c.Unchanged = append(c.Unchanged, fmt.Sprint(name))
		delete(c.Row, fmt.Sprint(name))
	}
	return c, nil
}

// walHistory names the database's write-ahead log in every position. A commit's time tells it from one that a restored server gave the same LSN.
const walHistory = "wal"

// Position is that of the change alone, for a script that is called for each. A row of a copy has none.
func (c Change) Position() triggers.Position {
	if c.Op == Copy {
		return triggers.Position{}
	}
	history := walHistory + " " + c.Schema + "." + c.Table + " change " + strconv.FormatInt(c.Ordinal, 10)
	return triggers.Position{History: history, Offset: int64(c.LSN), Time: c.CommittedAt.UnixMicro()} //nolint:gosec // An LSN counts bytes.
}

// ReadPositions visits the commit of each change of a part. A row of a copy has a position with no history.
func ReadPositions(part []byte, visit func(triggers.Position)) error {
	_, err := FilterChanges(part, func(p triggers.Position) bool {
		visit(p)
		return false
	})
	return err
}

// FilterChanges gives a part with only the changes that keep accepts, or nil if it accepts none.
func FilterChanges(part []byte, keep func(triggers.Position) bool) (kept []byte, err error) {
	header, lines, _ := bytes.Cut(part, []byte("\n"))
	for line := range bytes.Lines(lines) {
		p, err := PositionOf(line)
		if err != nil {
			return nil, err
		}
		if !keep(p) {
			continue
		}
		if kept == nil {
			kept = append(bytes.Clone(header), '\n')
		}
		kept = append(kept, line...)
	}
	return kept, nil
}

// TableOf gives the index of a stored change's table in its part's header, or -1. Only op and numbers come before that in a line.
func TableOf(line []byte) int {
	_, rest, _ := bytes.Cut(line, []byte(`,"t":`))
	index, err := strconv.Atoi(string(rest[:max(bytes.IndexAny(rest, ",}"), 0)]))
	if err != nil {
		return -1
	}
	return index
}

// PositionOf reads only the start of a stored change, whose first fields are always op, lsn and at.
func PositionOf(line []byte) (p triggers.Position, err error) {
	op, rest, _ := bytes.Cut(line, []byte(`","lsn":`))
	lsn, rest, _ := bytes.Cut(rest, []byte(`,"at":`))
	at, _, _ := bytes.Cut(rest, []byte(","))
	if p.Offset, err = strconv.ParseInt(string(lsn), 10, 64); err == nil {
		p.Time, err = strconv.ParseInt(string(at), 10, 64)
	}
	if err != nil {
		return p, errors.New("a stored change does not begin with its position")
	}
	if !bytes.HasSuffix(op, []byte(`"`+Copy)) {
		p.History = walHistory
	}
	return p, nil
}
