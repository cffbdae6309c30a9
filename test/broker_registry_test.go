package test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

const registryAccount = testenv.BrokerUser + ":" + testenv.BrokerPassword

func newRegistry(t *testing.T) *srfake.Registry {
	registry := srfake.New(srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte(registryAccount))))
	t.Cleanup(registry.Close)
	return registry
}

func withRegistry(c brokerChannel, url, password string) brokerChannel {
	return c.override(nil, jsonMap{"schema_registry": jsonMap{"url": url, "username": testenv.BrokerUser, "password": password}})
}

// inGroup gives the channel for one more trigger.
func inGroup(c brokerChannel, group string, file jsonMap) brokerChannel {
	return c.override(jsonMap{"group_id": c.name + group}.with(file), nil)
}

func TestRecordsOfConfluentsSerializersLoadInAllThreeFormats(t *testing.T) {
	t.Parallel()
	registry, w, calls := newRegistry(t), newWorkspace(t, nil), newCallLog(t)
	plain := map[string]brokerChannel{"avro": kafkaChannel(t, 1), "protobuf": kafkaChannel(t, 1), "json": kafkaChannel(t, 1)}
	produce := testenv.ConfluentPython(t, "testdata/confluent/produce.py", testenv.Kafka(t).Address, registry.URL(), registryAccount, plain["avro"].name, plain["protobuf"].name, plain["json"].name)
	if output, err := produce.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	paid := jsonMap{"filters": []jsonMap{{"key": "state", "value": "PAID"}}}
	for name, c := range plain {
		w.write(withRegistry(c, registry.URL(), testenv.BrokerPassword).loaderFiles(name, `SELECT "offset", key, payload, value FROM trigger_events`))
	}
	orders := withRegistry(plain["avro"], registry.URL(), testenv.BrokerPassword)
	w.write(inGroup(orders, "each", paid).triggerFiles("each", "each"))
	w.write(files{"f/p/each.py": "def preprocessor(event):\n    return {'msg': event['payload']}\ndef main(msg: str, trigger_events: list):\n    import base64\n    row = trigger_events[0]\n    " +
		calls.python("(base64.b64decode(msg).decode() == row['payload'], row['key'], row['value']['id'], row['value']['total'], row['payload_bytes'][0])")})
	w.write(inGroup(plain["json"], "bare", paid).loaderFiles("bare_json", "SELECT * EXCLUDE (headers, time) FROM trigger_events"))
	w.write(inGroup(plain["avro"], "bare", nil).loaderFiles("bare_avro", `SELECT "offset", payload_bytes FROM trigger_events`))

	h := w.startDev()
	rows := func(table, columns string) string {
		return fmt.Sprintf(`SELECT string_agg(concat_ws('|', key, %s), ' ' ORDER BY "offset") FROM %s`, columns, table)
	}
	h.awaitValue(rows("avro", "value.id, value.state, value.note, value.total, value.placed, value.due, hex(value.seal), typeof(value.total)"),
		"k1|9007199254740993|PAID|Zoë|12345678901234567890.123456789|2026-03-30 12:00:00.123456+00|2026-04-01|00FF|DECIMAL(30,9) "+
			"k1|2|NEW|12345678901234567890.123456789|2026-03-30 12:00:00.123456+00|2026-04-01|00FF|DECIMAL(30,9) k1|DECIMAL(30,9)")
	h.awaitValue(`SELECT payload FROM avro WHERE "offset" = 0`,
		`{"id":9007199254740993,"state":"PAID","note":"Zoë","total":12345678901234567890.123456789,"placed":"2026-03-30T12:00:00.123456Z","due":"2026-04-01","seal":"AP8="}`)
	h.awaitValue(rows("protobuf", "payload ->> 'id', value.state, value.ship_to.city, value.placed"),
		`{"shop_id":7}|9007199254740993|PAID|Oslo|2026-03-30 12:00:00.123456+00 {"shop_id":7}|2|NEW {"shop_id":7}`)
	h.awaitValue(rows("json", "payload ->> 'state', value.id, value.tags, value IS NULL"), "k1|PAID|9007199254740993|[a]|false k1|NEW|2|false k1|true")
	expectSame(t, calls.await(h, 1), []string{"(True, 'k1', 9007199254740993, '12345678901234567890.123456789', 0)"})

	h.awaitValue(rows("bare_json", "payload ->> 'id', hex(payload_bytes[1:1]), (SELECT count(*) FROM (DESCRIBE bare_json) WHERE column_name = 'value')"), "k1|9007199254740993|00|0")
	h.awaitValue("SELECT count(*) || ' ' || count(payload_bytes) FROM bare_avro", "3 2")
	h.awaitWarning("bare_avro", "add schema_registry to the resource")
}

// avroMessage registers a record with these fields, which have the types of their values.
func avroMessage(t *testing.T, registry *srfake.Registry, c brokerChannel, namesAndValues ...any) brokerMessage {
	var fields []jsonMap
	var values avro.ArrayRecord
	for i := 0; i < len(namesAndValues); i += 2 {
		kind := map[string]string{"int": "long", "string": "string"}[fmt.Sprintf("%T", namesAndValues[i+1])]
		fields, values = append(fields, jsonMap{"name": namesAndValues[i], "type": kind}), append(values, namesAndValues[i+1])
	}
	schema := asJSON(jsonMap{"type": "record", "name": "Order", "fields": fields})
	id, _, err := registry.RegisterSchema(c.name+"-value", sr.Schema{Schema: schema})
	noError(t, err)
	return brokerMessage{"a", string(must(avro.MustParse(schema).AppendEncode(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), values)))}
}

func TestValueFollowsItsSchemaAndARegistrysFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	registry, plain := newRegistry(t), kafkaChannel(t, 1)
	relay := testenv.NewRelay(t, strings.TrimPrefix(registry.URL(), "http://"))
	c := withRegistry(plain, "http://"+relay.Address, testenv.BrokerPassword)
	loader := func(name, options, query string) files {
		return files{"f/p/" + name + ".sql": "-- pipeline\n-- on kafka\n-- materialize ducklake://main/" + name + " " + options + "\n" + query}
	}
	w := newWorkspace(t, c.triggerFiles("orders", "orders"))
	w.write(loader("orders", "key=id on_schema_change=add quarantine=5", "SELECT value.* FROM trigger_events WHERE payload_bytes IS NOT NULL"))
	w.write(inGroup(c, "later", nil).loaderFiles("later", "SELECT value.id, value.city FROM trigger_events"))
	w.write(inGroup(withRegistry(plain, registry.URL(), wrongPassword), "refused", nil).loaderFiles("refused", "SELECT value.id FROM trigger_events"))
	other := withRegistry(kafkaChannel(t, 1), "http://"+relay.Address, testenv.BrokerPassword)
	w.write(other.loaderFiles("other", eventColumns))
	c.publish(avroMessage(t, registry, c, "id", 1, "note", "first"))
	contains(t, w.exits(1, "pipeline", "check").String(), "f/p/later.sql:4", `Could not find key "city"`, "refused.sql was not bound", "refused the credentials")

	h := w.startDev()
	const orders = "SELECT string_agg(concat_ws('|', *COLUMNS(*)), ' ' ORDER BY id) FROM orders"
	h.awaitValue(orders, "1|first")
	awaitError := func(trigger string, parts ...string) {
		h.until(trigger+" fails with "+parts[0], func() bool { return strings.Contains(h.trigger(trigger).LastError, parts[0]) })
		contains(t, h.trigger(trigger).LastError, parts...)
	}
	awaitError("refused", "refused the credentials", "fix: correct the credentials")
	held := h.awaitState("later", api.TriggerBlocked).BlockedBy

	// A batch that was stored before a field was registered can be loaded by a script that reads it.
	second := avroMessage(t, registry, c, "id", 2, "city", "Oslo")
	w.ok("runs", "retry", held)
	h.awaitValue("SELECT count(*) || typeof(any_value(city)) FROM later", "1VARCHAR")

	relay.Cut()
	c.publish(second)
	awaitError("orders", "cannot reach the schema registry at "+relay.Address, "fix: check that the registry is running")
	other.publish(numbered(0, 2)...)
	h.awaitLoadedOnce("other", other, 2)
	relay.Heal()
	h.awaitValue(orders, "1|first 2|Oslo")

	third := avroMessage(t, registry, c, "id", 3, "city", "Bergen")
	c.publish(brokerMessage{"a", third.payload[:8]}, third, brokerMessage{"a", "\x00\x00\x00\x03\xe7?"}, avroMessage(t, registry, c, "id", 4, "note", "last"))
	awaitError("orders", "has no schema 999, which "+c.name+" partition 0 offset 4 names", "move the group to offset 5")
	h.awaitValue(orders, "1|first 2|Oslo 3|Bergen")
	h.awaitValue(`SELECT count(*) FROM orders_quarantine WHERE "offset" = 2 AND reason LIKE '%cannot be decoded%'`, "1")
	w.ok("triggers", "pause", "orders")
	var next kadm.Offsets
	next.AddOffset(c.name, 0, 5, -1)
	admin := kadm.NewClient(testenv.Kafka(t).Client(t))
	h.until("the group is moved", func() bool { return admin.CommitAllOffsets(t.Context(), c.name, next) == nil })
	w.ok("triggers", "resume", "orders")
	h.awaitValue(orders, "1|first 2|Oslo 3|Bergen 4|last")
	if shown := h.String() + asJSON(must(h.api.Triggers(t.Context()))); strings.Contains(shown, wrongPassword) || strings.Contains(shown, testenv.BrokerPassword) {
		t.Errorf("a password is shown:\n%s", shown)
	}
}
