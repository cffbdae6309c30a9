package postgres

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc"
)

var errMalformed = errors.New("the server sent a change that cannot be read")

// parseCopyData reads a message of the stream. wal is nil if it is a keepalive.
func parseCopyData(data []byte) (wal []byte, alive pglogrepl.PrimaryKeepaliveMessage, err error) {
	if len(data) == 0 {
		return nil, alive, errMalformed
	}
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		alive, err = pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		return nil, alive, err
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil || len(record.WALData) == 0 {
		return nil, alive, errMalformed
	}
	return record.WALData, alive, nil
}

func (st *stream) receive(ctx context.Context, data []byte) error {
	wal, alive, err := parseCopyData(data)
	if wal == nil {
		if err == nil && st.open == nil {
			st.advance(alive.ServerWALEnd)
		}
		return err
	}
	switch pglogrepl.MessageType(wal[0]) {
	case pglogrepl.MessageTypeInsert:
		return st.receiveRow(ctx, cdc.Insert, wal[1:])
	case pglogrepl.MessageTypeUpdate:
		return st.receiveRow(ctx, cdc.Update, wal[1:])
	case pglogrepl.MessageTypeDelete:
		return st.receiveRow(ctx, cdc.Delete, wal[1:])
	}
	message, err := pglogrepl.Parse(wal)
	switch message := message.(type) {
	case *pglogrepl.BeginMessage:
		if message.FinalLSN >= st.until {
			st.advance(st.until)
		} else {
			st.open = &cdc.Transaction{LSN: uint64(message.FinalLSN), At: message.CommitTime}
		}
	case *pglogrepl.CommitMessage:
		if e := st.state.Evidence; st.open != nil {
			e.Through, e.Commit = max(e.Through, message.TransactionEndLSN), &commit{LSN: pglogrepl.LSN(st.open.LSN), At: st.open.At.UTC(), Publications: st.publications}
		}
		st.open = nil
		st.advance(message.TransactionEndLSN)
	case *pglogrepl.RelationMessage:
		st.relations[message.RelationID] = &streamedTable{RelationMessage: message}
	case *pglogrepl.TruncateMessage:
		for _, oid := range message.RelationIDs {
			if err := st.deliver(ctx, cdc.Truncate, oid, nil, nil); err != nil {
				return err
			}
		}
	}
	return err
}

// receiveRow reads the row where it lies, since pglogrepl would allocate for every value.
func (st *stream) receiveRow(ctx context.Context, op string, data []byte) (err error) {
	if len(data) < 4 {
		return errMalformed
	}
	var row, old []cdc.Cell
	oid, data := binary.BigEndian.Uint32(data), data[4:]
	for len(data) > 0 && err == nil {
		if data[0] == 'N' {
			st.row, data, err = readTuple(st.row[:0], data[1:])
			row = st.row
		} else {
			st.old, data, err = readTuple(st.old[:0], data[1:])
			old = st.old
		}
	}
	if err != nil {
		return err
	}
	if op == cdc.Delete {
		row, old = old, nil
	}
	for i := range min(len(row), len(old)) {
		// A TOAST value is never NULL, so NULL here means that the old row leaves it out too.
		if row[i].Unchanged && old[i].Text != nil {
			row[i] = old[i]
		}
	}
	return st.deliver(ctx, op, oid, row, old)
}

func readTuple(cells []cdc.Cell, data []byte) ([]cdc.Cell, []byte, error) {
	if len(data) < 2 {
		return nil, nil, errMalformed
	}
	count, data := binary.BigEndian.Uint16(data), data[2:]
	for range count {
		switch {
		case len(data) > 0 && (data[0] == pglogrepl.TupleDataTypeNull || data[0] == pglogrepl.TupleDataTypeToast):
			cells, data = append(cells, cdc.Cell{Unchanged: data[0] == pglogrepl.TupleDataTypeToast}), data[1:]
		case len(data) >= 5 && data[0] == pglogrepl.TupleDataTypeText && int(binary.BigEndian.Uint32(data[1:])) <= len(data)-5:
			end := 5 + int(binary.BigEndian.Uint32(data[1:]))
			cells, data = append(cells, cdc.Cell{Text: data[5:end]}), data[end:]
		default:
			return nil, nil, errMalformed
		}
	}
	return cells, data, nil
}

// deliver gives a change to each trigger that follows its table, and whose copy does not hold it.
func (st *stream) deliver(ctx context.Context, op string, oid uint32, row, old []cdc.Cell) error {
	source := st.relations[oid]
	if st.open == nil || source == nil || op != cdc.Truncate && len(row) != len(source.Columns) || old != nil && len(old) != len(row) {
		return errMalformed
	}
	st.open.Ordinal++
	for _, m := range st.members {
		if m.Stopped != "" || pglogrepl.LSN(st.open.LSN) < m.From {
			continue
		}
		mapping := m.mappings[oid]
		if mapping == nil || mapping.source != source {
			var err error
			if mapping, err = st.mapTable(ctx, m, source); err != nil {
				return err
			}
			m.mappings[oid] = mapping
		}
		if mapping.Table == nil || op == cdc.Truncate && m.PerMessage {
			continue
		}
		if m.writer.Empty() {
			st.dueWithin(m.Limits.MaxWait)
		}
		if err := m.writer.Write(ctx, st.open, op, mapping.KeyedTable, row, old); err != nil {
			return err
		}
	}
	return nil
}
