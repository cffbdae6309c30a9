package engine_test

import (
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// decodedEvents stores each record as a batch of its own.
func decodedEvents(t *testing.T, records ...triggers.Record) *batches.Events {
	events := new(batches.Events)
	for i, r := range records {
		r.Source, r.Offset = "orders", new(int64(i))
		stored := testenv.Must(triggers.StoreRecords(t.Context(), partFile(filepath.Join(t.TempDir(), "part")), "f/t", []triggers.Record{r}))
		events.Batches = append(events.Batches, batches.Batch{Stamp: stored.Parts[0], Files: stored.Parts})
	}
	testenv.Check(t, events.ReadTypes())
	return events
}

func TestValueHasTheTypeOfAllItsBatchesAndFailsOnlyWhereItIsRead(t *testing.T) {
	t.Parallel()
	type fields = []triggers.Field
	f, of := setUp(t), func(name triggers.TypeName) *triggers.ValueType { return &triggers.ValueType{Name: name} }
	object := func(f fields) *triggers.ValueType { return &triggers.ValueType{Name: triggers.StructType, Fields: f} }
	blobs := &triggers.ValueType{Name: triggers.MapType, Element: &triggers.ValueType{Name: triggers.ListType, Element: object(fields{{Name: `it's "b"`, Type: of(triggers.BlobType)}})}}
	first := object(fields{{Name: "id", Type: of(triggers.IntegerType)}, {Name: "total", Type: triggers.Decimal(30, 9)}, {Name: "blobs", Type: blobs}})
	second := object(fields{{Name: "id", Type: of(triggers.BigintType)}, {Name: "twice", Type: object(fields{{Name: "a", Type: of(triggers.TextType)}, {Name: "A", Type: of(triggers.TextType)}})}})
	const exact = `{"id":1,"total":"12345678901234567890.123456789","blobs":{"k":[{"it's \"b\"":"AP8="},null]}}`
	events := decodedEvents(t,
		triggers.Record{Payload: []byte("\x00a"), Decoded: &triggers.Decoded{JSON: []byte(`{"id":1}`), Value: []byte(exact), Type: first}},
		triggers.Record{Payload: []byte("\x00b"), Decoded: &triggers.Decoded{JSON: []byte(`{"id":5000000000,"twice":{"a":"x","A":"y"}}`), Type: second}},
		triggers.Record{Decoded: &triggers.Decoded{Type: of(triggers.NullType)}},
		triggers.Record{Payload: []byte("plain")},
		triggers.Record{Payload: []byte("\x00c"), Decoded: &triggers.Decoded{JSON: []byte(`{"id":"x"}`), Fault: "it does not fit", Type: second}},
		triggers.Record{Payload: []byte("\x00d"), Decoded: &triggers.Decoded{Fault: "it is damaged", Type: second}},
		triggers.Record{Payload: []byte("\x00\x00\x00\x00\x07e")},
		triggers.Record{Payload: []byte("\x02f"), Headers: map[string]string{"__value_schema_id": "\x00\x00\x00\x00\x07"}},
	)
	ask := func(events *batches.Events, query string) engine.Request {
		request := script(query)
		request.Collect, request.Events = "last_statement_first_row_scalar", events
		return request
	}
	f.gives(ask(events, `SELECT list(concat_ws('|', payload, value.id, value.total, value.twice, hex(value.blobs['k'][1]."it's ""b"""), value.blobs['k'][2] IS NULL, value IS NULL)) FROM trigger_events WHERE "offset" < 4`),
		`["{\"id\":1}|1|12345678901234567890.123456789|00FF|true|false","{\"id\":5000000000,\"twice\":{\"a\":\"x\",\"A\":\"y\"}}|5000000000|{\"a\":\"x\",\"A\":\"y\"}|true|false","true|true","plain|true|true"]`)
	f.gives(ask(events, `SELECT count(payload_bytes) + count(payload) FROM trigger_events WHERE "offset" = 4`), "2")
	for query, cause := range map[string]string{
		`value.id FROM trigger_events`: "it does not fit", `payload FROM trigger_events`: "it is damaged", `value.id FROM trigger_events WHERE "offset" = 6`: "before its resource had a schema_registry",
		`value.id FROM trigger_events WHERE "offset" = 7`: "before its resource had a schema_registry",
	} {
		load := managed("orders", assets.Append, "SELECT "+query)
		load.Events = events
		f.fails(load, cause)
	}

	// The first release's batches have none of the columns that hold decoded records.
	old := &batches.Events{Batches: []batches.Batch{{Files: []string{testenv.Must(filepath.Abs("batches/testdata/records-1.parquet"))}}}}
	testenv.Check(t, old.ReadTypes())
	old.Value = second
	f.gives(ask(old, "SELECT list(concat(payload, value.id)) FROM trigger_events"), `["first","second"]`)
}
