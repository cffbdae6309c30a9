package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// awaitNeedsResync waits until a trigger has stopped for a cause, and offers both ways on.
func (h *devServer) awaitNeedsResync(name, cause string) {
	h.t.Helper()
	h.until(name+" needs a resync, as "+cause, func() bool {
		shown := h.trigger(name)
		return shown.State == api.TriggerNeedsResync && strings.Contains(shown.LastError, cause)
	})
	contains(h.t, h.trigger(name).LastError, "`millrace triggers resync f/p/"+name, "--from-start")
}

// awaitRows waits for so many rows, with so many payloads among them.
func (h *devServer) awaitRows(table string, rows, payloads int) {
	h.t.Helper()
	h.awaitValue("SELECT count(*) || ' ' || count(DISTINCT payload) FROM "+table, fmt.Sprint(rows, payloads))
}

func TestAKafkaTopicThatMayBeAMirrorWaitsForADecision(t *testing.T) {
	t.Parallel()
	server, c := testenv.Kafka(t), kafkaChannel(t, 1)
	admin, w := kadm.NewClient(server.Client(t)), newWorkspace(t, nil)
	names := []string{"onward", "anew", "unsynced"}
	for _, name := range names {
		w.write(c.override(jsonMap{"group_id": c.name + name}, nil).loaderFiles(name, eventColumns))
	}
	written := time.Now()
	c.publish(numbered(0, 10)...)
	h := w.startDev()
	for _, name := range names {
		h.awaitRows(name, 10, 10)
		w.ok("triggers", "pause", name)
	}

	// A mirror keeps the records' times, and not their offsets. This one begins at the third record.
	noError(t, errOf(admin.DeleteTopic(t.Context(), c.name)))
	server.CreateTopic(t, c.name, 1)
	mirror := server.Client(t, kgo.DefaultProduceTopic(c.name))
	for _, m := range numbered(2, 15) {
		noError(t, mirror.ProduceSync(t.Context(), &kgo.Record{Value: []byte(m.payload), Timestamp: written}).FirstErr())
	}
	var translated kadm.Offsets
	translated.AddOffset(c.name, 0, 8, -1)
	noError(t, admin.CommitAllOffsets(t.Context(), c.name+"onward", translated), admin.CommitAllOffsets(t.Context(), c.name+"anew", translated))
	for _, name := range names {
		w.ok("triggers", "resume", name)
	}
	h.awaitNeedsResync("onward", "has a new id, and the group "+c.name+"onward has offsets in it")
	h.awaitNeedsResync("unsynced", "records as old as those that were read")
	h.kill()
	w.exits(1, "pipeline", "status", "p").says("has a new id", "`millrace triggers resync f/p/onward.kafka`", "--from-start")
	h = w.startDev()
	for _, name := range names {
		h.awaitNeedsResync(name, "has a new id")
		h.awaitRows(name, 10, 10)
	}

	w.ok("triggers", "resync", "onward")
	h.awaitRows("onward", 15, 15)
	w.ok("triggers", "resync", "anew", "--from-start")
	h.awaitRows("anew", 23, 15)
	h.awaitState("anew", api.TriggerRunning)
	noError(t, admin.CommitAllOffsets(t.Context(), c.name+"unsynced", translated))
	w.ok("triggers", "resync", "unsynced")
	h.awaitRows("unsynced", 15, 15)
	w.ok("pipeline", "status", "p")
}

func TestAKafkaLogThatWasCutBackWaitsForADecision(t *testing.T) {
	t.Parallel()
	server, w := testenv.OwnKafka(t), newWorkspace(t, nil)
	topics := map[string]brokerChannel{"shorter": kafkaChannelOn(t, server, 1), "regrown": kafkaChannelOn(t, server, 1), "intact": kafkaChannelOn(t, server, 1)}
	segment := func(name string) string {
		return filepath.Join(server.Folder(), "data", topics[name].name+"-0", "00000000000000000000.log")
	}
	sizes := map[string]int64{}
	for name, c := range topics {
		w.write(c.loaderFiles(name, eventColumns))
		c.publish(numbered(0, 10)...)
		sizes[name] = must(os.Stat(segment(name))).Size()
		c.publish(numbered(10, 20)...)
	}
	h := w.startDev()
	for name, c := range topics {
		h.awaitLoadedOnce(name, c, 20)
	}
	h.kill()
	noError(t, server.Kill(), os.Truncate(segment("shorter"), sizes["shorter"]), os.Truncate(segment("regrown"), sizes["regrown"]), server.Start())
	for name, count := range map[string]int{"shorter": 5, "regrown": 15, "intact": 5} {
		producer := server.Client(t, kgo.DefaultProduceTopic(topics[name].name))
		for _, m := range numbered(20, 20+count) {
			noError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(m.payload)).FirstErr())
		}
	}

	h = w.startDev()
	h.awaitNeedsResync("shorter", "was read up to offset 19, and now ends before it")
	h.awaitNeedsResync("regrown", "has another record at offset 19")
	h.awaitLoadedOnce("intact", topics["intact"], 25)
	// The group's offset has a leader epoch, by which the broker tells where the log was cut.
	w.ok("triggers", "resync", "regrown")
	h.awaitRows("regrown", 35, 35)
	// Offsets 10 to 14 are new records, and those before them are not.
	w.ok("triggers", "resync", "shorter", "--from-start")
	h.awaitRows("shorter", 25, 25)
}

// jetStreamSource is a stream whose consumer the trigger makes.
type jetStreamSource struct {
	brokerChannel
	t      *testing.T
	server *testenv.Server
}

func newJetStreamSource(t *testing.T, config string, auth jsonMap) *jetStreamSource {
	s := &jetStreamSource{t: t, server: testenv.NATSServer(t, config)}
	s.brokerChannel = brokerChannel{
		kind: "nats", resource: jsonMap{"servers": []string{s.server.Address}, "auth": auth},
		file: jsonMap{"subjects": []string{"orders.>"}, "use_jetstream": true, "stream_name": "orders", "consumer_name": "lake"},
		publish: func(messages ...brokerMessage) {
			js := s.client()
			for _, m := range messages {
				noError(t, errOf(js.PublishMsg(t.Context(), natsMessage(m))))
			}
		},
		drained: func() bool {
			js := s.client()
			defer js.Conn().Close()
			consumer, err := js.Consumer(t.Context(), "orders", "lake")
			return err == nil && consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().NumAckPending == 0
		},
	}
	s.create()
	return s
}

func (s *jetStreamSource) client() jetstream.JetStream {
	conn := must(nats.Connect(s.server.Address, nats.UserInfo(testenv.BrokerUser, testenv.BrokerPassword), nats.NoReconnect()))
	s.t.Cleanup(conn.Close)
	return must(jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute)))
}

func (s *jetStreamSource) create() {
	must(s.client().CreateStream(s.t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders.>"}}))
}

func TestAJetStreamStreamThatIsRestoredOrCopiedWaitsAndOneMadeAgainIsRead(t *testing.T) {
	t.Parallel()
	s, saved := newJetStreamSource(t, "", nil), t.TempDir()
	w := newWorkspace(t, s.loaderFiles("events", eventColumns))
	s.publish(numbered(0, 10)...)
	h := w.startDev()
	h.awaitLoadedOnce("events", s.brokerChannel, 10)
	noError(t, s.server.Kill(), os.CopyFS(saved, os.DirFS(filepath.Join(s.server.Folder(), "jetstream"))), s.server.Start())
	s.publish(numbered(10, 20)...)
	h.awaitLoadedOnce("events", s.brokerChannel, 20)

	w.ok("triggers", "pause", "events")
	noError(t, s.server.Kill(), s.server.Remove("jetstream"), os.CopyFS(filepath.Join(s.server.Folder(), "jetstream"), os.DirFS(saved)), s.server.Start())
	s.publish(numbered(20, 35)...)
	w.ok("triggers", "resume", "events")
	h.awaitNeedsResync("events", "no longer has the message that was read at sequence 20")
	h.awaitRows("events", 20, 20)
	w.ok("triggers", "resync", "events")
	h.awaitLoadedOnce("events", s.brokerChannel, 35)
	w.ok("triggers", "resync", "events", "--from-start")
	h.until("the stream has been read again", func() bool { return w.skippedLoadedRecords("events") })
	h.awaitLoadedOnce("events", s.brokerChannel, 35)

	w.ok("triggers", "pause", "events")
	noError(t, s.client().DeleteStream(t.Context(), "orders"))
	s.create()
	s.publish(numbered(35, 40)...)
	w.ok("triggers", "resume", "events")
	h.awaitLoadedOnce("events", s.brokerChannel, 40)
	h.awaitWarning("events", "was deleted and made again")

	mirror := must(s.client().CreateStream(t.Context(), jetstream.StreamConfig{Name: "copy", Mirror: &jetstream.StreamSource{Name: "orders"}}))
	h.until("the mirror has caught up", func() bool { return must(mirror.Info(t.Context())).State.Msgs == 5 })
	w.write(s.override(jsonMap{"stream_name": "copy"}, nil).triggerFiles("events", "events"))
	h.awaitNeedsResync("events", `is a copy of "orders", which was read up to sequence 5`)
}

func TestAJetStreamUserMustBeAbleToNoticeARestore(t *testing.T) {
	t.Parallel()
	s := newJetStreamSource(t, fmt.Sprintf(`authorization {users: [{user: %q, password: %q},
		{user: reader, password: reader, permissions: {publish: ["$JS.API.CONSUMER.>", "$JS.ACK.>"]}},
		{user: checker, password: checker, permissions: {publish: ["$JS.API.CONSUMER.>", "$JS.ACK.>",
			"$JS.API.STREAM.INFO.orders", "$JS.API.STREAM.MSG.GET.orders", "$JS.API.DIRECT.GET.orders"]}}]}`, testenv.BrokerUser, testenv.BrokerPassword),
		jsonMap{"user": "reader", "password": "reader"})
	w := newWorkspace(t, s.loaderFiles("events", eventColumns))
	w.write(s.override(jsonMap{"use_jetstream": false, "subjects": []string{"other"}}, nil).loaderFiles("core", eventColumns))
	s.publish(numbered(0, 5)...)
	h := w.startDev()
	contains(t, h.awaitState("events", api.TriggerFailing).LastError, "allow the user $JS.API.STREAM.INFO.orders")
	w.write(files{"f/p/events_server.resource.yaml": strings.ReplaceAll(w.read("f/p/events_server.resource.yaml"), `"reader"`, `"checker"`)})
	h.awaitLoadedOnce("events", s.brokerChannel, 5)
	w.ok("triggers", "pause", "events")
	s.publish(numbered(5, 10)...)
	w.ok("triggers", "resume", "events")
	h.awaitLoadedOnce("events", s.brokerChannel, 10)
	w.exits(1, "triggers", "resync", "core", "--from-start").says("cannot be read from the start")
}

func TestABrokersNeedOfAResyncShowsInStatusWhileNoSourceRuns(t *testing.T) {
	t.Parallel()
	server, c := testenv.Kafka(t), kafkaChannel(t, 1)
	admin, w := kadm.NewClient(server.Client(t)), newWorkspace(t, c.loaderFiles("clicks", eventColumns))
	c.publish(numbered(0, 10)...)
	h := w.startDev()
	h.awaitRows("clicks", 10, 10)
	w.ok("triggers", "pause", "clicks")

	noError(t, errOf(admin.DeleteTopic(t.Context(), c.name)))
	server.CreateTopic(t, c.name, 1)
	var offsets kadm.Offsets
	offsets.AddOffset(c.name, 0, 0, -1)
	testenv.Eventually(t, "the group takes an offset", func() bool { return admin.CommitAllOffsets(t.Context(), c.name, offsets) == nil })
	w.ok("triggers", "resume", "clicks")
	h.awaitNeedsResync("clicks", "has a new id")
	h.kill()
	w.exits(1, "pipeline", "status", "p").says("has a new id", "millrace triggers resync f/p/clicks")

	w.ok("triggers", "resync", "clicks")
	w.startDev()
	testenv.Eventually(t, "the status is good", func() bool { return w.start("pipeline", "status", "p").succeeded() })
}
