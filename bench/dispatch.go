package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/dispatcher"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	benchWorkspace = "bench"
	workers, slots = 4, 100
	// scripts is how many runs one request starts.
	scripts = 2000
)

// fakeExecutor takes the place of a script.
type fakeExecutor struct {
	wait time.Duration
	runs atomic.Int64
}

func (s *fakeExecutor) Execute(_ context.Context, a events.Assignment) events.Finished {
	time.Sleep(s.wait)
	s.runs.Add(1)
	return events.Finished{Attempt: a.Attempt}
}

// inProcessFleet are a dispatcher and workers in this process, on a NATS server and a Postgres server of their own.
type inProcessFleet struct {
	script *fakeExecutor
	client *leader.Client
	past   *history.History
	nodes  []events.Node
}

// withFleet ends them when use returns.
func withFleet(ctx context.Context, w workspace, wait time.Duration, use func(*inProcessFleet) error) error {
	server, err := testenv.NewNATS("jetstream: {sync_interval: always}")
	if err != nil {
		return err
	}
	database, err := testenv.NewDatabase(ctx)
	if err != nil {
		return err
	}
	l := &inProcessFleet{script: &fakeExecutor{wait: wait}}
	if l.past, err = history.Open(ctx, database, benchWorkspace); err != nil {
		return err
	}
	defer l.past.Close()
	s := &settings.Settings{Workspace: benchWorkspace, Storages: map[string]settings.Storage{settings.DefaultStorage: {Path: w.dir}}}
	folders, err := storage.NewSet(s).SystemFolders(ctx)
	if err != nil {
		return err
	}
	links := make([]jetstream.JetStream, 1+workers)
	for i := range links {
		conn, err := nats.Connect(server.Address)
		if err != nil {
			return err
		}
		defer conn.Close()
		if links[i], err = jetstream.New(conn); err != nil {
			return err
		}
	}

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	errs := make([]error, len(links))
	run := func(i int, loop func(context.Context) error) { running.Go(func() { errs[i] = loop(ctx); stop() }) }
	run(0, dispatcher.New(dispatcher.Config{
		JetStream: links[0], Queue: queue.Config{Workspace: benchWorkspace}, Installation: leader.Describe(s), Folders: folders, History: l.past,
		Retention: time.Hour, Logger: zap.NewNop(), Mode: status.Mode{Start: true},
	}).Run)
	for i := 1; i < len(links); i++ {
		l.client = leader.NewClient(links[i].Conn(), benchWorkspace, folders.Bodies)
		run(i, worker.New(worker.Config{
			Name: fmt.Sprint(i), Workspace: benchWorkspace, Tags: []string{jobs.DefaultTag}, Slots: slots / workers,
			JetStream: links[i], Leader: l.client, Installation: leader.Describe(s), Executor: l.script, Logger: zap.NewNop(),
		}).Run)
	}
	for i := range scripts {
		l.nodes = append(l.nodes, events.Node{Path: fmt.Sprint("s", i), Hash: "1", Tag: jobs.DefaultTag})
	}
	if err = l.client.Submit(ctx, events.Event{Deployed: &events.Deployed{Plan: events.Plan{Deployment: "d", Nodes: l.nodes}}}); err == nil {
		err = use(l)
	}
	stop()
	running.Wait()
	return errors.Join(append(errs, err)...)
}

// runAll times one run of each script, from the request until history has them all.
func (l *inProcessFleet) runAll(ctx context.Context) (time.Duration, error) {
	request := &events.Requested{ID: uuid.NewString()}
	for _, n := range l.nodes {
		request.Nodes = append(request.Nodes, events.RequestedNode{Script: n.Path, Root: true})
	}
	began, before := time.Now(), l.script.runs.Load()
	if err := l.client.Submit(ctx, events.Event{Requested: request}); err != nil {
		return 0, err
	}
	overview, err := l.client.Watch(ctx, leader.Watch{Request: request.ID, Wait: 5 * time.Minute})
	if ran := l.script.runs.Load() - before; err == nil && (overview.Open || ran != scripts) {
		err = fmt.Errorf("%d jobs ran, and not %d", ran, scripts)
	}
	return time.Since(began), err
}

func (l *inProcessFleet) rounds(ctx context.Context, count int) (times []time.Duration, err error) {
	for range count {
		took, err := l.runAll(ctx)
		if err != nil {
			return nil, err
		}
		times = append(times, took)
	}
	return times, nil
}

// busySlots sees how near the slots come to never being idle.
func busySlots(ctx context.Context, w workspace, table io.Writer) error {
	const wait, least = 500 * time.Millisecond, 0.9
	const ideal = scripts / slots * wait
	return withFleet(ctx, w, wait, func(l *inProcessFleet) error {
		times, err := l.rounds(ctx, 3)
		if err != nil {
			return err
		}
		median, text := summarise(times)
		share := ideal.Seconds() / median.Seconds()
		fmt.Fprintf(table, "%d jobs of 500 ms on %d slots\t%s\tno slot ever idle\t%d ms\t%.2f of the rate\tat least %.1f\n", scripts, slots, text, ideal.Milliseconds(), share, least)
		if share < least {
			return errors.New("the slots missed their target")
		}
		return nil
	})
}

// longHistory compares a dispatcher after 100,000 runs with itself after 10,000.
func longHistory(ctx context.Context, w workspace, table io.Writer) error {
	// A run is four events: queued, started, finished and settled.
	const events, limit = 4 * scripts, 1.25
	return withFleet(ctx, w, 0, func(l *inProcessFleet) error {
		var perEvent, heap [2]float64
		for i, past := range []int{10_000, 100_000} {
			if _, err := l.rounds(ctx, (past-int(l.script.runs.Load()))/scripts); err != nil {
				return err
			}
			heap[i] = liveHeap()
			times, err := l.rounds(ctx, 5)
			if err != nil {
				return err
			}
			median, _ := summarise(times)
			perEvent[i] = float64(median.Microseconds()) / events
		}
		var missed error
		row := func(what, unit string, figures [2]float64) {
			ratio := figures[1] / figures[0]
			fmt.Fprintf(table, "%s after 100,000 runs\t%.1f %s\tafter 10,000\t%.1f %s\t%.2f\tat most %.2f\n", what, figures[1], unit, figures[0], unit, ratio, limit)
			if ratio > limit {
				missed = errors.Join(missed, fmt.Errorf("%s grows with history", what))
			}
		}
		row("the time for each event", "µs", perEvent)
		row("the dispatcher's memory", "MiB", heap)
		return missed
	})
}

// liveHeap is in MiB. It takes the least of several looks, since a checkpoint may be in the making.
func liveHeap() float64 {
	least := ^uint64(0)
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		least = min(least, stats.HeapAlloc)
	}
	return float64(least) / (1 << 20)
}
