package test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/testenv"
)

const (
	// itemsDigest is the same text in Postgres and in DuckDB.
	itemsDigest = "md5(string_agg(id || ':' || n, ',' ORDER BY id))"
	// itemsSchema has a step that inserts, updates and deletes in one transaction. The item 0 counts
	// the steps, and states holds what the table was after each. No step is the same when a restored source takes it again.
	itemsSchema = `
		CREATE TABLE items (id int PRIMARY KEY, n int);
		CREATE TABLE states (step int PRIMARY KEY, digest text);
		INSERT INTO items VALUES (0, 0);
		INSERT INTO states SELECT 0, ` + itemsDigest + ` FROM items;
		CREATE PROCEDURE step() LANGUAGE plpgsql AS $$
		DECLARE k int;
		BEGIN
			UPDATE items SET n = n + 1 WHERE id = 0 RETURNING n INTO k;
			INSERT INTO items VALUES (k, random() * 1000000);
			UPDATE items SET n = n + k WHERE id = k / 2 + 1;
			DELETE FROM items WHERE id = k - 7 AND id > 0 AND k % 3 = 0;
			INSERT INTO states SELECT k, ` + itemsDigest + ` FROM items;
		END $$`
	// chaosExtractor lands a page of five rows. Now and then it lands rubbish and fails before its checkpoint.
	chaosExtractor = `
# pipeline
# on schedule
import json
import urllib.request
import wmill

def main():
    page = wmill.get_state() or 0
    order = urllib.request.urlopen("%s?page=%%d" %% page).read()
    if order == b"rest":
        return
    ids = [-1] if order == b"fail" else range(page * 5, page * 5 + 5)
    wmill.write_s3_file("s3:///landing/events.jsonl", "\n".join(json.dumps({"id": id}) for id in ids).encode())
    if order == b"fail":
        raise ValueError("failed on purpose")
    wmill.set_state(page + 1)
`
)

// load is what feeds the pipeline: pages for the extractor, a Kafka topic and a Postgres table.
type load struct {
	api           *httptest.Server
	sourceServer  *relayedServer
	kafka         *testenv.KafkaBroker
	source        *sql.DB
	resource      string
	broker, topic string
	revision      int
	// maxWait and cron say how often the triggers and the extractor start work.
	maxWait, cron string
	// rest ends the writers of the topic and the table.
	rest func()
	// loaded counts the commits of pages, so that the extractor does not run far ahead.
	loaded atomic.Int64

	// stepping is held while the source takes a step, and digests are the states that it has had, on any timeline.
	stepping sync.Mutex
	digests  map[string]bool

	mu sync.Mutex
	// lastPage is 0 until there is an end to the pages.
	asked, highestPage, lastPage int
	records                      int64
}

func newLoad(t *testing.T) *load {
	kafka, postgres := testenv.OwnKafka(t), testenv.OwnPostgres18(t, "source")
	relay := testenv.NewRelay(t, postgres.Address)
	l := &load{
		sourceServer: &relayedServer{postgres, []*testenv.Relay{relay}}, kafka: kafka, digests: map[string]bool{},
		source:   must(sql.Open("pgx", databaseAt(postgres.Address, "source"))),
		resource: (&database{url: databaseAt(relay.Address, "source")}).resource(""),
		broker:   kafka.Address, topic: kafka.NewTopic(t, 2),
	}
	// A full run keeps the fleet as busy as it can be. A short one shares the machine with other tests.
	l.maxWait, l.cron = "3s", "*/3 * * * * *"
	pause := 200 * time.Millisecond
	if *chaosFaults > 0 || testenv.Long() {
		l.maxWait, l.cron, pause = "700ms", "* * * * * *", 50*time.Millisecond
	}
	must(l.source.Exec(itemsSchema))
	l.api = httptest.NewServer(http.HandlerFunc(l.servePage))

	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	l.rest = func() { stop(); writers.Wait() }
	keep := func(write func()) {
		writers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				write()
			}
		})
	}
	producer := kafka.Client(t)
	keep(func() {
		record := &kgo.Record{Topic: l.topic, Partition: int32(l.records % 2), Value: fmt.Appendf(nil, `{"n": %d}`, l.records/2)}
		if err := producer.ProduceSync(context.WithoutCancel(ctx), record).FirstErr(); err != nil {
			t.Errorf("produce a record: %v", err)
		}
		l.records++
	})
	// Whether a step took effect is for the source itself to say.
	keep(func() {
		l.stepping.Lock()
		defer l.stepping.Unlock()
		_, _ = l.source.ExecContext(context.WithoutCancel(ctx), "CALL step()")
	})
	t.Cleanup(func() { stop(); l.api.Close(); _ = l.source.Close() })
	return l
}

func (l *load) servePage(w http.ResponseWriter, r *http.Request) {
	page, _ := strconv.Atoi(r.URL.Query().Get("page"))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked, l.highestPage = l.asked+1, max(l.highestPage, page)
	switch {
	case l.lastPage > 0 && page >= l.lastPage, int64(page) > l.loaded.Load()+3:
		fmt.Fprint(w, "rest")
	case l.asked%6 == 3:
		fmt.Fprint(w, "fail")
	}
}

// noteStates adds those of the source's present timeline.
func (l *load) noteStates() {
	eachRow(l.source, "SELECT step, digest FROM states", func(_ int64, digest string) { l.digests[digest] = true })
}

// end stops the load, and gives the size that each table must come to.
func (l *load) end() map[string]int64 {
	l.rest()
	l.noteStates()
	var steps int64
	must(0, l.source.QueryRow("SELECT max(step) FROM states").Scan(&steps))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastPage = l.highestPage + 2 - l.highestPage%2
	events := int64(5 * l.lastPage)
	return map[string]int64{"events": events, "audited": events, "clicks": l.records, "items": steps, "total": events + l.records + steps}
}

// pipeline gives the files, each a little changed since the last call. No script has a retry.
func (l *load) pipeline() files {
	l.revision++
	mark := fmt.Sprintf(" WHERE %d > 0", l.revision)
	batch := fmt.Sprintf("batch: {max_wait: %s, max_records: %d}\n", l.maxWait, 1000+l.revision)
	return files{
		"f/p/extract.py":            fmt.Sprintf(chaosExtractor, l.api.URL) + "# " + mark + "\n",
		"f/p/extract.schedule.yaml": schedule("f/p/extract", l.cron),
		"f/p/events.sql":            table("events", "append", "SELECT id FROM read_json_auto('"+landed+"')"+mark, landed),
		// Its test fails after each odd page.
		"f/p/audited.sql": table("audited", "\n-- data_test not_null even",
			"SELECT count(*) AS n, CASE WHEN count(*) % 10 = 0 THEN true END AS even FROM ducklake.main.events"+mark, "events"),

		"f/p/kafka.resource.yaml": fmt.Sprintf("resource_type: kafka\nvalue: {brokers: [%q], security: {label: PLAINTEXT}}\n", l.broker),
		"f/p/clicks.kafka_trigger.yaml": fmt.Sprintf("script_path: f/p/clicks\nkafka_resource_path: f/p/kafka\ngroup_id: %s\ntopics: [%[1]s]\n"+
			"auto_offset_reset: earliest\n%s", l.topic, batch),
		"f/p/clicks.sql": "-- pipeline\n-- on kafka\n-- materialize ducklake://main/clicks append\n" +
			`SELECT "partition" AS part, (payload ->> 'n')::INT AS n FROM trigger_events` + mark,

		"f/p/db.resource.yaml": l.resource,
		"f/p/items.postgres_trigger.yaml": "script_path: f/p/items\npostgres_resource_path: f/p/db\npublication_name: lake\nreplication_slot_name: lake\n" +
			"tables: [items]\n" + batch,
		"f/p/items.sql": captureScript("items", "key=id", "SELECT * FROM trigger_events") + "-- " + mark + "\n",

		// These are never edited, so that a wrong row would stay until the end.
		"f/p/odd_items.sql":   table("odd_items", "refresh=incremental", "FROM ducklake.main.items WHERE n % 2 = 1"),
		"f/p/click_spans.sql": table("click_spans", "refresh=incremental", "SELECT n // 50 AS span, count(*) AS clicks FROM ducklake.main.clicks GROUP BY span"),
		"f/p/span_items.sql": table("span_items", "refresh=incremental",
			"SELECT i.id, i.n, s.clicks FROM ducklake.main.odd_items i LEFT JOIN ducklake.main.click_spans s ON s.span = i.id"),

		"f/p/total.sql": table("total", "\n-- trigger all", "SELECT (SELECT count(*) FROM ducklake.main.events) AS events, "+
			"(SELECT count(*) FROM ducklake.main.clicks) AS clicks, (SELECT n FROM ducklake.main.items WHERE id = 0) AS items"+mark, "events", "clicks", "items"),
	}
}
