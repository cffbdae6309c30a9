package kafka

import (
	"context"
	"errors"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/registry"
)

// schemaRegistry is that part of a resource.
type schemaRegistry struct {
	URLs     triggers.List `json:"url"`
	User     string        `json:"username"`
	Password string        `json:"password"`
	tlsFiles
}

// openRegistry gives nil if the resource has none.
func (b *Broker) openRegistry() (*registry.Registry, error) {
	if b.registry == nil {
		return nil, nil
	}
	config, err := b.registry.tls()
	if err != nil {
		return nil, err
	}
	return registry.Open(registry.Config{Field: ResourceField, URLs: b.registry.URLs, User: b.registry.User, Password: b.registry.Password, TLS: config})
}

// ValueType asks the schema registry for the type of the topics' records, and is nil if there is no registry.
// messages are the Protobuf messages that the records are known to be. Without them, or without a subject for a topic, the type may be a guess.
func (b *Broker) ValueType(ctx context.Context, messages []string) (_ *triggers.ValueType, guessed bool, _ error) {
	schemas, err := b.openRegistry()
	if schemas == nil || err != nil {
		return nil, false, err
	}
	defer schemas.Close()
	return schemas.Type(ctx, b.trigger.Topics, messages)
}

// decode decodes and filters a poll's records. It cuts the poll short before one that has to wait for the registry.
func (c *conn) decode(ctx context.Context, poll *triggers.Poll) (err error) {
	// The time for gathering a batch may run out meanwhile, which is no fault of the registry's.
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	for i := range poll.Records {
		r := &poll.Records[i]
		if r.Filtered {
			continue
		}
		if err = c.decoder.Decode(asking, r); err != nil {
			poll.Records, err = poll.Records[:i], triggers.RecordError{Err: err}
			break
		}
		if c.trigger.wanted != nil {
			// No filter can judge a record that cannot be decoded, so it goes to the script.
			content, readable := r.Content()
			r.Filtered = readable && !c.trigger.wanted(decode(content))
		}
	}
	poll.Gaps, poll.State = append(poll.Gaps, c.decoder.TakeNotices()...), c.decoder.State()
	return err
}
