package streams

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
)

const (
	// inlineLimit is well under the 1 MiB that a server accepts by default.
	inlineLimit = 256 << 10
	bodyHeader  = "Millrace-Body"
)

// Bodies stores what is too large for a NATS message.
type Bodies interface {
	// Put makes the body durable and returns a name for it.
	Put(ctx context.Context, body []byte) (name string, err error)
	Get(ctx context.Context, name string) ([]byte, error)
}

// Pack encodes a value as a message. A large value goes to bodies, and the message holds its name.
func Pack(ctx context.Context, bodies Bodies, subject string, value any) (*nats.Msg, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode message: %w", err)
	}
	msg := nats.NewMsg(subject)
	if len(data) <= inlineLimit {
		msg.Data = data
		return msg, nil
	}
	name, err := bodies.Put(ctx, data)
	if err != nil {
		return nil, fmt.Errorf("store message body: %w", err)
	}
	msg.Header.Set(bodyHeader, name)
	return msg, nil
}

// Unpack decodes a message made by Pack.
func Unpack(ctx context.Context, bodies Bodies, header nats.Header, data []byte, value any) (err error) {
	if name := header.Get(bodyHeader); name != "" {
		if data, err = bodies.Get(ctx, name); err != nil {
			return fmt.Errorf("read message body: %w", err)
		}
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("decode message: %w", err)
	}
	return nil
}
