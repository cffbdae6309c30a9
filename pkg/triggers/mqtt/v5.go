package mqtt

import (
	"context"
	"fmt"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session/state"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	// receiveMaximum is how many unacknowledged messages the broker may send.
	receiveMaximum = 1000
	// retainedIfNew asks for retained messages at the first subscription only.
	retainedIfNew = 1
)

// manualAcks is a session that drops the client's own acknowledgements. The library's manual mode sends them on a timer,
// which would slow every batch and could lose the last ones to a disconnect.
type manualAcks struct{ *state.State }

func (manualAcks) Ack(*packets.Publish) error { return nil }

// connectV5 signs in and subscribes, and reports whether the broker still had the session.
func (c *conn) connectV5(ctx context.Context) (resumed bool, err error) {
	session := state.NewInMemory()
	client := paho.NewClient(paho.ClientConfig{
		ClientID: c.trigger.ClientID, Conn: packets.NewThreadSafeConn(c.socket), Session: manualAcks{session},
		OnClientError:      func(err error) { c.Fail(c.unreachable(err)) },
		OnServerDisconnect: func(d *paho.Disconnect) { c.Fail(c.disconnectError(d.ReasonCode)) },
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			p := received.Packet
			record := triggers.Record{Payload: p.Payload, Source: p.Topic, Headers: map[string]string{}}
			record.Handle = ack(func() error { return session.Ack(&packets.Publish{PacketID: p.PacketID, QoS: p.QoS}) })
			for _, property := range p.Properties.User {
				record.Headers[property.Key] = property.Value
			}
			c.accept(record, p.QoS, p.Retain, p.PacketID, describe(p.Properties))
			return true, nil
		}},
	})
	config := c.trigger.V5
	reply, err := client.Connect(ctx, &paho.Connect{
		ClientID: c.trigger.ClientID, CleanStart: config.CleanStart, KeepAlive: uint16(keepAlive.Seconds()),
		Username: c.User, UsernameFlag: c.User != "", Password: []byte(c.Password), PasswordFlag: c.Password != "",
		Properties: &paho.ConnectProperties{
			SessionExpiryInterval: &config.SessionSeconds, TopicAliasMaximum: &config.TopicAliasMaximum,
			ReceiveMaximum: new(uint16(receiveMaximum)), RequestProblemInfo: true,
		},
	})
	if reply != nil && (reply.ReasonCode == packets.ConnackBadUsernameOrPassword || reply.ReasonCode == packets.ConnackNotAuthorized) {
		return false, adapter.Refused(ResourceField, c.String(), err)
	} else if err != nil {
		return false, c.unreachable(err)
	}
	c.disconnect = func() { _ = client.Disconnect(&paho.Disconnect{}) }
	for _, topic := range c.trigger.Topics {
		granted, err := client.Subscribe(ctx, &paho.Subscribe{
			Subscriptions: []paho.SubscribeOptions{{Topic: topic.Filter, QoS: levels[topic.QoS], RetainHandling: retainedIfNew}},
		})
		if granted != nil && len(granted.Reasons) > 0 && granted.Reasons[0] >= firstRefusal {
			return false, c.denied(topic.Filter)
		} else if err != nil {
			return false, c.unreachable(err)
		}
	}
	return reply.SessionPresent, nil
}

func (c *conn) disconnectError(reason byte) error {
	if reason == packets.DisconnectSessionTakenOver {
		return diagnostic.TriggerError.New("another client connected as " + c.trigger.ClientID).WithField("client_id").WithFix("give each trigger, in each installation, a client_id of its own")
	}
	return c.unreachable(fmt.Errorf("it closed the connection with the code 0x%02X", reason))
}

func describe(p *paho.PublishProperties) map[string]any {
	user, subscriptions := [][2]string{}, []int{}
	for _, property := range p.User {
		user = append(user, [2]string{property.Key, property.Value})
	}
	if p.SubscriptionIdentifier != nil {
		subscriptions = append(subscriptions, *p.SubscriptionIdentifier)
	}
	var correlation []int
	for _, b := range p.CorrelationData {
		correlation = append(correlation, int(b))
	}
	return map[string]any{
		"payload_format_indicator": p.PayloadFormat, "topic_alias": p.TopicAlias, "response_topic": p.ResponseTopic,
		"correlation_data": correlation, "user_properties": user, "subscription_identifiers": subscriptions, "content_type": p.ContentType,
	}
}
