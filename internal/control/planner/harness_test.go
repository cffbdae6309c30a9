package planner_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func table(name string) assets.Asset  { return assets.NewTable(assets.Lake, "main", "main", name) }
func object(name string) assets.Asset { return assets.NewObject("", name) }

// step writes the table of its own name, and is triggered by the given assets.
func step(name string, triggers ...assets.Asset) events.Node {
	return events.Node{Path: name, Hash: "1", Tag: jobs.DefaultTag, Triggers: triggers, Writes: []assets.Asset{table(name)}}
}

// extractor lands the object of its own name.
func extractor(name string) events.Node {
	return events.Node{Path: name, Hash: "1", Tag: jobs.DefaultTag, Writes: []assets.Asset{object(name)}}
}

// harness plays the dispatcher: it keeps the log, and the history of runs.
type harness struct {
	*planner.Planner
	t    testing.TB
	now  time.Time
	mode status.Mode
	plan events.Plan

	checkpoint []byte
	log        [][]byte
	runs       map[string]jobs.Run
	order      []string
	serial     int
	// onRecord sees each change to a run.
	onRecord func(before, after jobs.Run)
}

func newHarness(t testing.TB, nodes ...events.Node) *harness {
	h := &harness{
		Planner: planner.New([16]byte{1, 2, 3}), t: t, now: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC),
		mode: status.Mode{Start: true, Schedules: true}, runs: map[string]jobs.Run{},
	}
	h.save()
	h.deploy(events.Plan{Nodes: nodes})
	return h
}

func (h *harness) next() int { h.serial++; return h.serial }

// try submits events as one record, and returns the first refusal.
func (h *harness) try(batch ...events.Event) error {
	h.t.Helper()
	for _, e := range batch {
		if err := h.Apply(h.now, e); err != nil {
			return err
		}
	}
	decisions := testenv.Must(h.Decide(h.now, h.mode))
	h.log = append(h.log, testenv.Must(json.Marshal(events.Record{Time: h.now, Events: slices.Concat(batch, decisions)})))
	for _, r := range h.TakeEffects().Runs {
		before, seen := h.runs[r.ID]
		if !seen {
			h.order = append(h.order, r.ID)
		}
		if h.runs[r.ID] = r; h.onRecord != nil {
			h.onRecord(before, r)
		}
	}
	return nil
}

func (h *harness) do(events ...events.Event) {
	h.t.Helper()
	testenv.Check(h.t, h.try(events...))
}

func (h *harness) advance(d time.Duration) { h.now = h.now.Add(d); h.do() }

func (h *harness) deploy(plan events.Plan) {
	h.t.Helper()
	plan.Deployment = fmt.Sprint("d", h.next())
	h.plan = plan
	h.do(events.Event{Deployed: &events.Deployed{Plan: plan}})
}

func (h *harness) save() { h.checkpoint, h.log = testenv.Must(h.Checkpoint("")), nil }

// restart rebuilds the planner from the checkpoint and the log, and checks that nothing differs.
func (h *harness) restart() {
	h.t.Helper()
	restored := testenv.Must(planner.Restore(h.checkpoint))
	for _, data := range h.log {
		var record events.Record
		testenv.Check(h.t, json.Unmarshal(data, &record))
		for _, e := range record.Events {
			if err := restored.Apply(record.Time, e); err != nil {
				h.t.Fatalf("replay refused %s: %v", data, err)
			}
		}
	}
	restored.TakeEffects()
	want, _ := h.Checkpoint("")
	if got, _ := restored.Checkpoint(""); string(got) != string(want) {
		h.t.Fatalf("replay gave another state\n got %s\nwant %s", got, want)
	}
	// The rebuilt indexes must agree too: the old planner had nothing left to decide.
	if missed, err := restored.Decide(h.now, h.mode); err != nil || len(missed) > 0 {
		text, _ := json.Marshal(missed)
		h.t.Fatalf("a restored planner decided %s, which the live one missed (%v)", text, err)
	}
	h.Planner = restored
}

// whole is a request for every node, whose roots are those with no trigger.
func (h *harness) whole() *events.Requested {
	request := &events.Requested{ID: fmt.Sprint("request-", h.next())}
	for _, n := range h.plan.Nodes {
		request.Nodes = append(request.Nodes, events.RequestedNode{Script: n.Path, Root: len(n.Triggers) == 0})
	}
	return request
}

func (h *harness) request(r events.Requested) string {
	h.t.Helper()
	r.ID = cmp.Or(r.ID, fmt.Sprint("request-", h.next()))
	h.do(events.Event{Requested: &r})
	return r.ID
}

func (h *harness) runAll() string { return h.request(*h.whole()) }

func (h *harness) runOnly(script string) string {
	return h.request(events.Requested{Nodes: []events.RequestedNode{{Script: script, Root: true}}})
}

func (h *harness) runsOf(script string) (runs []jobs.Run) {
	for _, id := range h.order {
		if h.runs[id].Script == script {
			runs = append(runs, h.runs[id])
		}
	}
	return runs
}

func (h *harness) latest(script string) jobs.Run {
	h.t.Helper()
	runs := h.runsOf(script)
	if len(runs) == 0 {
		h.t.Fatalf("%s has no run", script)
	}
	return runs[len(runs)-1]
}

// expect compares the statuses of a script's runs, oldest first.
func (h *harness) expect(script, want string) {
	h.t.Helper()
	var got []string
	for _, r := range h.runsOf(script) {
		got = append(got, string(r.Status))
	}
	if strings.Join(got, " ") != want {
		h.t.Fatalf("runs of %s are %q, want %q", script, got, want)
	}
}

func attemptOf(r jobs.Run) jobs.Attempt { return jobs.Attempt{Run: r.ID, Number: r.Attempts} }

// start claims the script's queued run, as message 1.
func (h *harness) start(script string) jobs.Attempt {
	h.t.Helper()
	runs := h.runsOf(script)
	i := slices.IndexFunc(runs, func(r jobs.Run) bool { return r.Status == jobs.StatusQueued })
	if i < 0 {
		h.t.Fatalf("%s has no queued run: %+v", script, runs)
	}
	attempt := attemptOf(runs[i])
	h.do(events.Event{Started: &events.Started{Attempt: attempt, Worker: "w", Claim: fmt.Sprint(h.next()), Message: 1}})
	return attempt
}

func (h *harness) version(name string) jobs.Version {
	return jobs.Version{Asset: object(name), Stamp: fmt.Sprint("v", h.next())}
}

func (h *harness) output(name string) []events.Output {
	return []events.Output{{Asset: table(name), Snapshot: int64(h.next())}}
}

func (h *harness) finish(f events.Finished) { h.t.Helper(); h.do(events.Event{Finished: &f}) }

// write runs the script, which changes its table.
func (h *harness) write(script string) {
	h.t.Helper()
	h.finish(events.Finished{Attempt: h.start(script), Outputs: h.output(script)})
}

// idle runs the script, which changes nothing.
func (h *harness) idle(script string) {
	h.t.Helper()
	h.finish(events.Finished{Attempt: h.start(script)})
}

func (h *harness) fail(script string) {
	h.t.Helper()
	h.finish(events.Finished{Attempt: h.start(script), Failure: jobs.NewFailure(diagnostic.ScriptError.New("boom"))})
}

// land runs an extractor, which lands the given number of versions.
func (h *harness) land(script string, count int) (versions []jobs.Version) {
	h.t.Helper()
	for range count {
		versions = append(versions, h.version(script))
	}
	h.finish(events.Finished{Attempt: h.start(script), Versions: versions})
	return versions
}
