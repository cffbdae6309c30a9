package mqtt

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	keepAlive    = 30 * time.Second
	closeTimeout = 3 * time.Second
	// windowIdle is the silence after which the broker is taken to wait for acknowledgements. Some send only 20 at a time.
	windowIdle = 10 * time.Millisecond
	// firstRefusal is the lowest code that denies a subscription, in both versions.
	firstRefusal = 0x80
)

type conn struct {
	adapter.Feed
	*Broker
	socket     net.Conn
	disconnect func()
}

// ack is a record's handle.
type ack func() error

// Connect implements triggers.Broker.
func (b *Broker) Connect(ctx context.Context, from triggers.Progress) (triggers.Conn, error) {
	socket, err := b.dial(ctx)
	if err != nil {
		return nil, b.unreachable(err)
	}
	c := &conn{Broker: b, socket: socket, disconnect: func() {}}
	c.IdleAfter = windowIdle
	defer c.closeOnCancel(ctx)()
	join := c.connectV5
	if b.trigger.Version == "v3" {
		join = c.connectV3
	}
	resumed, err := join(ctx)
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	// The log notes that there has been a session, so that its loss is seen.
	session := "session " + b.trigger.ClientID
	if _, existed := from.Offsets[session]; !existed && b.trigger.keepsSession() {
		c.Put(triggers.Record{StreamPartition: session, Offset: new(int64), Filtered: true})
	} else if !resumed && b.trigger.keepsSession() {
		c.Gap("the broker no longer had the session of " + b.trigger.ClientID + ", so any messages that were sent while the trigger was disconnected are gone")
	}
	return c, nil
}

// closeOnCancel cuts the connection if the context ends before the returned function is called.
func (c *conn) closeOnCancel(ctx context.Context) func() bool {
	return context.AfterFunc(ctx, func() { _ = c.socket.Close() })
}

// accept never blocks, since the library would then miss the broker's pings.
func (c *conn) accept(r triggers.Record, qos byte, retained bool, packet uint16, properties any) {
	if r.Payload == nil {
		r.Payload = []byte{}
	}
	r.Time, r.Extras = time.Now(), map[string]any{"topic": r.Source, "retain": retained, "pkid": packet, "qos": qos, "v5": properties}
	// A session keeps the topics that the file no longer lists.
	r.Filtered = !slices.ContainsFunc(c.trigger.Topics, func(t Topic) bool { return t.matches(r.Source) })
	if qos == 0 {
		c.Offer(r)
	} else {
		c.Put(r)
	}
}

func (c *conn) denied(filter string) error {
	return diagnostic.TriggerError.Errorf("%s denied the subscription to %q", c.server, filter).WithField("subscribe_topics").
		WithFix("let the user read that topic, or correct subscribe_topics")
}

// Ack cannot wait for the broker, because MQTT has no reply to an acknowledgement. One that is lost causes a repeat.
func (c *conn) Ack(ctx context.Context, records []triggers.Record) error {
	defer c.closeOnCancel(ctx)()
	c.Settle()
	for _, r := range records {
		if send, ok := r.Handle.(ack); ok {
			if err := send(); err != nil {
				return c.unreachable(err)
			}
		}
	}
	return nil
}

func (c *conn) Status(context.Context) (status triggers.Status) {
	if !c.trigger.keepsSession() || slices.ContainsFunc(c.trigger.Topics, func(t Topic) bool { return t.QoS == "qos0" }) {
		status.Warnings = []string{"with qos0, a clean session or no session expiry, messages are lost while the trigger is disconnected"}
	}
	return status
}

func (c *conn) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	c.closeOnCancel(ctx)
	c.disconnect()
	return nil
}
