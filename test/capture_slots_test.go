package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/testenv"
)

const slotNames = "SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots"

func (c *capture) removeFiles(names ...string) {
	c.t.Helper()
	for _, name := range names {
		noError(c.t, os.Remove(filepath.Join(c.dir, "f", "p", name)))
	}
}

// expectGrowth writes a megabyte of WAL, which the trigger must show as lag and as retained.
func (c *capture) expectGrowth(name, state string) {
	c.t.Helper()
	const megabyte = 1 << 20
	before := c.trigger(name)
	if before.State != state || before.LagBytes == nil || before.RetainedBytes == nil {
		c.t.Fatalf("got %+v, want %s with its lag and retained WAL", before, state)
	}
	c.fillPast(c.sourceRows(fmt.Sprintf("SELECT pg_current_wal_lsn() + %d", megabyte)))
	c.until(func() string {
		now := c.trigger(name)
		if now.State != state || now.LagBytes == nil || *now.LagBytes < *before.LagBytes+megabyte || *now.RetainedBytes < *before.RetainedBytes+megabyte {
			return fmt.Sprintf("%+v has not grown from %+v", now, before)
		}
		return ""
	})
}

func TestARemovedTriggersSlotIsListedAndAlertsUntilItIsDropped(t *testing.T) {
	t.Parallel()
	slack := newReceiver(t)
	c := newCapture(t, itemsAndFiller, mirrorOf("items"), files{"f/p/other.sql": "-- pipeline\nSELECT 1"})
	c.write(files{"millrace.yaml": fmt.Sprintf("alerts: [{webhook: %q}]", slack.URL+"/all")})
	c.ok("pipeline", "run", "p")
	c.serveDev().awaitSame(itemsInBrief)
	c.exits(1, "triggers", "drop-slot", "lake").says("in use by the trigger f/p/items")
	c.exec("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
	c.exits(1, "triggers", "drop-slot", "theirs").says("no removed trigger has left")

	// The resource goes too, so only an earlier deployment says where the slot is.
	c.removeFiles("items.postgres_trigger.yaml", "items.sql", "db.resource.yaml")
	c.awaitTrigger("items", "removed")
	c.awaitSource("SELECT bool_or(active) FROM pg_replication_slots", "f")
	c.expectGrowth("items", "removed")
	testenv.Eventually(t, "the alert is sent", func() bool { return len(slack.with("is blocked", "millrace triggers drop-slot lake")) == 1 })
	_, metrics := send(t, must(http.NewRequestWithContext(t.Context(), http.MethodGet, listeningAt.FindStringSubmatch(c.dev.String())[1]+"/metrics", nil)))
	contains(t, metrics, `millrace_trigger_retained_bytes{trigger="postgres:f/p/db:lake"}`)
	c.exits(1, "pipeline", "status", "p").says("millrace triggers drop-slot lake")
	c.stop()
	c.exits(1, "pipeline", "status", "p").says("millrace triggers drop-slot lake")
	c.expectGrowth("items", "removed")

	reader := must(pgconn.Connect(t.Context(), c.cluster.URL+"&replication=database"))
	noError(t, pglogrepl.StartReplication(t.Context(), reader, "lake", 0, pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names 'lake'"}}))
	c.exits(1, "triggers", "drop-slot", "lake").says("in use by the server's process")
	noError(t, reader.Close(t.Context()))
	c.awaitSource("SELECT bool_or(active) FROM pg_replication_slots", "f")
	c.db.expect(slotNames, "lake theirs")

	c.serveDev()
	url := listeningAt.FindStringSubmatch(c.dev.String())[1]
	newContract(&site{workspace: c.workspace, url: url, routes: url + "/api/w/default"}).call("POST /triggers/drop-slot", `{"slot": "lake"}`)
	c.db.expect(slotNames, "theirs")
	c.awaitFresh()
	contains(t, c.ok("triggers", "list", "--json"), `"triggers": []`)
	testenv.Eventually(t, "the recovery is sent", func() bool { return len(slack.with("f/p/db:lake has recovered")) == 1 })
}

func TestASlotThatIsRenamedDroppedByHandOrTakenOverIsNotHarmed(t *testing.T) {
	t.Parallel()
	c := newCapture(t, itemsAndFiller, mirrorOf("items"))
	for _, name := range []string{"by_hand", "taken"} {
		c.write(captured(name, "items", "append", "FROM trigger_events").onOwnSlot(name))
	}
	c.serveDev().awaitRows("SELECT count(*) FROM items, by_hand, taken", "1")
	c.stop()

	c.write(mirrorOf("items").with("f/p/db", "f/p/renamed"))
	c.write(files{"f/p/renamed.resource.yaml": c.db.resource("unused")})
	c.removeFiles("by_hand.postgres_trigger.yaml", "by_hand.sql", "taken.postgres_trigger.yaml", "taken.sql")
	c.exits(1, "pipeline", "status", "p").says("drop-slot by_hand", "drop-slot taken")
	c.insertItems(1, 1)
	c.serveDev().awaitSame(itemsInBrief)
	c.exits(1, "triggers", "drop-slot", "lake").says("in use by the trigger f/p/items")

	c.exec("SELECT pg_drop_replication_slot('by_hand')", "SELECT pg_replication_slot_advance('taken', pg_current_wal_lsn())")
	c.exits(1, "triggers", "drop-slot", "taken").says("something else has read it", "--forget")
	c.ok("triggers", "drop-slot", "taken", "--forget")
	c.awaitFresh()
	c.db.expect(slotNames, "lake taken")
}

func TestASlotIsNotTakenForRemovedWhileItsTriggerFileHasErrors(t *testing.T) {
	t.Parallel()
	const file = "f/p/items.postgres_trigger.yaml"
	c := newCapture(t, itemsAndFiller, mirrorOf("items")).serveDev()
	c.awaitSame(itemsInBrief)
	c.stop()
	c.insertItems(1, 1)
	sound := c.read(file)
	for _, broken := range []string{sound + "\nenabled: [", strings.Replace(sound, "script_path", "scrpt_path", 1), sound + "\nmode: enabeld"} {
		c.write(files{file: broken})
		refused := c.exits(1, "triggers", "drop-slot", "lake")
		refused.says(file + " has errors")
		status := c.exits(1, "pipeline", "status", "p")
		status.says("correct the errors that `millrace pipeline check` shows in " + file)
		if said := refused.stderr.String() + status.stdout.String(); strings.Contains(said, "drop-slot lake") {
			t.Errorf("a drop is advised: %s", said)
		}
		if got := c.trigger("items").State; got != "failing" {
			t.Errorf("the trigger is %s", got)
		}
	}
	c.db.expect(slotNames, "lake")
	c.write(files{file: sound})
	c.serveDev().awaitSame(itemsInBrief)
}

func TestASharedSlotWaitsForATriggerWhoseFileHasErrors(t *testing.T) {
	t.Parallel()
	log := captured("log", "items", "append", "SELECT _op, id FROM trigger_events")
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)", mirrorOf("items"), log).serveDev()
	c.awaitRows("SELECT count(*) FROM items, log", "1")

	c.write(log.with("tables: [", "tables: [["))
	c.awaitTrigger("items", "failing", "f/p/log.postgres_trigger.yaml has errors")
	c.exec("INSERT INTO items VALUES (2)")
	c.write(log)
	c.awaitRows("FROM log ORDER BY id", "copy,1 insert,2")
	c.awaitSame("SELECT id FROM items ORDER BY id")

	c.write(log.with("tables: [", "tables: [["))
	c.awaitTrigger("items", "failing")
	c.removeFiles("log.postgres_trigger.yaml")
	c.exec("INSERT INTO items VALUES (3)")
	c.awaitSame("SELECT id FROM items ORDER BY id")
}

// asFirstFormat rewrites the checkpoints as the first release left them, with no record of where a removed trigger's slot is.
func (c *capture) asFirstFormat() {
	for _, name := range must(filepath.Glob(c.path(".millrace/storage/_millrace/checkpoints/default/*.0*.json"))) {
		var state map[string]json.RawMessage
		noError(c.t, json.Unmarshal(must(os.ReadFile(name)), &state))
		delete(state, "source_facts")
		state["format"] = json.RawMessage("1")
		if sources := state["sources"]; sources != nil {
			state["sources"] = bytes.ReplaceAll(sources, []byte(`"format":2`), []byte(`"format":1`))
		}
		noError(c.t, os.WriteFile(name, must(json.Marshal(state)), 0o600))
	}
}

func TestASlotLeftUnderTheFirstReleaseIsListedOnlyIfItIsFound(t *testing.T) {
	t.Parallel()
	c := newCapture(t, itemsAndFiller, mirrorOf("items").with("f/p/db", "f/p/former"), files{"f/p/other.sql": "-- pipeline\nSELECT 1"})
	c.write(files{"f/p/former.resource.yaml": c.db.resource("unused")})
	c.write(captured("left", "items", "append", "FROM trigger_events").onOwnSlot("left"))
	c.serveDev().awaitRows(`SELECT count(*) FROM items, "left"`, "1")
	c.stop()
	c.removeFiles("items.postgres_trigger.yaml", "items.sql", "former.resource.yaml", "left.postgres_trigger.yaml", "left.sql")
	c.ok("pipeline", "run", "p")
	c.asFirstFormat()
	c.awaitSource("SELECT bool_or(active) FROM pg_replication_slots", "f")
	c.exec("SELECT pg_drop_replication_slot('lake')")

	c.exits(1, "pipeline", "status", "p").says("drop-slot left")
	c.ok("triggers", "drop-slot", "left")
	c.awaitSource("SELECT count(*) FROM pg_replication_slots", "0")
	contains(t, c.ok("pipeline", "status", "p"), "its own was removed with its trigger")
	contains(t, c.ok("triggers", "list", "--json"), `"triggers": []`)
}

func TestLagAndRetainedWALStayCurrentWhileATriggerIsPausedOrWaitsForAnothersCopy(t *testing.T) {
	t.Parallel()
	c := newCapture(t, itemsAndFiller, mirrorOf("items")).serveDev()
	c.awaitSame(itemsInBrief)
	c.ok("triggers", "pause", "items")
	c.expectGrowth("items", "paused")

	// A copy waits for the source's open transactions.
	commit := c.begin("")
	c.write(captured("late", "items", "append", "SELECT id FROM trigger_events"))
	c.ok("triggers", "resume", "items")
	c.awaitSource("SELECT count(*) FROM pg_replication_slots WHERE temporary", "1")
	c.expectGrowth("items", "running")
	commit()
	c.awaitRows("FROM late", "0")
}
