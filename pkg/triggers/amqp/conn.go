package amqp

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	heartbeat    = 10 * time.Second
	closeTimeout = 3 * time.Second
)

type conn struct {
	adapter.Feed
	*Broker
	socket  net.Conn
	link    *amqp091.Connection
	channel *amqp091.Channel
}

// Connect implements triggers.Broker.
func (b *Broker) Connect(ctx context.Context, _ triggers.Progress) (triggers.Conn, error) {
	socket, err := (&net.Dialer{Timeout: adapter.DialTimeout}).DialContext(ctx, "tcp", b.address)
	if err != nil {
		return nil, adapter.Unreachable(b.server(), err)
	}
	c := &conn{Broker: b, socket: socket}
	c.Window = int(b.trigger.Options.Prefetch)
	defer c.closeOnCancel(ctx)()
	if err := c.consume(); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return c, nil
}

func (b *Broker) server() string { return "the AMQP broker at " + b.address }

// closeOnCancel cuts the connection if the context ends before the returned function is called. The library's calls take none.
func (c *conn) closeOnCancel(ctx context.Context) func() bool {
	return context.AfterFunc(ctx, func() { _ = c.socket.Close() })
}

func (c *conn) consume() (err error) {
	stream := c.socket
	if c.tls != nil {
		stream = tls.Client(stream, c.tls)
	}
	c.link, err = amqp091.Open(stream, amqp091.Config{
		SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: c.user, Password: c.password}}, Vhost: c.vhost,
		Heartbeat: heartbeat, Locale: "en_US", Properties: amqp091.Table{"product": "Millrace", "connection_name": c.name},
	})
	if err != nil {
		return c.explain(err)
	}
	if err := c.declare(); err != nil {
		return err
	}
	if err := c.channel.Qos(c.Window, 0, false); err != nil {
		return c.explain(err)
	}
	closed := c.channel.NotifyClose(make(chan *amqp091.Error, 1))
	deliveries, err := c.channel.Consume(c.trigger.Queue, "", false, false, false, false, nil)
	if err != nil {
		return c.explain(err)
	}
	go func() {
		for delivery := range deliveries {
			c.Put(c.record(delivery))
		}
		select {
		case cause := <-closed:
			if cause == nil {
				cause = amqp091.ErrClosed
			}
			c.Fail(c.explain(cause))
		default:
			c.Fail(diagnostic.TriggerError.Errorf("the queue %q was deleted, or its node is down", c.trigger.Queue).WithField("queue_name").WithFix("create the queue again"))
		}
	}()
	return nil
}

// declare leaves an existing queue as it is, since declaring one with other arguments is an error.
func (c *conn) declare() (err error) {
	if c.channel, err = c.link.Channel(); err != nil {
		return c.explain(err)
	}
	_, err = c.channel.QueueDeclarePassive(c.trigger.Queue, true, false, false, false, nil)
	if codeOf(err) == amqp091.NotFound && c.trigger.Options.DeclareQueue {
		// A refusal closes its channel.
		if c.channel, err = c.link.Channel(); err == nil {
			_, err = c.channel.QueueDeclare(c.trigger.Queue, true, false, false, false, nil)
		}
	}
	if err != nil {
		return c.explain(err)
	}
	exchange := c.trigger.Exchange
	if exchange.Name != "" && len(exchange.RoutingKeys) == 0 {
		exchange.RoutingKeys = []string{""}
	}
	for _, key := range exchange.RoutingKeys {
		if err := c.channel.QueueBind(c.trigger.Queue, key, exchange.Name, false, nil); codeOf(err) == amqp091.NotFound {
			return diagnostic.TriggerError.Errorf("the exchange %q does not exist", exchange.Name).WithField("exchange").WithFix("create the exchange, or correct exchange_name")
		} else if err != nil {
			return c.explain(err)
		}
	}
	return nil
}

// A broker repeats an acknowledged message only if it crashed before it had stored that, and then as soon as it is read again.
const (
	// longestOutage is how long the messages before such a crash are kept.
	longestOutage = 31 * 24 * time.Hour
	// requeueWindow is how far back a redelivered message is looked for, beyond the latest messages.
	requeueWindow = time.Hour
)

func (c *conn) record(d amqp091.Delivery) triggers.Record {
	r := triggers.Record{
		Payload: d.Body, Key: []byte(d.RoutingKey), Headers: map[string]string{}, Source: c.trigger.Queue, ID: d.MessageId, Time: d.Timestamp, Handle: d.DeliveryTag,
		Extras: map[string]any{
			"exchange": d.Exchange, "routing_key": d.RoutingKey, "queue_name": c.trigger.Queue, "redelivered": d.Redelivered, "delivery_tag": d.DeliveryTag,
		},
	}
	if r.Payload == nil {
		r.Payload = []byte{}
	}
	// A message's own time is its sender's, and may be missing or anything.
	if r.SentAt(time.Now(), longestOutage); d.Redelivered {
		r.Sent.First -= int64(requeueWindow.Seconds())
	}
	for name, value := range d.Headers {
		r.Headers[name] = asText(value)
	}
	return r
}

func asText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case []byte:
		return string(value)
	case time.Time:
		return value.UTC().Format(time.RFC3339)
	}
	if text, err := json.Marshal(value); err == nil {
		return string(text)
	}
	return fmt.Sprint(value)
}

func (c *conn) Ack(ctx context.Context, records []triggers.Record) error {
	defer c.closeOnCancel(ctx)()
	c.Settle()
	err := c.channel.Ack(records[len(records)-1].Handle.(uint64), true)
	if err == nil {
		// An acknowledgement has no reply. The reply to the channel's next call shows that it was read.
		err = c.channel.Qos(c.Window, 0, false)
	}
	if err != nil {
		return c.explain(err)
	}
	return nil
}

// Status asks on a channel of its own, which a refusal may close.
func (c *conn) Status(ctx context.Context) triggers.Status {
	answer := make(chan triggers.Status, 1)
	go func() {
		var status triggers.Status
		if channel, err := c.link.Channel(); err == nil {
			if queue, err := channel.QueueDeclarePassive(c.trigger.Queue, true, false, false, false, nil); err == nil {
				status.Lag = new(int64(queue.Messages))
			}
			_ = channel.Close()
		}
		answer <- status
	}()
	select {
	case status := <-answer:
		return status
	case <-ctx.Done():
		return triggers.Status{}
	}
}

func (c *conn) Close() error {
	defer c.socket.Close()
	return c.link.CloseDeadline(time.Now().Add(closeTimeout))
}

func codeOf(err error) int {
	if refusal, ok := errors.AsType[*amqp091.Error](err); ok {
		return refusal.Code
	}
	return 0
}

func (c *conn) explain(err error) error {
	switch code := codeOf(err); {
	case errors.Is(err, amqp091.ErrVhost), code == amqp091.NotAllowed:
		return triggers.BadResource(ResourceField, fmt.Sprintf("its vhost %q does not exist, or is closed to its user", c.vhost), "correct vhost, or give the user permissions on it")
	case code == amqp091.AccessRefused:
		return adapter.Refused(ResourceField, c.server(), err)
	case code == amqp091.NotFound:
		return diagnostic.TriggerError.Errorf("the queue %q does not exist", c.trigger.Queue).WithField("queue_name").WithFix("create the queue, correct queue_name, or set options.declare_queue to true")
	case code == amqp091.PreconditionFailed, code == amqp091.ResourceLocked:
		return fmt.Errorf("%s closed the channel: %w", c.server(), err)
	}
	return adapter.Unreachable(c.server(), err)
}
