package engine_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

func quarantined(request engine.Request, limit int64, notNull ...string) engine.Request {
	request.Managed.Quarantine.Limit.Rows = limit
	for _, column := range notNull {
		request.Managed.Tests = append(request.Managed.Tests, engine.Test{DataTest: assets.DataTest{Type: "not_null", Columns: []string{column}}})
	}
	return request
}

func (f *fixture) counts(request engine.Request, want jobs.Rows) engine.Result {
	f.Helper()
	result := f.run(request)
	if result.Write.Rows != want {
		f.Errorf("%s\n got %+v\nwant %+v", request.SQL, result.Write.Rows, want)
	}
	return result
}

func TestBadRecordsGoToTheDeadLetterTable(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	payloads := []string{`{"n":0}`, `{"n":`, `{"n":2}`, `{"n":"three"}`, `{"m":4}`, "\xff", `{"n":6}`, `[`, `{"n":8}`}
	load := func(stamp string, limit int64, from, to int) engine.Request {
		var records []triggers.Record
		for i := from; i < to; i++ {
			records = append(records, triggers.Record{
				Payload: []byte(payloads[i]), Key: []byte("k"), Source: "orders", Partition: new(int64(0)), Offset: new(int64(i)), History: "log", Time: time.Unix(int64(i), 0),
			})
		}
		batch, err := triggers.StoreRecords(t.Context(), partFile(filepath.Join(t.TempDir(), "part")), "f/t", records)
		f.check(err)
		request := quarantined(managed("t", assets.Append,
			"WITH parsed AS (SELECT payload::JSON AS j FROM trigger_events) SELECT (j ->> 'n')::INTEGER AS n, j, now() AS loaded FROM parsed"), limit, "n")
		request.Events = &batches.Events{Batches: []batches.Batch{{Stamp: stamp, Files: batch.Parts}}}
		return request
	}
	f.fails(load("a", 1, 0, 7), "orders partition 0 offset 1", "more rows than quarantine=1 allows")
	f.fails(load("a", 3, 0, 7), "4 of 7 rows are bad", "orders partition 0 offset 4: column")
	f.counts(load("a", 4, 0, 7), jobs.Rows{Inserted: 3, Quarantined: 4})
	alone := f.counts(load("b", 4, 7, 8), jobs.Rows{Quarantined: 1})
	if alone.Write.Changed || !slices.Equal(alone.Commits, []engine.Commit{alone.Write.Quarantine}) {
		t.Errorf("a batch of one bad record gave %+v", alone)
	}
	// Their positions count as loaded, however the records are cut into batches.
	f.counts(load("c", 4, 0, 9), jobs.Rows{Inserted: 1})
	f.scalar(`SELECT list(concat_ws(' ', source, "partition", "offset", "key", text, regexp_extract(reason, 'Malformed|convert|not_null')) ORDER BY "offset") FROM ducklake.main.t_quarantine`,
		`["orders 0 1 k {\"n\": Malformed","orders 0 3 k {\"n\":\"three\"} convert","orders 0 4 k {\"m\":4} not_null","orders 0 5 k \\xFF not_null","orders 0 7 k [ Malformed"]`)

	signed := load("e", 1, 0, 1)
	signed.Managed.Target, signed.SQL = table("signed"), "SELECT ('open sesame' || payload)::INTEGER AS n FROM trigger_events"
	signed.Managed.Quarantine.Secrets = []string{"open sesame"}
	f.counts(signed, jobs.Rows{Quarantined: 1})
	f.scalar(`SELECT [contains(reason, '***{"n":0}'), contains(reason, 'sesame')] FROM ducklake.main.signed_quarantine`, "[true,false]")

	// A fault of the query is no record's.
	broken := load("d", 100, 0, 3)
	broken.Managed.Target, broken.SQL = table("u"), "SELECT 'x'::INTEGER AS n UNION ALL SELECT 1 FROM trigger_events"
	f.fails(broken, "Could not convert")
}

func TestAQuarantineTableIsMadeForAnInputThatWasLoadedWithoutOne(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for _, limit := range []int64{0, 1, 1} {
		request := quarantined(managed("t", assets.Append, "SELECT 1 AS n"), limit)
		request.Managed.Input = "monday"
		if result := f.run(request); (result.Write.Quarantine.Snapshot > 0) != (limit > 0) {
			t.Errorf("with the limit %d, the write gave %+v", limit, result.Write)
		}
	}
	f.scalar("SELECT [(SELECT count(*) FROM ducklake.main.t), (SELECT count(*) FROM ducklake.main.t_quarantine)]", "[1,0]")
}
