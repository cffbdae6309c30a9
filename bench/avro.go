package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"os"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/millrace/millrace/internal/testenv"
)

const (
	orderSchema = `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}, {"name": "customer", "type": "long"},
		{"name": "status", "type": ["null", "string"]}, {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
		{"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-micros"}}, {"name": "reference", "type": "string"}]}`
	typedOrders = "-- pipeline\n-- on kafka\n-- materialize ducklake://main/orders append\nSELECT value.* FROM trigger_events\n"
	// orderTotal is the same for an amount that is a DECIMAL and for one that is a DOUBLE.
	orderTotal = "SELECT concat_ws(' ', count(*), sum(id), sum(amount::DECIMAL(12,2)), count(reference), max(epoch(placed_at))) FROM orders"
)

// asAvro gives a function that turns an order's JSON into a record in Confluent's wire format.
func asAvro(schemaID int) func([]byte) ([]byte, error) {
	schema := avro.MustParse(orderSchema)
	return func(line []byte) ([]byte, error) {
		var o struct {
			ID, Customer      int64
			Status, Reference string
			Amount            float64
			PlacedAt          string `json:"placed_at"`
		}
		if err := json.Unmarshal(line, &o); err != nil {
			return nil, err
		}
		placed, err := time.Parse(time.DateTime, o.PlacedAt)
		if err != nil {
			return nil, err
		}
		return schema.AppendEncode(binary.BigEndian.AppendUint32([]byte{0}, uint32(schemaID)), avro.ArrayRecord{o.ID, o.Customer, o.Status, new(big.Rat).SetFloat64(o.Amount), placed, o.Reference})
	}
}

// avroBacklog reads the same orders from two full topics, with a new group in each round.
func avroBacklog(ctx context.Context, all workspace) (comparison, error) {
	file, registry := all.path("orders.jsonl"), srfake.New()
	context.AfterFunc(ctx, registry.Close)
	id, _, registryErr := registry.RegisterSchema("avro-value", sr.Schema{Schema: orderSchema})
	maker, makerErr := all.bareLake(ctx, "maker")
	broker, err := testenv.NewKafka()
	if err := errors.Join(err, makerErr, registryErr); err != nil {
		return comparison{}, err
	}
	context.AfterFunc(ctx, func() { _ = broker.Kill() })
	err = errors.Join(maker.writeOrders(file, 0, topicRecords, 0), fillTopic(ctx, broker.Address, "json", file, asItIs), fillTopic(ctx, broker.Address, "avro", file, asAvro(id)))
	load := func(topic, script, more string) func(*trial) (string, error) {
		w := all.subfolder(topic)
		return func(t *trial) (string, error) {
			if err := errors.Join(os.RemoveAll(w.dir), w.writeKafkaLoader(script, topic, t.round, broker.Address, more)); err != nil {
				return "", err
			}
			return resultOf(w.catchUp(ctx, t, topicRecords), w.value, orderTotal)
		}
	}
	return comparison{name: "1 million Avro records from Kafka, into columns", contenders: []*contender{
		{name: "Millrace", work: load("avro", typedOrders, fmt.Sprintf(", schema_registry: {url: %q}", registry.URL()))},
		{name: "Millrace, the same as JSON", maxSlowdown: 1.5, work: load("json", parsedOrders, "")},
	}}, err
}
