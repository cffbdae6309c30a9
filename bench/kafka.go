package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
)

const (
	topicRecords = 1_000_000
	parsedOrders = `-- pipeline
-- on kafka
-- materialize ducklake://main/orders append
SELECT unnest(from_json(payload,
    '{"id": "BIGINT", "customer": "BIGINT", "status": "VARCHAR", "amount": "DOUBLE", "placed_at": "TIMESTAMP", "reference": "VARCHAR"}'))
FROM trigger_events
`
)

func asItIs(line []byte) ([]byte, error) { return bytes.Clone(line), nil }

// fillTopic sends each line of a file as a record.
func fillTopic(ctx context.Context, broker, topic, file string, encode func(line []byte) ([]byte, error)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.UnknownTopicRetries(-1), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, 3, 1, nil, topic); err != nil {
		return err
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	sent, lines := kgo.AbortingFirstErrPromise(client), bufio.NewScanner(content)
	for lines.Scan() {
		value, err := encode(lines.Bytes())
		if err != nil {
			return err
		}
		client.Produce(ctx, &kgo.Record{Topic: topic, Value: value}, sent.Promise())
	}
	return errors.Join(lines.Err(), sent.Err())
}

// writeKafkaLoader gives the round a group of its own. more follows the resource's other keys.
func (w workspace) writeKafkaLoader(script, topic string, round int, broker, more string) error {
	const trigger = "script_path: f/chain/orders\nkafka_resource_path: f/chain/kafka\ngroup_id: %s-%d\ntopics: [%[1]s]\nauto_offset_reset: earliest\n"
	return errors.Join(w.write("orders.sql", script), w.write("orders.kafka_trigger.yaml", fmt.Sprintf(trigger, topic, round)),
		w.write("kafka.resource.yaml", fmt.Sprintf("resource_type: kafka\nvalue: {brokers: [%q], security: {label: PLAINTEXT}%s}\n", broker, more)))
}

// kafkaBacklog reads a full topic with a new group in each round.
func kafkaBacklog(ctx context.Context, all workspace) (comparison, error) {
	file, w := all.path("orders.jsonl"), all.subfolder("round")
	maker, makerErr := all.bareLake(ctx, "maker")
	broker, err := testenv.NewKafka()
	if err := errors.Join(err, makerErr); err != nil {
		return comparison{}, err
	}
	context.AfterFunc(ctx, func() { _ = broker.Kill() })
	err = errors.Join(maker.writeOrders(file, 0, topicRecords, 0), fillTopic(ctx, broker.Address, "orders", file, asItIs))
	return comparison{name: "1 million JSON records from Kafka, into columns", before: func(round int) error {
		return errors.Join(os.RemoveAll(w.dir), w.writeKafkaLoader(parsedOrders, "orders", round, broker.Address, ""))
	}, contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) { return resultOf(w.catchUp(ctx, t, topicRecords), w.value, mergeTotal) }},
		{name: "bare DuckDB, from a file", maxSlowdown: 3.25, work: func(t *trial) (string, error) {
			b, err := w.bareLake(ctx, "bare")
			if err == nil {
				err = b.run(t, "CREATE TABLE lake.orders AS FROM read_json("+sqltext.QuoteString(file)+")")
			}
			return resultOf(err, b.value, mergeTotal)
		}},
	}}, err
}
