package httpapi

import (
	"context"
	"crypto/rand"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// push returns once a record that was sent to a trigger is durable. A repeat of one that has an id is dropped.
func (s *Server) push(ctx context.Context, t deploy.Trigger, record triggers.Record) error {
	batch, err := triggers.StoreRecords(ctx, sources.Folder{Folder: s.Storage.Folders.Batches}, t.Name, []triggers.Record{record})
	if err != nil {
		return diagnostic.Unavailable.Wrap(err)
	}
	if record.ID == "" {
		record.ID = rand.Text()
	}
	return s.handOff(ctx, events.Event{Delivered: &events.Delivered{Source: t.Source, Pushed: record.Digest(), Items: []events.Delivery{sources.DeliveryOf(t, batch)}}})
}
