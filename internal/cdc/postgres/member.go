package postgres

import (
	"bytes"
	"context"
	"slices"

	"github.com/millrace/millrace/pkg/triggers"
)

// member is a trigger within a session.
type member struct {
	Subscriber
	finding
	// membership is nil until the trigger has joined.
	*membership
	gathering *gathering
	feeds     map[uint32]*feed
}

// feed is how a trigger takes the changes of one table, until the server announces the table anew.
type feed struct {
	source *announced
	// table is nil if the trigger does not follow it.
	table *Table
	// key holds the positions of the columns that identify a row.
	key []int
}

func (m *member) newGathering(store triggers.Store) *gathering {
	return &gathering{store: store, batch: triggers.Batch{Trigger: m.Path}, header: Header{Key: m.key}}
}

func (m *member) full() bool {
	batch := &m.gathering.batch
	return batch.Records > 0 && (batch.Records >= int64(m.Limits.MaxRecords) || batch.Bytes >= m.Limits.MaxBytes)
}

func (m *member) take(ctx context.Context, in *transaction, op string, f *feed, row, old []cell) error {
	if m.PerMessage {
		return m.gathering.add(ctx, in, op, f.table, row, old)
	}
	// A key comes twice with no delete between if the publication leaves that out, or if a partition has been emptied.
	if m.Mirror != nil && (!m.publication.Delete || !m.publication.Truncate || m.tables[0].partitioned()) {
		m.gathering.header.Revises = true
	}
	moved := old != nil && slices.ContainsFunc(f.key, func(i int) bool { return !bytes.Equal(row[i].text, old[i].text) })
	switch {
	case m.Mirror != nil && op == Delete:
		return m.gathering.add(ctx, in, op, f.table, f.onlyKey(row), nil)
	case !moved:
		return m.gathering.add(ctx, in, op, f.table, row, nil)
	case m.Mirror != nil:
		return m.gathering.add(ctx, in, op, f.table, row, f.onlyKey(old))
	}
	// A change log has no place for an old key, so the row leaves under one and arrives under the other.
	if err := m.gathering.add(ctx, in, Delete, f.table, old, nil); err != nil {
		return err
	}
	in.ordinal++
	return m.gathering.add(ctx, in, Insert, f.table, row, nil)
}

func (f *feed) onlyKey(row []cell) []cell {
	key := make([]cell, len(row))
	for _, i := range f.key {
		key[i] = row[i]
	}
	return key
}
