package cdc

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/millrace/millrace/pkg/triggers"
)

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
		p, err := positionOf(line)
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

// positionOf reads only the start of a line, whose first fields are always op, lsn and at.
func positionOf(line []byte) (p triggers.Position, err error) {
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
