package test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/eclipse/paho.golang/paho"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/pubsub"
)

// kafkaChannel is a new topic, read from its start by a group of the same name. The keys a, b and c choose partitions.
func kafkaChannel(t *testing.T, partitions int32) brokerChannel {
	return kafkaChannelOn(t, testenv.Kafka(t), partitions)
}

func kafkaChannelOn(t *testing.T, server *testenv.KafkaBroker, partitions int32) brokerChannel {
	topic, client := server.NewTopic(t, partitions), server.Client(t)
	return brokerChannel{
		kind: "kafka", name: topic,
		file:     jsonMap{"group_id": topic, "topics": []string{topic}, "filters": []any{}, "auto_offset_reset": "earliest"},
		resource: jsonMap{"brokers": []string{server.Address}, "security": jsonMap{"label": "PLAINTEXT"}},
		publish: func(messages ...brokerMessage) {
			var records []*kgo.Record
			for _, m := range messages {
				records = append(records, &kgo.Record{
					Topic: topic, Partition: int32(m.key[0]-'a') % partitions, Key: []byte(m.key), Value: []byte(m.payload),
					Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t1")}},
				})
			}
			noError(t, client.ProduceSync(t.Context(), records...).FirstErr())
		},
		drained: func() bool {
			ends, err := kadm.NewClient(client).ListEndOffsets(t.Context(), topic)
			var total int64
			ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
			return err == nil && ends.Error() == nil && committedBy(client, topic) == total
		},
		disrupt: func(*devServer) { server.Restart(t) },
	}
}

// committedBy sums a group's offsets.
func committedBy(client *kgo.Client, group string) (total int64) {
	offsets, _ := kadm.NewClient(client).FetchOffsets(context.Background(), group)
	offsets.Each(func(o kadm.OffsetResponse) { total += o.At })
	return total
}

// cutAndHeal is the disruption of a channel that is read through a relay.
func cutAndHeal(relay *testenv.Relay) func(*devServer) {
	return func(h *devServer) {
		relay.Cut()
		contains(h.t, h.awaitState("events", api.TriggerFailing).LastError, "cannot reach", relay.Address)
		relay.Heal()
	}
}

// sqsChannel is a new queue that hides a message for two seconds. A name that ends in .fifo has the keys as groups.
func sqsChannel(t *testing.T, suffix string) brokerChannel {
	address, client := testenv.SQS(t)
	name, attributes := rand.Text()+suffix, map[string]string{"VisibilityTimeout": "2"}
	if suffix == ".fifo" {
		attributes["FifoQueue"] = "true"
	}
	url, relay := must(client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})).QueueUrl, testenv.NewRelay(t, address)
	return brokerChannel{
		kind: "sqs", name: name,
		file:     jsonMap{"queue_url": strings.Replace(*url, address, relay.Address, 1), "aws_auth_resource_type": "credentials"},
		resource: jsonMap{"awsAccessKeyId": "STATICKEY", "awsSecretAccessKey": testenv.BrokerPassword, "region": "eu-west-1"},
		publish: func(messages ...brokerMessage) {
			for _, m := range messages {
				input := &sqs.SendMessageInput{QueueUrl: url, MessageBody: &m.payload, MessageAttributes: map[string]sqstypes.MessageAttributeValue{
					"trace": {DataType: aws.String("String"), StringValue: aws.String("t1")},
				}}
				if suffix == ".fifo" {
					input.MessageGroupId, input.MessageDeduplicationId = &m.key, aws.String(rand.Text())
				}
				noError(t, errOf(client.SendMessage(t.Context(), input)))
			}
		},
		drained: func() bool {
			counts := must(client.GetQueueAttributes(t.Context(), &sqs.GetQueueAttributesInput{QueueUrl: url, AttributeNames: []sqstypes.QueueAttributeName{"All"}})).Attributes
			return counts["ApproximateNumberOfMessages"] == "0" && counts["ApproximateNumberOfMessagesNotVisible"] == "0"
		},
		disrupt: cutAndHeal(relay),
	}
}

var natsAccount = fmt.Sprintf("authorization {user: %q, password: %q}", testenv.BrokerUser, testenv.BrokerPassword)

// natsChannel is the subject orders.new of a new server, with the given configuration and a client that it accepts.
func natsChannel(t *testing.T, config string, signIn ...nats.Option) (brokerChannel, *nats.Conn) {
	server := testenv.NATSServer(t, "max_payload: 16MB\n"+config)
	conn := must(nats.Connect(server.Address, append(signIn, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))...))
	t.Cleanup(conn.Close)
	return brokerChannel{
		kind: "nats", name: "orders.new",
		file: jsonMap{"subjects": []string{"orders.>"}, "use_jetstream": false},
		resource: jsonMap{
			"servers": []string{server.Address}, "require_tls": false,
			"auth": jsonMap{"label": "USER_PASSWORD", "user": testenv.BrokerUser, "password": testenv.BrokerPassword},
		},
		publish: func(messages ...brokerMessage) {
			for _, m := range messages {
				noError(t, conn.PublishMsg(natsMessage(m)))
			}
			noError(t, conn.FlushTimeout(time.Minute))
		},
		disrupt: func(h *devServer) {
			server.Restart(t)
			h.until("all have connected again", func() bool {
				trigger := h.trigger("events")
				return conn.Stats().Reconnects > 0 && conn.IsConnected() && trigger.LastError != "" && trigger.State == api.TriggerRunning
			})
		},
	}, conn
}

func natsMessage(m brokerMessage) *nats.Msg {
	return &nats.Msg{Subject: "orders.new", Data: []byte(m.payload), Header: nats.Header{"trace": {"t1"}}}
}

func coreChannel(t *testing.T) brokerChannel {
	c, _ := natsChannel(t, natsAccount, nats.UserInfo(testenv.BrokerUser, testenv.BrokerPassword))
	return c
}

// jetStreamChannel has a consumer already, which sends a message again after a second.
func jetStreamChannel(t *testing.T) brokerChannel {
	c, conn := natsChannel(t, natsAccount, nats.UserInfo(testenv.BrokerUser, testenv.BrokerPassword))
	js := must(jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute)))
	stream := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders.>"}}))
	consumer := must(stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "lake", AckWait: time.Second}))
	c = c.override(jsonMap{"use_jetstream": true, "stream_name": "orders", "consumer_name": "lake"}, nil)
	c.publish = func(messages ...brokerMessage) {
		for _, m := range messages {
			noError(t, errOf(js.PublishMsg(t.Context(), natsMessage(m))))
		}
	}
	c.drained = func() bool {
		info, err := consumer.Info(t.Context())
		return err == nil && info.NumPending == 0 && info.NumAckPending == 0
	}
	return c
}

// mqttChannel is a new topic, for a client of version v3 or v5.
func mqttChannel(t *testing.T, server *testenv.MQTTBroker, version string, qos byte) brokerChannel {
	root := rand.Text()
	return brokerChannel{
		kind: "mqtt", name: root + "/new",
		file:     jsonMap{"client_version": version, "subscribe_topics": []jsonMap{{"topic": root + "/+", "qos": fmt.Sprint("qos", qos)}}},
		resource: hostAndPort("broker", server.Address).with(jsonMap{"credentials": jsonMap{"username": testenv.BrokerUser, "password": testenv.BrokerPassword}}),
		publish: func(messages ...brokerMessage) {
			client := connectMQTT(t, server, "")
			for _, m := range messages {
				properties := &paho.PublishProperties{User: paho.UserProperties{{Key: "trace", Value: "t1"}}}
				noError(t, errOf(client.Publish(t.Context(), &paho.Publish{Topic: root + "/new", QoS: qos, Payload: []byte(m.payload), Properties: properties})))
			}
			noError(t, client.Disconnect(&paho.Disconnect{}))
		},
		disrupt: func(*devServer) { server.Restart(t) },
	}
}

// connectMQTT starts a clean session, which ends any that the id had.
func connectMQTT(t *testing.T, server *testenv.MQTTBroker, id string) *paho.Client {
	client := paho.NewClient(paho.ClientConfig{Conn: must(net.Dial("tcp", server.Address)), PacketTimeout: time.Minute})
	noError(t, errOf(client.Connect(t.Context(), &paho.Connect{
		ClientID: id, CleanStart: true, Username: testenv.BrokerUser, UsernameFlag: true, Password: []byte(testenv.BrokerPassword), PasswordFlag: true,
	})))
	return client
}

func hostAndPort(hostKey, address string) jsonMap {
	host, port, _ := net.SplitHostPort(address)
	return jsonMap{hostKey: host, "port": must(strconv.Atoi(port))}
}

// amqpChannel is a queue that the trigger declares, and binds to a built-in exchange.
func amqpChannel(t *testing.T, withIDs bool) brokerChannel {
	server, queue := testenv.RabbitMQ(t), rand.Text()
	return brokerChannel{
		kind: "amqp", name: queue,
		file:     jsonMap{"queue_name": queue, "exchange": jsonMap{"exchange_name": "amq.topic", "routing_keys": []string{queue + ".*"}}},
		resource: hostAndPort("host", server.Address).with(jsonMap{"username": testenv.BrokerUser, "password": testenv.BrokerPassword}),
		publish: func(messages ...brokerMessage) {
			conn := must(server.Dial())
			defer conn.Close()
			channel := must(conn.Channel())
			noError(t, channel.Confirm(false))
			var confirmations []*amqp.DeferredConfirmation
			for _, m := range messages {
				message := amqp.Publishing{Body: []byte(m.payload), DeliveryMode: amqp.Persistent, Headers: amqp.Table{"trace": "t1"}}
				if withIDs {
					message.MessageId = rand.Text()
				}
				confirmations = append(confirmations, must(channel.PublishWithDeferredConfirm("amq.topic", queue+"."+m.key, false, false, message)))
			}
			if slices.ContainsFunc(confirmations, func(c *amqp.DeferredConfirmation) bool { return !c.Wait() }) {
				t.Fatal("RabbitMQ refused a message")
			}
		},
		disrupt: func(*devServer) { server.Restart(t) },
	}
}

const (
	pubsubTopic        = "projects/shop/topics/orders"
	pubsubSubscription = "projects/shop/subscriptions/lake"
)

// pullChannel is a subscription of a new server, which sends a message again after a second.
func pullChannel(t *testing.T) (brokerChannel, *pstest.Server) {
	server := pubsub.Start(t)
	relay := testenv.NewRelay(t, server.Addr)
	noError(t, errOf(server.GServer.CreateTopic(t.Context(), &pubsubpb.Topic{Name: pubsubTopic})),
		errOf(server.GServer.CreateSubscription(t.Context(), &pubsubpb.Subscription{Name: pubsubSubscription, Topic: pubsubTopic, AckDeadlineSeconds: 1})))
	return brokerChannel{
		kind: "gcp", name: pubsubSubscription,
		file:     jsonMap{"topic_id": "orders", "subscription_id": "lake", "delivery_type": "pull", "subscription_mode": "existing"},
		resource: jsonMap{"project_id": "shop", "emulator_host": relay.Address},
		publish: func(messages ...brokerMessage) {
			for _, m := range messages {
				server.PublishOrdered(pubsubTopic, []byte(m.payload), map[string]string{"trace": "t1"}, m.key)
			}
		},
		drained: func() bool {
			return !slices.ContainsFunc(server.Messages(), func(m *pstest.Message) bool { return m.Acks == 0 })
		},
		disrupt: cutAndHeal(relay),
	}, server
}
