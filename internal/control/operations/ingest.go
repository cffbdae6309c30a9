package operations

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// SubmitRecord returns once a record that was sent to a trigger is durable. A repeat of one that has an id is dropped.
func (s *Service) SubmitRecord(ctx context.Context, t deploy.Trigger, record triggers.Record) error {
	batch, err := triggers.StoreRecords(ctx, sources.PartStore{Folder: s.Storage.Folders.Batches}, t.Name, []triggers.Record{record})
	if err != nil {
		return diagnostic.Unavailable.Wrap(err)
	}
	if record.ID == "" {
		record.ID = rand.Text()
	}
	return s.submitInput(ctx, events.Event{Delivered: &events.Delivered{
		Source: t.Source, Pushed: record.Digest(), Sent: record.Sent, Step: triggers.Step{Span: triggers.SpanOf(record)}, Items: []events.Delivery{sources.DeliveryOf(t, batch)},
	}})
}

// SubmitWebhook returns once a webhook's request is stored and its run is in the log. trigger is empty unless an HTTP trigger took it.
func (s *Service) SubmitWebhook(ctx context.Context, called *events.Called, trigger, reason string, record triggers.Record) (err error) {
	if called.Batch.Batch, err = triggers.StoreRecords(ctx, sources.PartStore{Folder: s.Storage.Folders.Batches}, trigger, []triggers.Record{record}); err != nil {
		return diagnostic.Unavailable.Wrap(err)
	}
	called.Batch.Range = reason
	return s.submitInput(ctx, events.Event{Called: called})
}

// submitInput logs what was sent to the API.
func (s *Service) submitInput(ctx context.Context, event events.Event) error {
	faults.Pass(faults.BeforeHandOff)
	err := s.submit(ctx, event)
	if err == nil {
		faults.Pass(faults.AfterHandOff)
	}
	return err
}

// StoreUpload keeps a file under its content's hash and its name, and returns its key.
func (s *Service) StoreUpload(ctx context.Context, hash []byte, name string, content *io.SectionReader) (key string, err error) {
	folder := s.Storage.Folders.Uploads
	key = fmt.Sprintf("%s%x/%s", folder.Prefix, hash[:16], name)
	// Writing it again would give it a new stamp, and so make it a new input.
	if _, err = folder.Store.Stat(ctx, key); err == nil {
		// It may be old enough to be swept before a run refers to it.
		if _, err = folder.Store.Put(ctx, key+storage.ReuploadSuffix, strings.NewReader(""), time.Now()); err == nil {
			_, err = folder.Store.Stat(ctx, key)
		}
	}
	if errors.Is(err, storage.ErrNotFound) {
		_, err = folder.Store.Put(ctx, key, content, time.Now())
	}
	return key, err
}
