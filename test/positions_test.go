package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// skippedLoadedRecords reports whether the script's newest run was given records that its table had taken.
func (w *workspace) skippedLoadedRecords(script string) bool {
	return strings.Contains(w.ok("runs", "logs", w.await(script, "succeeded").ID), "records left out")
}

func TestATableTakesEachOffsetOnceUntilItIsToldToForget(t *testing.T) {
	t.Parallel()
	c := kafkaChannel(t, 1)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns+" WHERE CASE WHEN payload = 'a-006' THEN error('not yet') ELSE true END"))
	c.publish(numbered(0, 5)...)
	h := w.startDev()
	h.awaitLoadedOnce("events", c, 5)
	w.ok("triggers", "pause", "events")
	c.publish(numbered(5, 10)...)
	w.ok("triggers", "resume", "events")
	skipped := h.awaitState("events", api.TriggerBlocked).BlockedBy
	w.ok("runs", "skip", skipped)
	c.publish(numbered(10, 15)...)
	h.awaitLoadedOnce("events", c, 10)

	// The skipped offsets lie between ones that were taken.
	w.write(c.override(jsonMap{"batch": jsonMap{"max_records": 7}}, nil).loaderFiles("events", eventColumns))
	w.ok("runs", "retry", skipped)
	h.awaitLoadedOnce("events", c, 15)
	w.ok("triggers", "resync", "events", "--from-start")
	h.until("the topic has been read again", func() bool { return w.skippedLoadedRecords("events") })
	h.awaitLoadedOnce("events", c, 15)

	w.ok("ducklake", "restore", "events", "--before", skipped)
	h.awaitRows("events", 10, 10)
	w.exits(1, "pipeline", "status", "p").says("behind its stream")
	w.ok("triggers", "resync", "events", "--from-start")
	h.awaitRows("events", 15, 15)
	h.awaitLoadedOnce("events", c, 15)
	h.until("the table is fresh", func() bool { return w.start("pipeline", "status", "p").succeeded() })

	// Each record is now kept in three batches.
	w.ok("pipeline", "replay", "events", "--since", "1h", "--full-refresh")
	h.awaitLoadedOnce("events", c, 15)
	w.ok("pipeline", "replay", "events", "--since", "1h", "--force")
	h.awaitRows("events", 60, 15)
	w.ok("query", "--write", "DROP TABLE events")
	w.ok("triggers", "resync", "events", "--from-start")
	h.awaitLoadedOnce("events", c, 15)
}

func TestTwoTriggersThatReadOneTopicIntoOneTableEachLoadAllOfIt(t *testing.T) {
	t.Parallel()
	c := kafkaChannel(t, 1)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns))
	w.write(c.override(jsonMap{"group_id": c.name + "-again"}, nil).triggerFiles("again", "events"))
	c.publish(numbered(0, 5)...)
	w.startDev().awaitRows("events", 10, 5)
}

func TestTheManualsBackupOfARunningFleetRestoresEachInputOnce(t *testing.T) {
	t.Parallel()
	restoreRunningFleet(t, false)
}

func TestALogThatIsRestoredBehindItsCatalogLoadsEachPositionOnce(t *testing.T) {
	t.Parallel()
	restoreRunningFleet(t, true)
}

// restoreRunningFleet backs a fleet up while its sources go on, and restores it on other servers.
func restoreRunningFleet(t *testing.T, checkpointsFirst bool) {
	f := newFleetOn(t, nil, "", "")
	minio, bucket, catalog := f.useNewServers()
	topic, stream := kafkaChannel(t, 3), newJetStreamSource(t, "", nil)
	few, source := kafkaChannel(t, 1), newCapture(t, "CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 0)")
	f.write(topic.loaderFiles("clicks", eventColumns))
	f.write(few.loaderFiles("calls", "-- $msg (text)\nSELECT $msg AS payload"))
	f.write(stream.loaderFiles("orders", eventColumns))
	f.write(captured("changes", "items", "append", "SELECT n FROM trigger_events"))
	f.write(captured("versions", "items", "key=id history", "SELECT * FROM trigger_events"))
	f.write(files{"f/p/db.resource.yaml": source.db.resource("")})
	f.write(counting)
	f.write(files{"f/p/hits.sql": hookTable})
	site := f.site(fleetToken)
	send := func(round int) {
		topic.publish(numbered(100*round-100, 100*round)...)
		few.publish(numbered(2*round-2, 2*round)...)
		stream.publish(numbered(10*round-10, 10*round)...)
		source.exec("UPDATE items SET n = n + 1", "UPDATE items SET n = n + 1")
	}
	await := func(round int) {
		expect := func(table, column string, rows int) {
			site.awaitCell("SELECT count(DISTINCT "+column+") FROM "+table, fmt.Sprint(rows))
			if got := site.cell("SELECT count(*) FROM " + table); got != fmt.Sprint(rows) {
				t.Errorf("%s has %s rows for %d positions", table, got, rows)
			}
		}
		expect("clicks", "payload", 100*round)
		expect("calls", "payload", 2*round)
		expect("orders", "payload", 10*round)
		expect("changes", "n", 2*round+1)
		expect("versions", "n", 2*round+1)
	}
	dispatcher, worker := f.dispatcher(), f.worker("old", "default")
	f.ok("deploy")
	site.awaitCell("SELECT count(*) FROM changes, versions", "1")
	// The source is to send its changes again too, as a slot does that has not been saved since.
	source.exec("SELECT pg_copy_logical_replication_slot('lake', 'earlier')")
	send(1)
	await(1)

	isCheckpoint := func(key string) bool { return strings.Contains(key, "_millrace/checkpoints/") }
	dump, saved := filepath.Join(t.TempDir(), "lake.dump"), testenv.S3(t)
	steps := []func(){
		func() { postgresTool(t, "pg_dump", "--format=custom", "--file", dump, catalog) },
		func() {
			terminate(dispatcher) // This saves a checkpoint, for which the manual waits ten seconds.
			dispatcher = f.dispatcher()
			copyObjects(t, bucket, saved, isCheckpoint)
		},
	}
	if checkpointsFirst {
		slices.Reverse(steps)
	}
	steps[0]()
	send(2)
	site.hit("hits", 1, 3)
	f.run("--from", "extract")
	await(2)
	steps[1]()
	send(3)
	await(3)
	copyObjects(t, bucket, saved, func(key string) bool { return !isCheckpoint(key) })
	terminate(worker, dispatcher)
	noError(t, minio.Kill())
	send(4)

	_, bucket, catalog = f.useNewServers()
	postgresTool(t, "pg_restore", "--no-owner", "--exit-on-error", "--dbname", catalog, dump)
	copyObjects(t, saved, bucket, everyKey)
	admin := kadm.NewClient(testenv.Kafka(t).Client(t))
	noError(t, must(admin.DeleteGroups(t.Context(), topic.name, few.name)).Error(), stream.client().DeleteConsumer(t.Context(), "orders", "lake"))
	source.awaitSource("SELECT count(*) FROM pg_replication_slots WHERE active", "0")
	source.exec("SELECT pg_drop_replication_slot('lake')", "SELECT pg_copy_logical_replication_slot('earlier', 'lake')")
	f.dispatcher("--accept-empty-log")
	f.worker("new", "default")
	await(4)
	site.awaitCell(hitsTotal, "3 6")
	if !checkpointsFirst {
		f.run("--from", "extract")
		f.expectRows(countedIDs, "1 2")
		f.ok("ducklake", "verify")
	}
}
