package registry

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/millrace/millrace/pkg/triggers"
)

// fixture reads the topic orders.
type fixture struct {
	testing.TB
	server *srfake.Registry
	*Decoder
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{TB: t, server: srfake.New()}
	t.Cleanup(f.server.Close)
	f.connect(triggers.Progress{})
	return f
}

func (f *fixture) connect(from triggers.Progress) {
	r, err := Open(Config{URLs: []string{f.server.URL()}})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(r.Close)
	f.Decoder = NewDecoder(r, []string{"orders"}, from)
}

func (f *fixture) register(subject string, kind sr.SchemaType, text string, references ...sr.SchemaReference) int {
	f.Helper()
	id, _, err := f.server.RegisterSchema(subject, sr.Schema{Schema: text, Type: kind, References: references})
	if err != nil {
		f.Fatal(err)
	}
	return id
}

func framed(id int, body ...byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), body...)
}

func (f *fixture) avro(subject, schema string, value any) []byte {
	f.Helper()
	body, err := avro.MustParse(schema).Encode(value)
	if err != nil {
		f.Fatal(err)
	}
	return framed(f.register(subject, sr.TypeAvro, schema), body...)
}

func (f *fixture) try(key, payload []byte) (*triggers.Record, error) {
	r := &triggers.Record{Source: "orders", Partition: new(int64(0)), Offset: new(int64(7)), Key: key, Payload: payload}
	return r, f.Decode(f.Context(), r)
}

func (f *fixture) decode(payload []byte) *triggers.Decoded {
	f.Helper()
	r, err := f.try(nil, payload)
	if err != nil {
		f.Fatal(err)
	}
	return r.Decoded
}

func (f *fixture) expect(got any, want string) {
	f.Helper()
	if fmt.Sprintf("%s", got) != want {
		f.Errorf("\n got %s\nwant %s", got, want)
	}
}

func (f *fixture) expectIn(got any, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			f.Errorf("%q is not in: %v", part, got)
		}
	}
}

func describe(t *triggers.ValueType) string {
	var fields []string
	for _, field := range t.Fields {
		fields = append(fields, field.Name+" "+describe(field.Type))
	}
	switch {
	case t.Element != nil:
		return fmt.Sprintf("%s<%s>", t.Name, describe(t.Element))
	case t.Name == triggers.StructType:
		return "{" + strings.Join(fields, ", ") + "}"
	case t.Name == triggers.DecimalType:
		return fmt.Sprintf("DECIMAL(%d,%d)", t.Precision, t.Scale)
	}
	return string(t.Name)
}

func record(fields ...string) string {
	var written []string
	for _, field := range fields {
		name, kind, _ := strings.Cut(field, " ")
		written = append(written, fmt.Sprintf(`{"name": %q, "type": %s}`, name, kind))
	}
	return `{"type": "record", "name": "Order", "namespace": "shop", "fields": [` + strings.Join(written, ", ") + `]}`
}

func TestTheTypeHasEveryVersionsFields(t *testing.T) {
	f := newFixture(t)
	first := f.avro("orders-value", record(`id "int"`, `gone "string"`), avro.ArrayRecord{1, "x"})
	f.expect(describe(f.decode(first).Type), "{id INTEGER, gone VARCHAR}")
	second := f.avro("orders-value", record(`id "long"`, `added "double"`), avro.ArrayRecord{2, 0.5})
	const both = "{id BIGINT, added DOUBLE, gone VARCHAR}"
	for _, payload := range [][]byte{second, first, nil} {
		f.expect(describe(f.decode(payload).Type), both)
	}
	f.connect(triggers.Progress{})
	f.expect(describe(f.decode(first).Type), both)

	// A schema under a subject that is named for its record is known only from the topic, and so is kept in the log.
	f.decode(f.avro("shop.Refund", record(`reason "string"`), avro.ArrayRecord{"late"}))
	f.connect(triggers.Progress{Offsets: map[string]int64{"orders": 7}, State: f.State()})
	f.expect(describe(f.decode(second).Type), "{id BIGINT, added DOUBLE, gone VARCHAR, reason VARCHAR}")

	f.register("orders-value", sr.TypeAvro, record(`id "boolean"`))
	f.connect(triggers.Progress{})
	f.expect(describe(f.decode(second).Type), "{id VARCHAR, added DOUBLE, gone VARCHAR}")
}

func TestAKeyIsDecodedUnlessItOnlyLooksFramed(t *testing.T) {
	f := newFixture(t)
	expectKey := func(key []byte, want string) {
		t.Helper()
		r, err := f.try(key, nil)
		if f.expect(r.Key, want); err != nil {
			t.Error(err)
		}
	}
	// Kafka's own serializer writes 16,777,216 and more with what would be the id 1.
	long := f.avro("other-key", `"string"`, "ab")
	for _, key := range [][]byte{long, framed(0, 0, 0, 9), []byte("plain"), framed(77, make([]byte, 11)...)} {
		expectKey(key, string(key))
	}
	f.register("orders-key", sr.TypeAvro, `"string"`)
	f.connect(triggers.Progress{})
	expectKey(long, "ab")
	expectKey(f.avro("orders-key", record(`id "long"`), avro.ArrayRecord{5}), `{"id":5}`)
	_, err := f.try(framed(77, 2), nil)
	f.expectIn(err, "has no schema 77, which the key of orders partition 0 offset 7 names")
}

func TestARegistrysFaultsHaveTheirFixes(t *testing.T) {
	f := newFixture(t)
	_, err := f.try(nil, framed(9, 2))
	f.expectIn(err, "has no schema 9, which orders partition 0 offset 7 names", "move the group to offset 8")
	_, err = f.try(nil, append(f.avro("other-value", `"int"`, 1), 0))
	f.expectIn(err, "has another topic's schema", "the registry that the producers use")
	_, err = f.try(nil, framed(f.register("orders-value", sr.TypeProtobuf, `syntax = "proto3"; import "lost.proto";`), 0))
	f.expectIn(err, "cannot be used", "lost.proto")

	// A damaged record of the topic's own schema is the script's to deal with.
	damaged := f.decode(f.avro("orders-value", `"string"`, "abc")[:7])
	f.expectIn(damaged.Fault, "cannot be decoded", "1 bytes left for a value of 3")
	f.expectIn(f.TakeNotices(), "orders partition 0 offset 7 cannot be decoded")

	for status, cause := range map[int]string{http.StatusUnauthorized: "refused the credentials", http.StatusBadGateway: "answered 502"} {
		f.server.ClearInterceptors()
		f.server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(status); return true })
		_, err = f.try(nil, framed(9, 2))
		f.expectIn(err, cause, "fix: ")
	}
	f.server.Close()
	_, err = f.try(nil, framed(9, 2))
	f.expectIn(err, "cannot reach the schema registry at 127.0.0.1", "schema_registry.url")
	if plain := f.decode([]byte(`{"n": 1}`)); plain.JSON != nil {
		t.Errorf("a plain record became %s", plain.JSON)
	}
}

func TestPlainRecordsAreReportedOnceTheirTriggerHasMetASchema(t *testing.T) {
	f := newFixture(t)
	f.decode([]byte("plain"))
	f.expect(f.TakeNotices(), "[]")
	f.decode(f.avro("orders-value", `"int"`, 1))
	f.expectIn(f.TakeNotices(), `"orders" has records that name no schema`)
	f.decode([]byte("plain"))
	f.expect(f.TakeNotices(), "[]")
}

func TestASchemasIDMayBeInAHeader(t *testing.T) {
	f := newFixture(t)
	whole := f.avro("orders-value", record(`id "long"`), avro.ArrayRecord{5})
	guid := string(make([]byte, 15)) + "\x07"
	f.server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == "/schemas/guids/00000000-0000-0000-0000-000000000007" && json.NewEncoder(w).Encode(sr.Schema{Schema: record(`id "long"`)}) == nil
	})
	for _, header := range []string{string(whole[:5]), "\x01" + guid} {
		r := triggers.Record{Source: "orders", Payload: whole[5:], Key: whole[5:], Headers: map[string]string{valueHeader: header, keyHeader: header}}
		if err := f.Decode(t.Context(), &r); err != nil {
			t.Fatal(err)
		}
		f.expect(r.Decoded.JSON, `{"id":5}`)
		f.expect(r.Key, `{"id":5}`)
	}
}

func TestWithoutARegistryOnlyJSONIsRead(t *testing.T) {
	f := &fixture{TB: t, Decoder: NewDecoder(nil, nil, triggers.Progress{})}
	r, _ := f.try(framed(3, []byte(`"k"`)...), framed(4, []byte(`{"n": 1}`)...))
	if f.expect([][]byte{r.Key, r.Decoded.JSON}, `[k {"n": 1}]`); r.Decoded.Type != nil || len(f.TakeNotices()) > 0 {
		t.Errorf("framed JSON has the type %v, or is reported", r.Decoded.Type)
	}
	for _, payload := range [][]byte{framed(4, '2'), framed(4, 2, 'a'), {0, 0xff, 1, 2, 3}, nil} {
		if d := f.decode(payload); d != nil {
			t.Errorf("%q became %+v", payload, d)
		}
	}
	notices := f.TakeNotices()
	f.expectIn(notices, "add schema_registry")
	f.Decoder = NewDecoder(nil, nil, triggers.Progress{Notices: []triggers.Notice{{Text: notices[0]}}})
	if f.decode(framed(4, '2')); len(notices) != 1 || len(f.TakeNotices()) > 0 {
		t.Errorf("the topic is reported again: %q", notices)
	}
}
