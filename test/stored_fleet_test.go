package test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

const storedSourceTable = "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)"

// storedFleetFiles add to storedFiles what only a fleet has: jobs that wait for a tag, an attempt in flight, and streams.
var storedFleetFiles = files{
	"f/r/pages.py":   pagedExtractor,
	"f/r/events.sql": table("events", "append\n-- tag loader", "SELECT id FROM read_json_auto('"+landed+"')", landed),
	"f/s/slow.py": `
# pipeline
import time, wmill
def main():
    if not wmill.get_state():
        wmill.set_state(1)
        time.sleep(600)
    return "resumed"`,
	"f/t/clicks.sql": "-- pipeline\n-- on kafka\n-- materialize ducklake://main/clicks append\n" + eventColumns,
	"f/t/clicks.kafka_trigger.yaml": "script_path: f/t/clicks\nkafka_resource_path: f/t/kafka\ngroup_id: lake\ntopics: [clicks]\n" +
		"auto_offset_reset: earliest\nbatch: {max_wait: 50ms}\n",
	"f/t/items.sql":                   captureScript("items", "key=id", "SELECT * FROM trigger_events"),
	"f/t/items.postgres_trigger.yaml": strings.ReplaceAll(captureTrigger("items", "items"), "f/p/", "f/t/"),
}

// storedFleet has servers of its own, at other addresses each time. An archive of it holds the workspace's files, and in stores/:
// JetStream's and Kafka's folders, a dump of the catalog and the history, the bucket's objects, and a token.
type storedFleet struct {
	*fleet
	jetStream *testenv.Server
	kafka     *testenv.KafkaBroker
	bucket    settings.Storage
	catalog   string
}

func newStoredFleet(t *testing.T) *storedFleet {
	f := &storedFleet{jetStream: testenv.NATSServer(t, ""), kafka: testenv.OwnKafka(t), catalog: testenv.Postgres(t)}
	_, f.bucket = testenv.OwnS3(t)
	f.fleet = newFleetOn(t, files{"stores/token": ""}, "nats://"+f.jetStream.Address, fleetSettings(f.bucket, f.catalog)+storedFiles["millrace.yaml"])
	f.programEnv = []string{"MILLRACE_SECRET_KEYS=" + base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{1}, 32))}
	return f
}

func (f *storedFleet) deploy(content files) {
	f.write(content)
	f.ok("deploy")
}

func (f *storedFleet) deploySources(kafka string, source *database) {
	f.deploy(files{
		"f/t/kafka.resource.yaml": fmt.Sprintf("resource_type: kafka\nvalue: {brokers: [%q], security: {label: PLAINTEXT}}", kafka),
		"f/t/db.resource.yaml":    source.resource("unused"),
	})
}

func (f *storedFleet) click(from, to int) {
	client := f.kafka.Client(f.t)
	defer client.Close()
	for i := from; i < to; i++ {
		noError(f.t, client.ProduceSync(f.t.Context(), &kgo.Record{Topic: "clicks", Value: fmt.Append(nil, i)}).FirstErr())
	}
}

func (f *storedFleet) awaitStreams(clicks int, items string) {
	f.t.Helper()
	f.site(fleetToken).awaitCell("SELECT count(*) || ' ' || count(DISTINCT payload) FROM clicks", fmt.Sprint(clicks, clicks))
	f.site(fleetToken).awaitCell("SELECT string_agg(id, ' ' ORDER BY id) FROM items", items)
}

// storeFleet ends with a kill, so that the log holds more than the last checkpoint, and the lease is held.
// The lease names the host, so run it where that is nobody's, as under `unshare --uts`.
func storeFleet(t *testing.T, archive string) {
	f, source := newStoredFleet(t), newCapture(t, storedSourceTable)
	f.kafka.CreateTopic(t, "clicks", 1)
	f.click(0, 5)
	dispatcher, worker := f.dispatcher(), f.worker("first", "default")
	f.write(storedFiles)
	f.write(storedFleetFiles)
	f.deploySources(f.kafka.Address, source.db)
	f.awaitStreams(5, "1")
	source.exec("INSERT INTO items VALUES (2)")
	f.awaitStreams(5, "1 2")
	testenv.Eventually(t, "the group has its offset", func() bool { return committedBy(f.kafka.Client(t), "lake") == 5 })
	// Whatever has the sources' ports on a later day must not be called.
	f.deploySources("127.0.0.1:1", &database{t: t, url: databaseAt("127.0.0.1:1", "postgres")})

	runStoredFiles(f.workspace)
	callStoredWebhook(f.site(fleetToken))
	f.write(files{"stores/token": f.ok("tokens", "create", "reader", "--scope", "read")})
	f.start("pipeline", "run", "r", "--arg", "pages:pages=2")
	f.await("pages", "succeeded")
	f.start("pipeline", "run", "s")
	testenv.Eventually(t, "the slow script has saved its cursor", func() bool {
		state := f.start("state", "get", "slow")
		<-state.exited
		return strings.TrimSpace(state.stdout.String()) == "1"
	})
	dispatcher.kill()
	worker.kill()

	f.dumpCatalog()
	f.write(files{"stores/objects.json": asJSON(readObjects(t, f.bucket, everyKey))})
	noError(t, f.jetStream.Kill(), f.kafka.Kill())
	// Kafka makes its large, sparse indexes again.
	f.shell(`cp -R "$1/jetstream" stores/; cp -R "$2/data" stores/kafka
		tar --owner=0 --group=0 --numeric-owner --exclude='*.index' --exclude='*.timeindex' -czf "$3" f stores`, f.jetStream.Folder(), f.kafka.Folder(), archive)
}

// dumpCatalog leaves plain SQL, less the lines that only psql or a newer server knows.
func (f *storedFleet) dumpCatalog() {
	postgresTool(f.t, "pg_dump", "--no-owner", "--inserts", "--file", f.path("stores/catalog.sql"), f.catalog)
	unportable := regexp.MustCompile(`(?m)^(\\(un)?restrict|SET transaction_timeout|-- Dumped) .*\n`)
	f.write(files{"stores/catalog.sql": unportable.ReplaceAllString(f.read("stores/catalog.sql"), "")})
}

// openStoredFleet fills new servers from an archive, and starts none of our programs.
func openStoredFleet(t *testing.T, archive string) *storedFleet {
	f := newStoredFleet(t)
	noError(t, f.jetStream.Kill(), f.jetStream.Remove("jetstream"), f.kafka.Kill(), f.kafka.Remove("data"))
	f.shell(`tar -xzf "$3"; mv stores/jetstream "$1"; mv stores/kafka "$2/data"`, f.jetStream.Folder(), f.kafka.Folder(), archive)
	noError(t, f.jetStream.Start(), f.kafka.Start())

	conn := must(pgx.Connect(t.Context(), f.catalog))
	noError(t, errOf(conn.Exec(t.Context(), f.read("stores/catalog.sql"))), conn.Close(t.Context()))
	var objects []storedObject
	noError(t, json.Unmarshal(must(os.ReadFile(f.path("stores/objects.json"))), &objects))
	writeObjects(t, f.bucket, objects)
	return f
}

func TestAStoredFleetOpensWholeAndCarriesOn(t *testing.T) {
	t.Parallel()
	if *storeAs != "" {
		storeFleet(t, must(filepath.Abs("testdata/stored/fleet-"+*storeAs+".tar.gz")))
	}
	archives := must(filepath.Glob(must(filepath.Abs("testdata/stored/fleet-*.tar.gz"))))
	if len(archives) == 0 {
		t.Fatal("no fleet is stored")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) { resumeStoredFleet(t, openStoredFleet(t, archive)) })
	}
}

func resumeStoredFleet(t *testing.T, f *storedFleet) {
	f.dispatcher()
	f.expectState("pages", "2")
	f.awaitStreams(5, "1 2")
	reader := f.site(f.read("stores/token"))
	reader.request("GET /triggers", "").is(http.StatusOK, "f/t/clicks")
	reader.request("POST /jobs/run/p/f/q/hits", `{"n": "9"}`).is(http.StatusForbidden)

	// The stored deployment runs what was waiting, and what was cut short.
	f.worker("second", "default,loader")
	f.site(fleetToken).awaitCell("SELECT count(*) || ' ' || count(DISTINCT id) FROM events", "10 10")
	slow := f.await("slow", "succeeded")
	if slow.expectResult(t, `"resumed"`); slow.Attempts != 2 {
		t.Errorf("the run that was cut short is %+v", slow)
	}
	resumeStored(t, f.workspace, f.deploy)

	// Kafka is read on from the stored position. No archive could hold a slot for every version of Postgres, so that source is new.
	source := newCapture(t, storedSourceTable+", (3)")
	f.click(5, 8)
	f.deploySources(f.kafka.Address, source.db)
	f.site(fleetToken).awaitTrigger("f/t/items", inState(api.TriggerNeedsResync))
	f.ok("triggers", "resync", "items")
	f.awaitStreams(8, "1 3")
	f.ok("ducklake", "verify")
}
