package dispatcher

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster is real dispatchers and workers on a real NATS server. Only the scripts are played by the test.
type cluster struct {
	t       *testing.T
	js      jetstream.JetStream
	config  Config
	client  *leader.Client
	dataDir string
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{t: t, dataDir: t.TempDir()}
	s := &settings.Settings{Workspace: "w", Storages: map[string]settings.Storage{settings.DefaultStorage: {Path: c.dataDir}}}
	past := testenv.Must(history.Open(t.Context(), filepath.Join(t.TempDir(), "history.sqlite"), "w"))
	t.Cleanup(func() { _ = past.Close() })
	c.config = Config{
		Queue: queue.Config{Workspace: "w"}, Installation: leader.Describe(s), Folders: testenv.Must(storage.NewSet(s).SystemFolders(t.Context())),
		Storage: landing.Storage{Settings: s, Stores: storage.NewSet(s)},
		History: past, Retention: 30 * 24 * time.Hour, Logger: zap.NewNop(), Mode: status.Mode{Start: true, Schedules: true},
	}
	c.replaceNATS()
	return c
}

// withRequest starts a dispatcher, deploys some scripts and requests them all.
func withRequest(t *testing.T, scripts int, lostAfter time.Duration) (c *cluster, request string) {
	c = newCluster(t)
	c.config.Queue.LostAfter = lostAfter
	c.dispatcher()
	c.deploy(nodes(scripts))
	return c, c.request(nodes(scripts)...)
}

func (c *cluster) replaceNATS() {
	c.js = testenv.JetStream(c.t)
	c.config.JetStream, c.client = c.js, leader.NewClient(c.js.Conn(), "w", c.config.Folders.Bodies)
}

// background runs a service until the returned function, which gives its error, is called or the test ends.
func (c *cluster) background(run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-done })
	c.t.Cleanup(func() {
		if err := stop(); err != nil {
			c.t.Error(err)
		}
	})
	return stop
}

func (c *cluster) dispatcher() (stop func() error) { return c.background(New(c.config).Run) }

type script func(ctx context.Context, a events.Assignment) *jobs.Failure

func (s script) Execute(ctx context.Context, a events.Assignment) events.Finished {
	return events.Finished{Attempt: a.Attempt, Failure: s(ctx, a)}
}

func succeed(context.Context, events.Assignment) *jobs.Failure { return nil }

func (c *cluster) workerConfig(name string, slots int, run script) worker.Config {
	return worker.Config{
		Name: name, Workspace: "w", Tags: []string{jobs.DefaultTag}, Slots: slots, JetStream: c.js, Leader: c.client,
		Installation: c.config.Installation, Executor: run, Logger: zap.NewNop(),
	}
}

func (c *cluster) startWorker(config worker.Config) *worker.Worker {
	w := worker.New(config)
	c.background(w.Run)
	c.t.Cleanup(w.Abort)
	return w
}

func (c *cluster) worker(name string, slots int, run script) *worker.Worker {
	return c.startWorker(c.workerConfig(name, slots, run))
}

func (c *cluster) submit(event events.Event) {
	c.t.Helper()
	testenv.Check(c.t, c.client.Submit(c.t.Context(), event))
}

func nodes(count int) (all []events.Node) {
	for i := range count {
		all = append(all, events.Node{Path: fmt.Sprint("s", i), Hash: "1", Tag: jobs.DefaultTag})
	}
	return all
}

func (c *cluster) deploy(all []events.Node) {
	c.submit(events.Event{Deployed: &events.Deployed{Plan: events.Plan{Deployment: "d", Nodes: all}}})
}

func (c *cluster) request(all ...events.Node) string {
	request := &events.Requested{ID: uuid.NewString()}
	for _, n := range all {
		request.Nodes = append(request.Nodes, events.RequestedNode{Script: n.Path, Root: true})
	}
	c.submit(events.Event{Requested: request})
	return request.ID
}

func (c *cluster) runs(request string) []jobs.Run {
	testenv.Must(c.client.Watch(c.t.Context(), leader.Watch{}))
	return testenv.Must(c.config.History.Changed(c.t.Context(), request, 0))
}

// await returns a request's runs once it has ended.
func (c *cluster) await(request string) []jobs.Run {
	c.t.Helper()
	if testenv.Must(c.client.Watch(c.t.Context(), leader.Watch{Request: request, Wait: 2 * time.Minute})).Open {
		c.t.Fatalf("the request did not end: %+v", c.runs(request))
	}
	return c.runs(request)
}

func (c *cluster) awaitEmptyQueue() {
	stream := testenv.Must(c.js.Stream(c.t.Context(), streams.Name("w", "jobs")))
	testenv.Eventually(c.t, "the queue is empty", func() bool { return testenv.Must(stream.Info(c.t.Context())).State.Msgs == 0 })
}

// grab takes the next job as a worker would, and leaves the rest to the test.
func (c *cluster) grab() *queue.Delivery {
	var source *queue.Source
	testenv.Eventually(c.t, "the tag has a queue", func() bool {
		source, _ = queue.OpenSource(c.t.Context(), c.js, "w", jobs.DefaultTag)
		return source != nil
	})
	return testenv.Must(source.Next(c.t.Context(), time.Minute))
}

func claimOf(d *queue.Delivery) events.Event {
	return events.Event{Started: &events.Started{Attempt: d.Job.Attempt, Worker: "by hand", Claim: uuid.NewString(), Message: d.Message}}
}
