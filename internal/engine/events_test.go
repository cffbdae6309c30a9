package engine_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// partFile stores a batch's one part at its own path.
type partFile string

func (p partFile) Store(_ context.Context, part io.Reader) (string, error) {
	content, err := io.ReadAll(part)
	if err != nil {
		return "", err
	}
	return string(p), os.WriteFile(string(p), content, 0o600)
}

func TestTriggerEventsTellsNoneFromEmptyAndTextFromBytes(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	batch, err := triggers.StoreRecords(t.Context(), partFile(filepath.Join(t.TempDir(), "source=x [1]")), "f/t", []triggers.Record{
		{},
		{Payload: []byte{}, Key: []byte{}, Partition: new(int64(0)), Offset: new(int64(0)), Time: time.Unix(0, 1999)},
		{Payload: []byte("é\x00"), Key: []byte("é"), Source: "s", ID: "m", Headers: map[string]string{"": "null", `"a'`: "\x00", "b": "\xff"}},
		{Payload: []byte("\xed\xa0\x80"), Key: []byte("\xffk")},
	})
	f.check(err)
	events := &batches.Events{Batches: []batches.Batch{{Stamp: "1", Files: batch.Parts}}}
	const (
		columns = `[payload, hex(payload_bytes), key, to_json(headers)::VARCHAR, source, id, partition::VARCHAR, "offset"::VARCHAR, time::VARCHAR]`
		want    = `[[null,null,null,"{}",null,null,null,null,"0001-01-01 00:00:00+00"],` +
			`["","","","{}",null,null,"0","0","1970-01-01 00:00:00.000001+00"],` +
			`["é\u0000","C3A900","é","{\"\":\"null\",\"\\\"a'\":\"\\u0000\",\"b\":\"base64:/w==\"}","s","m",null,null,"0001-01-01 00:00:00+00"],` +
			`[null,"EDA080","\\xFFk","{}",null,null,null,null,"0001-01-01 00:00:00+00"]]`
		types = "SELECT list(column_name || ' ' || column_type) FROM (DESCRIBE trigger_events)"
	)
	ask := func(events *batches.Events, query string) engine.Request {
		request := script(query)
		request.Collect, request.Events = "last_statement_first_row_scalar", events
		return request
	}
	f.gives(ask(events, "SELECT list("+columns+") FROM trigger_events"), want)
	for _, events := range []*batches.Events{events, {}} {
		f.gives(ask(events, types), `["payload VARCHAR","payload_bytes BLOB","key VARCHAR","headers MAP(VARCHAR, VARCHAR)","source VARCHAR",`+
			`"partition INTEGER","offset BIGINT","id VARCHAR","time TIMESTAMP WITH TIME ZONE"]`)
	}

	// A managed query reads the file in place, where DuckDB may move its filter.
	load := managed("events", assets.Append, "SELECT "+columns+" AS c FROM trigger_events WHERE payload IS DISTINCT FROM 'x' AND coalesce(key, '') <> 'y'")
	load.Events = events
	f.run(load)
	f.scalar("SELECT list(c) FROM ducklake.main.events", want)
}

func TestABacklogOfBatchesIsAppendedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	f := setUp(t, twoThreads)
	backlog := func(columns string, payloads ...string) engine.Request {
		load := managed("log", assets.Append, "SELECT "+columns+" FROM trigger_events WHERE payload <> '0'")
		load.Events = &batches.Events{Batches: webhooksOf(t, payloads...)}
		return load
	}
	// The first makes the table, the second has its types, and the third needs a cast.
	for _, column := range []string{"payload::SMALLINT AS n", "payload::SMALLINT AS n", "payload::BIGINT AS n"} {
		if rows := f.run(backlog(column, "1", "0", "2")).Write.Rows; rows.Inserted != 2 {
			t.Errorf("%s gave %+v", column, rows)
		}
	}
	f.fails(backlog("payload::SMALLINT AS n", "3", "three"), "three")
	f.fails(backlog("payload::BIGINT AS n", "3", "70000"), "70000 does not fit")
	f.scalar("SELECT list(n) FROM ducklake.main.log", "[1,2,1,2,1,2]")
}
