package mqtt

import (
	"context"
	"errors"
	"net"
	"net/url"

	paho3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// version311 is the protocol level of MQTT 3.1.1.
const version311 = 4

// connectV3 signs in and subscribes, and reports whether the broker still had the session.
func (c *conn) connectV3(ctx context.Context) (resumed bool, err error) {
	client := paho3.NewClient(paho3.NewClientOptions().
		AddBroker("tcp://" + c.address).
		SetCustomOpenConnectionFn(func(*url.URL, paho3.ClientOptions) (net.Conn, error) { return c.socket, nil }).
		SetProtocolVersion(version311).SetClientID(c.trigger.ClientID).SetUsername(c.User).SetPassword(c.Password).
		SetCleanSession(c.trigger.V3.CleanSession).SetKeepAlive(keepAlive).SetConnectTimeout(adapter.DialTimeout).
		SetAutoReconnect(false).SetAutoAckDisabled(true).
		SetConnectionLostHandler(func(_ paho3.Client, err error) { c.Fail(c.unreachable(err)) }).
		// A session's messages come before any subscription is made, so they need the default handler.
		SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) {
			handle := ack(func() error { m.Ack(); return nil })
			c.accept(triggers.Record{Payload: m.Payload(), Source: m.Topic(), Handle: handle}, m.Qos(), m.Retained(), m.MessageID(), nil)
		}))
	connected := client.Connect()
	if err := await(ctx, connected); errors.Is(err, packets.ErrorRefusedNotAuthorised) || errors.Is(err, packets.ErrorRefusedBadUsernameOrPassword) {
		return false, adapter.Refused(ResourceField, c.String(), err)
	} else if err != nil {
		return false, c.unreachable(err)
	}
	c.disconnect = func() { client.Disconnect(uint(closeTimeout.Milliseconds())) }
	for _, topic := range c.trigger.Topics {
		subscribed := client.Subscribe(topic.Filter, levels[topic.QoS], nil)
		if err := await(ctx, subscribed); err != nil {
			return false, c.unreachable(err)
		}
		for _, code := range subscribed.(*paho3.SubscribeToken).Result() {
			if code >= firstRefusal {
				return false, c.denied(topic.Filter)
			}
		}
	}
	return connected.(*paho3.ConnectToken).SessionPresent(), nil
}

func await(ctx context.Context, token paho3.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-ctx.Done():
		return ctx.Err()
	}
}
