package postgres

import (
	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// member is a trigger that shares the slot, within one session.
type member struct {
	subscriber
	finding
	// membership is nil until the trigger has joined.
	*membership
	writer *cdc.Writer
	feeds  map[uint32]*feed
}

// feed is how a trigger takes the changes of one table, until the server describes the table again.
type feed struct {
	source *announced
	// Table is nil if the trigger does not follow it.
	cdc.KeyedTable
}

func (m *member) newWriter(store triggers.Store) *cdc.Writer {
	return &cdc.Writer{Adapter: Adapter{}, Store: store, Subscriber: m.Subscriber, Key: m.key}
}
