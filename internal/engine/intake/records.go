package intake

import (
	"bytes"
	"slices"
)

// cellKind is how a file stores a value.
type cellKind uint8

const (
	// csvCell is text that may spell anything.
	csvCell cellKind = iota
	// textCell makes a new column text. A column that has another type converts it as it would a csvCell.
	textCell
	// valueCell is a number such as -1250.5, true or false, or an ISO date, timestamp or time of day.
	valueCell
	// durationCell is a length of time, such as 36:00:00.
	durationCell
	// jsonString is a textCell, unless it spells a date or a time, which JSON has no other way to store.
	jsonString
)

// record is a row of a CSV file or a worksheet. It is valid until the next one is read.
type record struct {
	line   int
	fields [][]byte
	// kinds is nil for CSV, and otherwise as long as fields.
	kinds []cellKind
	// raw is the row's text in a CSV file, and fault says why that could not be split into fields.
	raw   []byte
	fault problem
}

func (r *record) clone() *record {
	return &record{r.line, cloneRow(r.fields), slices.Clone(r.kinds), bytes.Clone(r.raw), r.fault}
}

func (r *record) kind(i int) cellKind {
	if i < len(r.kinds) {
		return r.kinds[i]
	}
	return csvCell
}

// text gives a worksheet's row as CSV.
func (r *record) text() []byte {
	if r.raw != nil {
		return r.raw
	}
	return appendRow(nil, r.fields)
}
