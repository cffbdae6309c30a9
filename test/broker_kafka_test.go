package test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestAKafkaBacklogWhoseScriptFailsOnceLandsInAFewCommits(t *testing.T) {
	t.Parallel()
	c := kafkaChannel(t, 3).override(jsonMap{"batch": jsonMap{"max_records": 2500, "max_wait": "1s"}}, nil)
	c.publish(numbered(0, 10_000)...)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns+", read_csv('s3:///needed.csv')"))
	h := w.onTwoCores().startDev()
	held := h.awaitState("events", api.TriggerBlocked).BlockedBy
	// The offsets are committed though no row has landed, because the batches are safe in the inbox.
	h.until("the group has committed everything", c.drained)
	h.until("all records wait", func() bool { return h.trigger("events").Waiting == 10_000 })

	w.store(files{"needed.csv": "n\n1\n"})
	w.ok("runs", "retry", held)
	h.awaitLoadedOnce("events", c, 10_000)
	if commits := must(strconv.Atoi(h.value("SELECT count(DISTINCT snapshot_id) FROM events"))); commits > 10 {
		t.Errorf("the rows landed in %d commits", commits)
	}
	h.until("the list shows the position and no lag", func() bool {
		shown := h.trigger("events")
		return shown.Position == fmt.Sprintf("%[1]s/0@3334 %[1]s/1@3333 %[1]s/2@3333", c.name) && shown.Lag != nil && *shown.Lag == 0
	})
}

func TestKafkaRecordsThatWereNeverCommittedAreNotLoadedAgain(t *testing.T) {
	t.Parallel()
	c := kafkaChannel(t, 1).override(jsonMap{"batch": jsonMap{"max_records": 100, "max_wait": "1m"}}, nil)
	c.publish(numbered(0, 100)...)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns))
	w.startDev(faults.Variable + "=" + faults.BeforeAck).awaitKill()
	if committed := committedBy(testenv.Kafka(t).Client(t), c.name); committed != 0 {
		t.Fatalf("the group is at %d, so nothing would be sent again", committed)
	}
	c.publish(numbered(100, 150)...)
	w.write(c.override(jsonMap{"batch": jsonMap{"max_records": 7}}, nil).triggerFiles("events", "events"))
	w.startDev().awaitLoadedOnce("events", c, 150)
}

func TestKafkaIsReadCommittedAndFiltered(t *testing.T) {
	t.Parallel()
	c := kafkaChannel(t, 1)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns))
	w.write(c.override(jsonMap{"group_id": c.name + "-filtered", "filter_logic": "or", "filters": []jsonMap{
		{"key": "n", "value": 5}, {"all_of": []jsonMap{{"path": "shop.open", "value": true}, {"none_of": []jsonMap{{"key": "n", "value": 6}}}}},
	}}, nil).loaderFiles("filtered", eventColumns))
	producer := testenv.Kafka(t).Client(t, kgo.TransactionalID(c.name), kgo.DefaultProduceTopic(c.name))
	begin := func(from, to int) {
		noError(t, producer.BeginTransaction())
		for n := from; n < to; n++ {
			noError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprintf(`{"n": %d, "shop": {"open": %t}}`, n, n != 5))).FirstErr())
		}
	}
	begin(0, 5)
	h := w.startDev()
	h.until("the partition is assigned", func() bool { return h.trigger("events").Position != "" })
	noError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	begin(5, 8)
	noError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))

	const numbers = "SELECT list(payload->>'n' ORDER BY rowid) FROM "
	h.awaitValue(numbers+"events", "[5, 6, 7]")
	h.awaitValue(numbers+"filtered", "[5, 7]")
	// Eight records and two markers.
	h.until("both groups are at the end", func() bool { return committedBy(producer, c.name)+committedBy(producer, c.name+"-filtered") == 20 })
	if warnings := h.trigger("events").Warnings; len(warnings) > 0 {
		t.Errorf("the aborted records are reported: %q", warnings)
	}
}

func TestKafkaReportsWhatWasDeletedBeforeItWasRead(t *testing.T) {
	t.Parallel()
	server := testenv.Kafka(t)
	c, admin := kafkaChannel(t, 1).override(jsonMap{"auto_offset_reset": "latest"}, nil), kadm.NewClient(server.Client(t))
	w := newWorkspace(t, c.loaderFiles("events", eventColumns))
	h := w.startDev()
	h.awaitState("events", api.TriggerRunning)
	c.publish(numbered(0, 10)...)
	h.awaitLoadedOnce("events", c, 10)

	w.ok("triggers", "pause", "events")
	c.publish(numbered(10, 60)...)
	var upTo kadm.Offsets
	upTo.AddOffset(c.name, 0, 50, -1)
	noError(t, must(admin.DeleteRecords(t.Context(), upTo)).Error())
	w.ok("triggers", "resume", "events")
	// Where to start is one question and what to do at a gap another: `latest` skips nothing here.
	h.awaitLoadedOnce("events", c, 20)
	const gap = "a gap of 40 records in %s partition 0: offsets 10 to 49 were not read"
	h.awaitOutput(fmt.Sprintf(gap, c.name))

	h.kill()
	noError(t, errOf(admin.DeleteTopic(t.Context(), c.name)))
	server.CreateTopic(t, c.name, 1)
	again := server.Client(t, kgo.DefaultProduceTopic(c.name))
	noError(t, again.ProduceSync(t.Context(), kgo.StringRecord("anew"), &kgo.Record{Key: []byte("gone")}).FirstErr())
	h = w.startDev()
	h.awaitValue(`SELECT list(coalesce(payload, 'tombstone') ORDER BY rowid)[21:] FROM events`, "[anew, tombstone]")
	contains(t, w.ok("triggers", "list"), fmt.Sprintf(gap, c.name), "was deleted and made again")
}

func TestKafkasLatestIsChosenOnceAndOnlyAResyncGoesBack(t *testing.T) {
	t.Parallel()
	c := kafkaChannel(t, 2).override(jsonMap{"auto_offset_reset": nil}, nil)
	c.publish(numbered(0, 5)...)
	w := newWorkspace(t, c.loaderFiles("events", eventColumns))
	h := w.startDev()
	h.awaitState("events", api.TriggerRunning)
	h.kill()
	c.publish(numbered(5, 9)...)
	h = w.startDev()
	h.awaitLoadedOnce("events", c, 4)
	h.awaitValue("SELECT min(payload[3:]) FROM events", "005")

	w.ok("triggers", "pause", "events")
	var start kadm.Offsets
	start.AddOffset(c.name, 0, 0, -1)
	start.AddOffset(c.name, 1, 0, -1)
	noError(t, kadm.NewClient(testenv.Kafka(t).Client(t)).CommitAllOffsets(t.Context(), c.name, start))
	w.ok("triggers", "resync", "events")
	w.ok("triggers", "resume", "events")
	h.awaitLoadedOnce("events", c, 9)
}

func TestAKafkaGroupRebalancesWhileTheScriptIsBusy(t *testing.T) {
	t.Parallel()
	c, g, calls := kafkaChannel(t, 2), newGate(t), newCallLog(t)
	w := newWorkspace(t, c.triggerFiles("events", "events"))
	w.write(files{"f/p/events.py": "def main(msg: str):\n    " + g.python() + "\n    " + calls.python("msg")})
	c.publish(numbered(0, 6)...)
	h := w.startDev()
	g.await(t, 1)
	h.until("the first records are committed", c.drained)

	other := testenv.Kafka(t).Client(t, kgo.ConsumerGroup(c.name), kgo.ConsumeTopics(c.name), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100*time.Millisecond))
	h.until("one partition is left to the trigger", func() bool {
		return strings.Count(h.trigger("events").Position, "@") == 1 && len(other.CommittedOffsets()) > 0
	})
	c.publish(numbered(6, 12)...)
	var theirs []string
	h.until("both members have read their share", func() bool {
		polling, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		other.PollFetches(polling).EachRecord(func(r *kgo.Record) { theirs = append(theirs, string(r.Value)) })
		noError(t, other.CommitUncommittedOffsets(t.Context()))
		return c.drained()
	})
	other.Close()
	c.publish(numbered(12, 18)...)
	g.open()

	var want []string
	for _, m := range numbered(0, 18) {
		want = append(want, m.payload)
	}
	expectSame(t, slices.Concat(calls.await(h, 18-len(theirs)), theirs), want)
	h.awaitWarning("events", fmt.Sprintf("a gap of %d records", len(theirs)))
}

func TestTheKafkaExample(t *testing.T) {
	t.Parallel()
	server, w := testenv.Kafka(t), newWorkspace(t, nil)
	noError(t, os.CopyFS(w.dir, os.DirFS("../examples/clicks")))
	w.env = []string{"KAFKA_BROKERS=" + server.Address}
	contains(t, w.ok("pipeline", "check"), "0 errors, 0 warnings")
	server.CreateTopic(t, "clicks", 1)
	producer := server.Client(t, kgo.DefaultProduceTopic("clicks"))
	for line := range strings.Lines(w.read("clicks.jsonl")) {
		noError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(strings.TrimSpace(line))).FirstErr())
	}
	h := w.startDev()
	h.awaitValue("SELECT sum(views) FROM views_by_hour", "6")
	h.awaitValue("SELECT count(*) FROM rejects", "2")
	h.interrupt()
	w.expectRows("SELECT hour(hour), page, views, visitors FROM views_by_hour ORDER BY ALL", "9,/,3,2 9,/prices,1,1 10,/prices,2,2")
	w.expectRows(`SELECT "offset" FROM rejects ORDER BY ALL`, "3 7")
}
