package cdc

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"time"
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
