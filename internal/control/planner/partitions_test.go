package planner_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func partitioned(kind string, n events.Node) events.Node {
	n.Partitioned, n.Managed = &assets.Partitioned{Kind: kind}, true
	return n
}

func days(first string, count int) (wanted []jobs.Partition) {
	from, _ := time.Parse(time.DateOnly, first)
	for _, p := range (assets.Partitioned{Kind: "daily"}).Between(from, from.AddDate(0, 0, count), count) {
		wanted = append(wanted, planner.PartitionOf(p, true))
	}
	return wanted
}

func (h *harness) runDay(script, day string) string {
	return h.request(events.Requested{Nodes: []events.RequestedNode{{Script: script, Root: true, Partitions: days(day, 1)}}})
}

func (h *harness) backfill(script string, parallel int, wanted []jobs.Partition) string {
	node := events.RequestedNode{Script: script, Partitions: wanted, Stale: map[string]string{}}
	for _, partition := range wanted {
		if !slices.ContainsFunc(h.runsOf(script), func(r jobs.Run) bool { return r.Partition == partition.Key && r.Status == jobs.StatusSucceeded }) {
			node.Stale[partition.Key] = "missing"
		}
	}
	return h.request(events.Requested{Parallel: parallel, Nodes: []events.RequestedNode{node}})
}

// complete runs one queued attempt, which changes its script's table.
func (h *harness) complete(attempt jobs.Attempt) {
	h.t.Helper()
	h.do(events.Event{Started: &events.Started{Attempt: attempt, Claim: fmt.Sprint(h.next()), Message: 1}})
	h.finish(events.Finished{Attempt: attempt, Outputs: h.output(h.runs[attempt.Run].Script)})
}

func (h *harness) completeAll() {
	h.t.Helper()
	for queued := h.Jobs(jobs.StatusQueued); len(queued) > 0; queued = h.Jobs(jobs.StatusQueued) {
		h.complete(queued[0].Attempt)
	}
	h.restart()
}

func (h *harness) expectPartitions(script, want string) {
	h.t.Helper()
	var got []string
	for _, r := range h.runsOf(script) {
		if r.Status != jobs.StatusSkipped {
			got = append(got, r.Partition)
		}
	}
	if strings.Join(got, " ") != want {
		h.t.Fatalf("%s ran the partitions %q, want %q", script, got, want)
	}
}

func TestABackfillRunsEachChildOnceAndTheTotalOnce(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("day")), partitioned("daily", step("child", table("day"))),
		partitioned("monthly", step("month", table("child"))), step("total", table("child")))
	id := h.backfill("day", 3, days("2026-01-17", 30))
	for queued := h.Jobs(jobs.StatusQueued); len(queued) > 0; queued = h.Jobs(jobs.StatusQueued) {
		if len(queued) > 3 {
			t.Fatalf("%d runs are out", len(queued))
		}
		h.complete(queued[len(queued)-1].Attempt)
	}
	if day, child := len(h.runsOf("day")), len(h.runsOf("child")); day != 30 || child != 30 || h.IsOpen(id) {
		t.Fatalf("%d days and %d children ran", day, child)
	}
	if months := h.runsOf("month"); len(months) != 2 || months[0].Partition == months[1].Partition {
		t.Fatalf("the months are %+v", months)
	}
	h.expect("total", "succeeded")
}

func TestLiveWorkOvertakesABackfill(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("day")), step("total", table("day")))
	h.backfill("day", 1, days("2026-01-01", 20))
	h.write("day")
	live := h.runOnly("day")
	h.complete(attemptOf(h.latest("day")))
	h.write("total")
	if h.IsOpen(live) {
		t.Fatal("the live request waits for the backfill")
	}
	h.expectPartitions("day", "2026-01-01 2026-01-02 2026-03-01")
	h.completeAll()
	h.expect("total", "succeeded succeeded")
}

func TestABackfillKeepsItsLoadersInboxShort(t *testing.T) {
	for _, load := range []events.Node{step("load", object("source")), partitioned("daily", step("load", object("source")))} {
		h := newHarness(t, partitioned("daily", extractor("source")), load)
		h.backfill("source", 3, days("2026-01-01", 40))
		for queued := h.Jobs(jobs.StatusQueued); len(queued) > 0; queued = h.Jobs(jobs.StatusQueued) {
			if slices.ContainsFunc(queued, func(job jobs.Job) bool { return h.runs[job.Run].Script == "source" }) {
				h.land("source", 1)
			} else {
				h.write("load")
			}
			if ahead := len(h.runsOf("source")) - len(h.runsOf("load")); ahead > 6 || len(queued) > 3 {
				t.Fatalf("the extractor is %d ahead, with %d runs out", ahead, len(queued))
			}
		}
		if loads := len(h.runsOf("load")); loads != 40 {
			t.Fatalf("%d batches were loaded", loads)
		}
	}
}

func TestACancelledBackfillResumesWithItsCascade(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("day")), partitioned("daily", step("child", table("day"))))
	id := h.backfill("day", 1, days("2026-01-01", 3))
	h.write("day")
	h.mode.Start = false
	h.do(events.Event{Cancelled: &events.Cancelled{Request: id}})
	id = h.backfill("day", 1, days("2026-01-01", 3))
	h.mode.Start = true
	h.do()
	h.completeAll()
	h.expect("day", "succeeded cancelled succeeded succeeded")
	h.expectPartitions("child", "2026-01-01 2026-01-02 2026-01-03")
	if !slices.Contains(h.runsOf("child")[0].Requests, id) {
		t.Fatal("the second backfill did not wait for what the first left")
	}
}

func TestAPartitionPassesThroughUnpartitionedNodesAndConverts(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("day")), step("plain", table("day")),
		partitioned("weekly", step("week", table("plain"))), partitioned("hourly", step("hour", table("plain"))), partitioned("dynamic", step("keyed", table("plain"))))
	h.runDay("day", "2026-01-01")
	h.completeAll()
	h.expectPartitions("plain", "2026-01-01")
	h.expectPartitions("week", "2026-W01")
	h.expectPartitions("keyed", "2026-01-01")
	if hours := len(h.runsOf("hour")); hours != 24 {
		t.Fatalf("a day has %d hours", hours)
	}
	h.runOnly("day")
	h.now = h.now.Add(time.Minute)
	h.completeAll()
	if hours := len(h.runsOf("hour")) - 24; hours != 13 {
		t.Fatalf("%d hours of today ran at noon", hours)
	}
}

func TestLookbackRerunsEarlierPeriodsUnlessOneWasNamed(t *testing.T) {
	late := partitioned("daily", step("late", table("source")))
	late.Partitioned.Lookback, late.Partitioned.Start = 3, "2026-02-27"
	child := partitioned("daily", step("child", table("late")))
	h := newHarness(t, step("source"), late, child)
	h.runAll()
	h.completeAll()
	h.expectPartitions("late", "2026-03-01 2026-02-28 2026-02-27")
	h.expectPartitions("child", "2026-03-01 2026-02-28 2026-02-27")
	h.runDay("source", "2026-02-28")
	h.completeAll()
	h.expectPartitions("late", "2026-03-01 2026-02-28 2026-02-27 2026-02-28")
	h.runDay("source", "2026-01-01")
	h.completeAll()
	if r := h.latest("late"); r.Status != jobs.StatusSkipped || !strings.Contains(r.Reason, "start at 2026-02-27") {
		t.Fatalf("a day before the start gave %+v", r)
	}
}

func TestThePartitionIsThatOfTheIntendedTimeWhateverRetriesTake(t *testing.T) {
	source := step("source")
	source.Retry = assets.NewRetry(1, time.Hour)
	h := newHarness(t)
	h.deploy(events.Plan{
		Nodes:     []events.Node{source, partitioned("daily", step("day", table("source")))},
		Schedules: []events.Schedule{{Path: "s", Script: "source", Cron: "0 59 23 * * *", Timezone: "UTC"}},
	})
	h.advance(11*time.Hour + 59*time.Minute)
	h.fail("source")
	h.advance(2 * time.Hour)
	h.completeAll()
	h.expectPartitions("day", "2026-03-01")
}

func TestAScheduleRunsEveryMissedPartitionAcrossClockChanges(t *testing.T) {
	for day, want := range map[string]int{"2026-11-01T04:00:00Z": 25, "2026-03-08T05:00:00Z": 23} {
		hourly := partitioned("hourly", step("hour"))
		hourly.Partitioned.Timezone = "America/New_York"
		h := newHarness(t)
		h.now, _ = time.Parse(time.RFC3339, day)
		h.deploy(events.Plan{Nodes: []events.Node{hourly}, Schedules: []events.Schedule{{Path: "s", Script: "hour", Cron: "0 10,40 * * * *", Timezone: "UTC"}}})
		h.advance(30 * time.Hour)
		h.completeAll()
		keys := map[string]bool{}
		for _, r := range h.runsOf("hour") {
			if strings.HasPrefix(r.Partition, day[:10]) {
				keys[r.Partition] = true
			}
		}
		if len(keys) != want || len(h.runsOf("hour")) != 30 {
			t.Errorf("%s has %d partitions, want %d, among %d runs", day, len(keys), want, len(h.runsOf("hour")))
		}
	}
}

func TestAnObjectsNameGivesItsPartition(t *testing.T) {
	source := extractor("source")
	source.Writes = []assets.Asset{object("in/{partition}.csv")}
	h := newHarness(t, source, partitioned("daily", step("load", object("in/{partition}.csv"))))
	h.runOnly("source")
	h.finish(events.Finished{Attempt: h.start("source"), Versions: []jobs.Version{h.version("in/2026-01-05.csv"), h.version("in/2026-01-02.csv")}})
	h.completeAll()
	h.expectPartitions("load", "2026-01-05 2026-01-02")
}

func TestAFailedRunKeepsThePartitionsThatItWasToPassOn(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("day")), step("plain", table("day")), partitioned("daily", step("last", table("plain"))))
	h.runDay("day", "2026-01-01")
	h.write("day")
	h.fail("plain")
	h.runDay("day", "2026-01-02")
	h.completeAll()
	h.expectPartitions("last", "2026-01-02 2026-01-01")
}

func TestAScriptWithStateRunsOnePartitionAtATime(t *testing.T) {
	stateful := partitioned("daily", step("day"))
	stateful.Stateful = true
	h := newHarness(t, stateful)
	h.backfill("day", 4, days("2026-01-01", 3))
	h.expect("day", "queued")
}

func TestWaitingWorkFollowsAChangeOfGrain(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("a")), partitioned("daily", step("b", table("a"))))
	h.runDay("a", "2026-01-05")
	attempt := h.start("a")
	h.mode.Start = false
	h.finish(events.Finished{Attempt: attempt, Outputs: h.output("a")})
	h.mode.Start = true
	h.deploy(events.Plan{Nodes: []events.Node{h.plan.Nodes[0], partitioned("monthly", step("b", table("a")))}})
	h.expectPartitions("b", "2026-01")
}

// TestPartitionedSimulation checks that every partition ends up made after the last change to each of its inputs.
func TestPartitionedSimulation(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			nodes := []events.Node{partitioned("daily", step("n0"))}
			for i := 1; i < 6; i++ {
				n := step(fmt.Sprint("n", i), nodes[random.IntN(i)].Writes[0], nodes[random.IntN(i)].Writes[0])
				if kind := []string{"", "daily", "daily", "weekly"}[random.IntN(4)]; kind != "" {
					n = partitioned(kind, n)
				}
				n.JoinsAll, n.Retry = random.IntN(4) == 0, assets.NewRetry(1000, 0)
				nodes = append(nodes, n)
			}
			nodes[0].Retry = nodes[1].Retry
			h := newHarness(t, nodes...)
			var running []jobs.Attempt
			began, ended := map[string]int{}, map[string]int{}
			for steps := 0; steps < 60 || len(running)+len(h.Jobs(jobs.StatusQueued)) > 0; steps++ {
				day, queued := fmt.Sprintf("2026-01-%02d", 1+random.IntN(9)), h.Jobs(jobs.StatusQueued)
				switch dice := random.IntN(20); {
				case dice == 0 && steps < 60:
					h.backfill("n0", 1+random.IntN(3), days(day, 4))
				case dice == 1 && steps < 60:
					h.runDay("n0", day)
				case dice == 2:
					h.restart()
					h.save()
				case dice < 12 && len(queued) > 0:
					attempt := queued[random.IntN(len(queued))].Attempt
					h.do(events.Event{Started: &events.Started{Attempt: attempt, Claim: fmt.Sprint(h.next())}})
					running, began[attempt.Run] = append(running, attempt), steps
				case len(running) > 0:
					i := random.IntN(len(running))
					outcome := events.Finished{Attempt: running[i], Outputs: h.output(h.runs[running[i].Run].Script)}
					if dice == 19 {
						outcome.Outputs, outcome.Failure = nil, jobs.NewFailure(diagnostic.ScriptError.New("boom"))
					}
					running, ended[outcome.Run] = slices.Delete(running, i, i+1), steps
					h.finish(outcome)
				}
			}
			if backlog := h.Backlog(); backlog != (status.Backlog{}) {
				t.Fatalf("work is stuck: %+v", backlog)
			}
			for _, n := range nodes {
				for _, trigger := range n.Triggers {
					_, _, parent := trigger.Table()
					for _, change := range h.runsOf(parent) {
						for _, partition := range change.Partitions {
							follows := func(r jobs.Run) bool {
								return r.Status == jobs.StatusSucceeded && began[r.ID] > ended[change.ID] && slices.ContainsFunc(r.Partitions, partition.Overlaps)
							}
							if change.Status == jobs.StatusSucceeded && !slices.ContainsFunc(h.runsOf(n.Path), follows) {
								t.Fatalf("%s never followed %s of %s", n.Path, partition.Key, parent)
							}
						}
					}
				}
			}
		})
	}
}
