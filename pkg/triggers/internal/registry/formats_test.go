package registry

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/pkg/triggers"
)

func logical(base, name string) string {
	return fmt.Sprintf(`{"type": %q, "logicalType": %q}`, base, name)
}

func decimal(precision, scale int) string {
	return fmt.Sprintf(`{"type": "bytes", "logicalType": "decimal", "precision": %d, "scale": %d}`, precision, scale)
}

func rational(text string) *big.Rat {
	n, _ := new(big.Rat).SetString(text)
	return n
}

func TestEachAvroTypeHasItsJSONAndItsType(t *testing.T) {
	const wide, chain = "-12345678901234567890.123456789", `{"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}`
	at := time.Date(2026, 3, 30, 12, 0, 1, 123_456_789, time.UTC)
	for _, c := range []struct {
		schema           string
		sent             any
		json, value, sql string
	}{
		{`["null", "long"]`, int64(math.MinInt64), "-9223372036854775808", "", "BIGINT"},
		{`["null", "string"]`, nil, "null", "", "VARCHAR"},
		{`["int", "string"]`, "é\"\\\n", `"é\"\\\u000a"`, "", "VARCHAR"},
		{`["boolean", {"type": "array", "items": "int"}]`, true, "true", "", "JSON"},
		{`"float"`, float32(1.1), "1.1", "", "FLOAT"},
		{`{"type": "array", "items": "double"}`, []float64{math.NaN(), math.Inf(-1), 1e300, 1e17, 100}, `["NaN","-Infinity",1e+300,1e+17,100]`, "", "LIST<DOUBLE>"},
		{`{"type": "map", "values": "bytes"}`, map[string][]byte{"k": {0, 0xff}}, `{"k":"AP8="}`, "", "MAP<BLOB>"},
		{`{"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}`, "PAID", `"PAID"`, "", "VARCHAR"},
		{decimal(38, 9), rational(wide), wide, `"` + wide + `"`, "DECIMAL(38,9)"},
		{decimal(4, 3), rational("-0.05"), "-0.050", `"-0.050"`, "DECIMAL(4,3)"},
		{decimal(2, 2), rational("0"), "0.00", `"0.00"`, "DECIMAL(2,2)"},
		{decimal(64, 0), rational("1e40"), fmt.Sprintf("1%040d", 0), fmt.Sprintf(`"1%040d"`, 0), "VARCHAR"},
		{`{"type": "fixed", "name": "Money", "size": 4, "logicalType": "decimal", "precision": 9, "scale": 2}`, rational("-1.5"), "-1.50", `"-1.50"`, "DECIMAL(9,2)"},
		{logical("bytes", "big-decimal"), rational("2.125"), "2.125", `"2.125"`, "DECIMAL(38,18)"},
		{logical("string", "uuid"), "6f9619ff-8b86-d011-b42d-00c04fc964ff", `"6f9619ff-8b86-d011-b42d-00c04fc964ff"`, "", "UUID"},
		{logical("int", "date"), -1, `"1969-12-31"`, "", "DATE"},
		{logical("long", "time-micros"), time.Hour + time.Microsecond, `"01:00:00.000001"`, "", "TIME"},
		{logical("long", "timestamp-millis"), at, `"2026-03-30T12:00:01.123Z"`, "", "TIMESTAMPTZ"},
		{logical("long", "timestamp-millis"), -1, `"1969-12-31T23:59:59.999Z"`, "", "TIMESTAMPTZ"},
		{logical("long", "timestamp-micros"), math.MaxInt64, `"infinity"`, "", "TIMESTAMPTZ"},
		{logical("long", "timestamp-nanos"), at, `"2026-03-30T12:00:01.123456789Z"`, "", "TIMESTAMP_NS"},
		{logical("long", "timestamp-nanos"), math.MinInt64, `"-infinity"`, "", "TIMESTAMP_NS"},
		{logical("long", "local-timestamp-micros"), at, `"2026-03-30T12:00:01.123456"`, "", "TIMESTAMP"},
		{logical("long", "unheard-of"), 3, "3", "", "BIGINT"},
		{`{"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}`, avro.Duration{Months: 1, Days: 2, Milliseconds: 3},
			`{"months":1,"days":2,"milliseconds":3}`, "", "{months BIGINT, days BIGINT, milliseconds BIGINT}"},
		{chain, map[string]any{"next": map[string]any{"next": nil}}, `{"next":{"next":null}}`, "", "{next JSON}"},
	} {
		f := newFixture(t)
		d := f.decode(f.avro("orders-value", record("x "+c.schema), avro.ArrayRecord{c.sent}))
		f.expect([]string{string(d.JSON), describe(d.Type), d.Fault}, fmt.Sprintf(`[{"x":%s} {x %s} ]`, c.json, c.sql))
		if c.value != "" || d.Value != nil {
			f.expect(d.Value, `{"x":`+c.value+`}`)
		}
	}
}

func TestAvroAsRegistriesAndSerializersHaveIt(t *testing.T) {
	f := newFixture(t)
	f.register("address", sr.TypeAvro, `{"type": "record", "name": "Address", "namespace": "shop", "fields": [{"name": "city", "type": "string", "default": null}]}`)
	id := f.register("orders-value", sr.TypeAvro, record(`from "Address"`, `to {"type": "array", "items": "shop.Address"}`), sr.SchemaReference{Name: "shop.Address", Subject: "address", Version: 1})
	// The array is one block with a negative count and its size.
	d := f.decode(framed(id, 2, 'a', 1, 4, 2, 'b', 0))
	f.expect(d.JSON, `{"from":{"city":"a"},"to":[{"city":"b"}]}`)
	f.expect(describe(d.Type), "{from {city VARCHAR}, to LIST<{city VARCHAR}>}")
	f.expect(f.decode(framed(f.register("orders-value", sr.TypeAvro, `"bytes"`), 0, 0xff)).JSON, `"AP8="`)
	d = f.decode(framed(f.register("orders-value", sr.TypeAvro, decimal(2, 1)), 4, 3, 0xe8))
	f.expectIn(string(d.JSON)+d.Fault, "100.0orders partition 0 offset 7 does not fit", "100.0 is no DECIMAL(2,1)")
}

func TestAnAvroNameIsFoundInItsNamespace(t *testing.T) {
	const schema = `{"type": "record", "name": "shop.Order", "fields": [
		{"name": "a", "type": {"type": "record", "name": "Part", "fields": [{"name": "e", "type": {"type": "enum", "name": "E", "symbols": ["X"]}}, {"name": "f", "type": "E"}]}},
		{"name": "b", "type": {"type": "record", "name": "Part", "namespace": "other", "fields": [
			{"name": "e", "type": {"type": "enum", "name": "E", "symbols": ["Y"]}}, {"name": "f", "type": "E"}, {"name": "g", "type": "shop.E"}]}},
		{"name": "c", "type": "Part"}, {"name": "d", "type": {"type": "array", "items": {"type": "other.E"}}}]}`
	f := newFixture(t)
	d := f.decode(framed(f.register("orders-value", sr.TypeAvro, schema), 0, 0, 0, 0, 0, 0, 0, 2, 0, 0))
	f.expect(string(d.JSON)+d.Fault, `{"a":{"e":"X","f":"X"},"b":{"e":"Y","f":"Y","g":"X"},"c":{"e":"X","f":"X"},"d":["Y"]}`)
}

func TestAvroIsReadAsTheLibraryReadsIt(t *testing.T) {
	schema := record(`a ["null", "boolean", "int", "Order"]`, `b {"type": "map", "values": {"type": "array", "items": "long"}}`, `c {"type": "enum", "name": "E", "symbols": ["X", "Y"]}`)
	library, f := avro.MustParse(schema), newFixture(t)
	id := f.register("orders-value", sr.TypeAvro, schema)
	var draw func(t *rapid.T, depth int) map[string]any
	draw = func(t *rapid.T, depth int) map[string]any {
		choices := []any{nil, rapid.Bool().Draw(t, "a"), rapid.Int32().Draw(t, "a")}
		if depth < 3 {
			choices = append(choices, draw(t, depth+1))
		}
		lists := rapid.MapOf(rapid.String(), rapid.SliceOfN(rapid.Int64(), 1, 3)).Draw(t, "b")
		return map[string]any{"a": rapid.SampledFrom(choices).Draw(t, "a"), "b": lists, "c": rapid.SampledFrom([]string{"X", "Y"}).Draw(t, "c")}
	}
	rapid.Check(t, func(t *rapid.T) {
		sent := draw(t, 0)
		body, err := library.Encode(sent)
		plain, _ := json.Marshal(sent)
		var got, want any
		if text := f.decode(framed(id, body...)).JSON; cmp.Or(err, json.Unmarshal(text, &got), json.Unmarshal(plain, &want)) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s became %s (%v)", plain, text, err)
		}
		body[rapid.IntRange(0, len(body)-1).Draw(t, "damaged")] = rapid.Byte().Draw(t, "damage")
		if d := f.decode(framed(id, body...)); (d.Fault == "") != isValidJSON(d.JSON) {
			t.Fatalf("%x became %+v", body, d)
		}
	})
	nulls := f.register("orders-value", sr.TypeAvro, `{"type": "array", "items": "null"}`)
	f.expectIn(f.decode(framed(nulls, 0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f, 0)).Fault, "too large")
}

const orderProto = `syntax = "proto3";
package shop;
import "address.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/money.proto";
message Other { int32 other = 1; }
message Order {
  map<int32, string> notes = 1;
  message Line { string sku = 1; }
  enum State { NEW = 0; PAID = 1; }
  uint64 order_id = 2 [(confluent.field_meta) = {doc: "not imported"}];
  State state = 3;
  repeated Line lines = 4;
  oneof payment { string card = 5; bytes token = 6; }
  Address address = 7;
  google.protobuf.Timestamp at = 8;
  google.protobuf.Duration took = 9;
  google.protobuf.Int64Value count = 10;
  google.protobuf.Struct extra = 11;
  confluent.type.Decimal total = 12;
  google.type.Money fee = 13;
  Order parent = 14;
  int32 zero = 15;
}`

func TestProtobufIsReadByItsIndexesReferencesAndWellKnownTypes(t *testing.T) {
	f := newFixture(t)
	f.register("address", sr.TypeProtobuf, `syntax = "proto2"; package shop; message Address { optional string city = 1 [default = "Oslo"]; repeated int32 codes = 2 [packed = true]; }`)
	id := f.register("orders-value", sr.TypeProtobuf, orderProto, sr.SchemaReference{Name: "address.proto", Subject: "address", Version: 1})
	compiled, err := f.registry.schema(t.Context(), schemaID{number: id})
	if err != nil {
		t.Fatal(err)
	}
	encode := func(descriptor protoreflect.MessageDescriptor, text string, indexes ...byte) []byte {
		message := dynamicpb.NewMessage(descriptor)
		err := prototext.Unmarshal([]byte(text), message)
		body, failure := proto.Marshal(message)
		if err := cmp.Or(err, failure); err != nil {
			t.Fatal(err)
		}
		return framed(id, append(indexes, body...)...)
	}
	messages := compiled.(*protobufSchema).file.Messages()
	d := f.decode(encode(messages.Get(1), `notes {key: 2 value: "b"} order_id: 18446744073709551615 state: PAID lines {sku: "a"} token: "\x00" address {codes: [1, 2]}
		at {seconds: 1 nanos: 5} took {seconds: -1 nanos: -500000} count {value: 0} extra {fields {key: "k" value {bool_value: true}}} total {value: "\xff\x6a" scale: 2} fee {units: 3}`, 2, 2))
	const want = `{"notes":{"2":"b"},"order_id":18446744073709551615,"state":"PAID","lines":[{"sku":"a"}],"card":null,"token":"AA==","address":{"city":"Oslo","codes":[1,2]},` +
		`"at":"1970-01-01T00:00:01.000000005Z","took":%s,"count":0,"extra":{"k":true},"total":%s,"fee":{"currency_code":"","units":3,"nanos":0},"parent":null,"zero":0}`
	f.expect(d.JSON, fmt.Sprintf(want, `"-1.000500s"`, "-1.50"))
	f.expect(d.Value, fmt.Sprintf(want, `"-1.000500"`, `"-1.50"`))
	f.expect(describe(d.Type), "{notes MAP<VARCHAR>, order_id UBIGINT, state VARCHAR, lines LIST<{sku VARCHAR}>, card VARCHAR, token BLOB, address {city VARCHAR, codes LIST<INTEGER>}, "+
		"at TIMESTAMPTZ, took DECIMAL(21,9), count BIGINT, extra JSON, total DECIMAL(38,18), fee {currency_code VARCHAR, units BIGINT, nanos INTEGER}, parent JSON, zero INTEGER}")

	// Line is the second nested message if the map's entry counts, and otherwise the first.
	for _, index := range []byte{0, 2} {
		f.connect(triggers.Progress{})
		d = f.decode(encode(messages.Get(1).Messages().ByName("Line"), `sku: "a"`, 4, 2, index))
		f.expect(string(d.JSON)+describe(d.Type), `{"sku":"a"}{sku VARCHAR}`)
	}
	f.expect(f.decode(framed(id, 0)).JSON, `{"other":0}`)
	descriptor := protodesc.ToFileDescriptorProto(messages.Get(0).ParentFile())
	for _, field := range descriptor.MessageType[1].Field {
		field.JsonName = nil
	}
	serialized, _ := proto.Marshal(descriptor)
	asDescriptor := f.register("shop.Order", sr.TypeProtobuf, base64.StdEncoding.EncodeToString(serialized), sr.SchemaReference{Name: "address.proto", Subject: "address", Version: 1})
	f.expectIn(string(f.decode(framed(asDescriptor, 2, 2, 0x10, 9)).JSON), `{"notes":{},"order_id":9,`)
	f.expectIn(f.decode(framed(id, 2, 8)).Fault, "message indexes")
	if valueType, guessed, _ := f.registry.Type(t.Context(), []string{"orders"}, nil); !guessed || valueType.Name != triggers.NullType {
		t.Errorf("without a record, the type is %s", describe(valueType))
	}
}

func TestJSONSchemaGivesTheTypeAndARecordThatDoesNotFitHasNoValue(t *testing.T) {
	f := newFixture(t)
	f.register("address", sr.TypeJSON, `{"definitions": {"a/b": {"properties": {"city": {"type": "string"}}}}}`)
	id := f.register("orders-value", sr.TypeJSON, `{"type": "object", "properties": {
		"id": {"type": "integer"}, "total": {"type": ["number", "null"]}, "at": {"type": "string", "format": "date-time"}, "state": {"enum": ["new", null]},
		"to": {"oneOf": [{"type": "null"}, {"$ref": "address.json#/definitions/a~1b"}]}, "tags": {"type": "array", "items": {"type": "boolean"}},
		"counts": {"type": "object", "additionalProperties": {"type": "integer"}}, "any": {}, "far": {"$ref": "https://elsewhere.example/x"}, "tree": {"$ref": "#/$defs/tree"}
	}, "$defs": {"tree": {"properties": {"left": {"$ref": "#/$defs/tree"}}}}}`, sr.SchemaReference{Name: "address.json", Subject: "address", Version: 1})
	const sent = `{"id": 3.0, "total": 0.10, "at": "2026-03-30T12:00:00.5", "to": {"city": "Oslo"}, "more": 1}`
	d := f.decode(framed(id, []byte(sent)...))
	f.expect(string(d.JSON)+d.Fault, sent)
	f.expect(describe(d.Type), "{id BIGINT, total DOUBLE, at TIMESTAMPTZ, state VARCHAR, to {city VARCHAR}, tags LIST<BOOLEAN>, counts MAP<BIGINT>, any JSON, far JSON, tree {left JSON}}")
	for sent, fault := range map[string]string{
		`{"id": 1.5}`: "$.id is no BIGINT", `{"id": 9223372036854775808}`: "$.id is no BIGINT", `{"tags": [1]}`: "$.tags[*] is no BOOLEAN",
		`{"to": "Oslo"}`: "$.to is no STRUCT", `{"at": "soon"}`: "$.at is no TIMESTAMPTZ", `{"id": `: "it is not JSON",
		`{"at": "2026-03-30T12:00:00,5Z"}`: "$.at is no TIMESTAMPTZ",
	} {
		f.expectIn(f.decode(framed(id, []byte(sent)...)).Fault, fault)
	}
}

func BenchmarkAvro(b *testing.B) {
	f := newFixture(b)
	payload := f.avro("orders-value", record(`id "long"`, `customer "long"`, `status "string"`, `amount `+decimal(12, 2), `placed_at `+logical("long", "timestamp-micros"), `reference "string"`),
		avro.ArrayRecord{654_321, 4321, "shipped", rational("13580.25"), time.Now(), "5d41402abc4b2a76b9719d911017c592"})
	for b.Loop() {
		if r := (triggers.Record{Payload: payload}); f.Decode(b.Context(), &r) != nil {
			b.Fatal("the record was not decoded")
		}
	}
}
