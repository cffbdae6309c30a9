package nats

import (
	"context"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// subscription reads core NATS, which keeps nothing and takes no acknowledgements.
type subscription struct {
	adapter.Feed
	link *natsgo.Conn
}

func (b *Broker) subscribe(ctx context.Context) (_ triggers.Conn, err error) {
	s := &subscription{}
	if s.link, err = b.dial(&s.Feed); err != nil {
		return nil, err
	}
	if err := s.listen(ctx, b); err != nil {
		s.link.Close()
		return nil, b.explain(err)
	}
	return s, nil
}

func (s *subscription) listen(ctx context.Context, b *Broker) error {
	for _, subject := range b.trigger.Subjects {
		if _, err := s.link.Subscribe(subject, func(m *natsgo.Msg) {
			record := b.record(m.Subject, m.Header, m.Data)
			record.Time = time.Now()
			s.Offer(record)
		}); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, adapter.DialTimeout)
	defer cancel()
	if err := s.link.FlushWithContext(ctx); err != nil {
		return err
	}
	// A forbidden subject is refused before the flush is answered.
	return s.link.LastError()
}

func (s *subscription) Ack(context.Context, []triggers.Record) error {
	s.Settle()
	return nil
}

func (s *subscription) Close() error {
	s.link.Close()
	return nil
}
