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
	before := st.justDescribed
	st.justDescribed = nil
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
			st.open, st.xid = &cdc.Transaction{LSN: uint64(message.FinalLSN), At: message.CommitTime}, message.Xid
		}
	case *pglogrepl.CommitMessage:
		if e := st.state.Evidence; st.open != nil {
			e.Through, e.Commit = max(e.Through, message.TransactionEndLSN), &commit{LSN: pglogrepl.LSN(st.open.LSN), At: st.open.At.UTC(), Publications: st.publications}
		}
		st.open = nil
		st.countTransaction(st.xid)
		st.advance(message.TransactionEndLSN)
	case *pglogrepl.RelationMessage:
		st.receiveRelation(message, before)
	case *pglogrepl.TypeMessage:
		st.justDescribed = before
	case *pglogrepl.TruncateMessage:
		for _, oid := range message.RelationIDs {
			if err := st.deliver(ctx, cdc.Truncate, oid, nil, nil); err != nil {
				return err
			}
		}
	}
	return err
}

// receiveRelation tells a partition by its place: the server describes it straight after the table under whose name its changes go.
func (st *stream) receiveRelation(message *pglogrepl.RelationMessage, before *streamedTable) {
	table := &streamedTable{RelationMessage: message}
	st.relations[message.RelationID], st.justDescribed = table, table
	if before == nil || before.RelationID == message.RelationID {
		return
	}
	if parent := st.view.classes[before.RelationID]; parent != nil && parent.Kind == "p" {
		if own := st.view.classes[message.RelationID]; own == nil || own.Parent != 0 {
			before.partitions = append(before.partitions, message.RelationID)
		}
	}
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
func (st *stream) deliver(ctx context.Context, op string, oid uint32, row, old []cdc.Cell) (err error) {
	source := st.relations[oid]
	if st.open == nil || source == nil || op != cdc.Truncate && len(row) != len(source.Columns) || old != nil && len(old) != len(row) {
		return errMalformed
	}
	st.open.Ordinal++
	if source.routes == nil {
		if source.routes, err = st.routesOf(ctx, source); err != nil {
			return err
		}
	}
	for _, r := range source.routes {
		if r.Table == nil && r.to.Takes(st.open.LSN) {
			err = st.prepare(ctx, r, source)
		}
		if err == nil && r.enums != nil && row != nil && r.to.Takes(st.open.LSN) {
			err = st.checkLabels(ctx, r, source, r.pick(&st.pickedRow, row))
		}
		if err == nil && r.to.Takes(st.open.LSN) {
			err = r.member.Write(ctx, r.to, st.open, op, r.KeyedTable, r.pick(&st.pickedRow, row), r.pick(&st.pickedOld, old))
		}
		if err != nil {
			return err
		}
	}
	source.partitions = nil
	return nil
}
