package planner_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// simulation plays workers and users at random against a model of what each script has consumed.
// The model knows nothing of the planner's positions or roots.
type simulation struct {
	*harness
	random    *rand.Rand
	nodes     map[string]events.Node
	ancestors map[string]map[string]bool
	noFaults  bool

	running []*simulatedAttempt
	zombies []jobs.Attempt
	// pages counts the pages that each extractor has had accepted, and loaded the pages that each loader has taken from it.
	pages  map[string]int
	loaded map[[2]string]int
	// changes counts each table's changes. For each script, offered is the sum over its
	// inputs when its latest run was queued, and consumed the same for its latest success.
	changes           map[assets.Asset]int
	offered, consumed map[string]int
	// sees is that sum for each run, as of its first attempt.
	sees      map[string]int
	succeeded map[string]bool
	requests  []string
	// solo is the scripts queued so far by a request that had the planner to itself.
	solo map[string]bool
	// unreported is set once a lost attempt's run has ended, after which the planner must assume changes.
	unreported bool
}

type simulatedAttempt struct {
	events.Assignment
	page, checkpoints int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{
		random: rand.New(rand.NewPCG(seed, 1)), nodes: map[string]events.Node{}, ancestors: map[string]map[string]bool{},
		pages: map[string]int{}, loaded: map[[2]string]int{}, changes: map[assets.Asset]int{},
		offered: map[string]int{}, sees: map[string]int{}, consumed: map[string]int{}, succeeded: map[string]bool{},
	}
	var nodes []events.Node
	for i := range 2 + s.random.IntN(10) {
		name := fmt.Sprint("n", i)
		n := step(name)
		s.ancestors[name] = map[string]bool{}
		if i == 0 || s.chance(6) {
			if s.chance(2) {
				n = extractor(name)
			}
		} else {
			for _, j := range s.random.Perm(i)[:min(i, 1+s.random.IntN(3))] {
				n.Triggers = append(n.Triggers, nodes[j].Writes[0])
				s.ancestors[name][nodes[j].Path] = true
				for ancestor := range s.ancestors[nodes[j].Path] {
					s.ancestors[name][ancestor] = true
				}
			}
		}
		if s.chance(2) {
			n.Retry = assets.NewRetry(1+s.random.IntN(2), time.Second)
		}
		nodes, s.nodes[name] = append(nodes, n), n
	}
	s.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	s.harness = newHarness(t, nodes...)
	s.onRecord = s.checkNoWaste
	return s
}

func (s *simulation) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func (s *simulation) inputs(script string) (sum int) {
	for _, trigger := range s.nodes[script].Triggers {
		sum += s.changes[trigger]
	}
	return sum
}

// checkNoWaste asserts, as each run is queued, that it has a cause and that its turn has come.
func (s *simulation) checkNoWaste(before, r jobs.Run) {
	if r.Status.Final() && r.Status != jobs.StatusSucceeded && (r.Status == jobs.StatusCancelled || r.Failure != nil && r.Failure.Message != "boom") {
		s.unreported = true
	}
	if r.Status != jobs.StatusQueued || before.ID != "" {
		return
	}
	for _, other := range s.runsOf(r.Script) {
		if other.ID != r.ID && !other.Status.Final() {
			s.t.Fatalf("%s overlaps itself", r.Script)
		}
	}
	isRoot, owed := len(s.nodes[r.Script].Triggers) == 0, !s.succeeded[r.Script] || s.inputs(r.Script) > s.consumed[r.Script]
	if !isRoot && r.Version == nil && !owed && s.inputs(r.Script) == s.offered[r.Script] && !s.unreported {
		s.t.Fatalf("%s runs (%s), though no input changed", r.Script, r.Reason)
	}
	s.offered[r.Script], s.sees[r.ID] = s.inputs(r.Script), s.inputs(r.Script)
	if s.solo == nil {
		return
	}
	if s.solo[r.Script] && r.Version == nil {
		s.t.Fatalf("%s runs twice in one cascade", r.Script)
	}
	for earlier := range s.solo {
		if s.ancestors[earlier][r.Script] {
			s.t.Fatalf("%s ran before its ancestor %s", earlier, r.Script)
		}
	}
	for _, other := range s.runs {
		if s.ancestors[r.Script][other.Script] && !other.Status.Final() {
			s.t.Fatalf("%s is queued while its ancestor %s is %s", r.Script, other.Script, other.Status)
		}
	}
	s.solo[r.Script] = true
}

func (s *simulation) claim(job jobs.Job) {
	s.do(events.Event{Started: &events.Started{Attempt: job.Attempt, Claim: fmt.Sprint(s.next()), Message: 1}})
	assignment := testenv.Must(s.Assignment(job.Attempt))
	if job.Number == 1 {
		s.offered[assignment.Script] = s.inputs(assignment.Script)
		s.sees[job.Run] = s.inputs(assignment.Script)
	}
	a := &simulatedAttempt{Assignment: assignment}
	if a.page, _ = strconv.Atoi(string(assignment.State)); a.page != s.pages[a.Script] {
		s.t.Fatalf("%s resumes at page %d, but %d were accepted", a.Script, a.page, s.pages[a.Script])
	}
	s.running = append(s.running, a)
}

func page(script string, n int) []jobs.Version {
	return []jobs.Version{{Asset: object(script), Stamp: strconv.Itoa(n)}}
}

// work moves one running attempt on.
func (s *simulation) work() {
	i := s.random.IntN(len(s.running))
	a := s.running[i]
	output := s.nodes[a.Script].Writes[0]
	isExtractor := output.Kind == assets.Object
	if isExtractor && s.IsAttemptWanted(a.Attempt) && s.chance(2) {
		a.page, a.checkpoints = a.page+1, a.checkpoints+1
		event := events.Event{Checkpointed: &events.Checkpointed{
			Attempt: a.Attempt, Count: a.checkpoints, State: json.RawMessage(strconv.Itoa(a.page)), Versions: page(a.Script, a.page),
		}}
		s.pages[a.Script] = a.page
		if s.do(event); s.chance(4) {
			s.do(event)
		}
		return
	}
	s.running = slices.Delete(s.running, i, i+1)
	s.zombies = append(s.zombies, a.Attempt)
	outcome := events.Finished{Attempt: a.Attempt}
	switch {
	case !s.noFaults && s.chance(5):
		s.do(events.Event{Lost: &events.Lost{Attempt: a.Attempt, Message: 1, Infrastructure: s.chance(2)}})
		return
	case !s.IsAttemptWanted(a.Attempt), !s.noFaults && s.chance(4):
		if outcome.Failure = jobs.NewFailure(diagnostic.ScriptError.New("boom")); isExtractor {
			outcome.Versions = page(a.Script, a.page+1)
		}
	default:
		s.succeeded[a.Script], s.consumed[a.Script] = true, max(s.consumed[a.Script], s.sees[a.Run])
		if v := a.Version; v != nil {
			_, source := v.Asset.Object()
			key := [2]string{a.Script, source}
			if s.loaded[key]++; v.Stamp != strconv.Itoa(s.loaded[key]) {
				s.t.Fatalf("%s loaded page %s of %s, but page %d was next", a.Script, v.Stamp, source, s.loaded[key])
			}
		}
		if !isExtractor && !s.chance(3) {
			s.changes[output]++
			outcome.Outputs = s.output(a.Script)
		}
	}
	s.finish(outcome)
}

// step does one thing that a worker, the clock or a crash might, and reports whether any work is left.
func (s *simulation) step() bool {
	queued := s.Jobs(jobs.StatusQueued)
	switch {
	case s.chance(25):
		s.save()
	case s.chance(20):
		s.restart()
	case len(s.zombies) > 0 && s.chance(10):
		zombie := s.zombies[s.random.IntN(len(s.zombies))]
		script := s.runs[zombie.Run].Script
		for _, event := range []events.Event{
			{Checkpointed: &events.Checkpointed{Attempt: zombie, Count: 99, State: json.RawMessage("-1"), Versions: page(script, -1)}},
			{Finished: &events.Finished{Attempt: zombie, Versions: page(script, -1)}},
			{Started: &events.Started{Attempt: zombie, Claim: "zombie", Message: 1}},
		} {
			if err := s.try(event); !errors.Is(err, status.ErrStale) {
				s.t.Fatalf("a report of an ended attempt gave %v", err)
			}
		}
	case len(queued) > 0 && (len(s.running) == 0 || s.chance(2)):
		s.claim(queued[s.random.IntN(len(queued))])
	case len(s.running) > 0:
		s.work()
	case !s.NextWake(s.mode).IsZero():
		s.advance(s.NextWake(s.mode).Sub(s.now))
	default:
		return false
	}
	return true
}

// actAsUser does one thing that a user might.
func (s *simulation) actAsUser() {
	r := jobs.Run{}
	if len(s.order) > 0 {
		r = s.runs[s.order[max(0, len(s.order)-1-s.random.IntN(6))]]
	}
	switch s.random.IntN(6) {
	case 0:
		if r.ID != "" && !r.Status.Final() {
			s.do(events.Event{Cancelled: &events.Cancelled{Run: r.ID}})
		}
	case 1:
		if len(s.requests) > 0 {
			s.do(events.Event{Cancelled: &events.Cancelled{Request: s.requests[len(s.requests)-1]}})
		}
	case 2:
		// Only the run that holds an item is retried: an older one would be a replay, on purpose.
		if r.Status == jobs.StatusFailed && (r.Version == nil || r.Blocking) {
			s.requests = append(s.requests, fmt.Sprint("retry-", s.next()))
			_ = s.try(events.Event{Retried: &events.Retried{Request: s.requests[len(s.requests)-1], Run: r}})
		}
	default:
		request := s.whole()
		if request.Adopt = s.chance(5); s.chance(4) {
			request.Bounded, request.Nodes = true, request.Nodes[:1+s.random.IntN(len(request.Nodes))]
		}
		s.requests = append(s.requests, request.ID)
		s.do(events.Event{Requested: request})
	}
}

func (s *simulation) drain() {
	for steps := 0; s.step(); steps++ {
		if steps > 100_000 {
			s.t.Fatal("the cascade does not end")
		}
	}
	for _, request := range s.requests {
		if s.IsOpen(request) {
			s.t.Fatalf("%s waits for nothing, and has not ended", request)
		}
	}
	if backlog := s.Backlog(); backlog != (status.Backlog{}) {
		s.t.Fatalf("work is stuck: %+v", backlog)
	}
}

// behind lists the scripts that have not taken all that was accepted for them.
func (s *simulation) behind() (scripts []string) {
	for name, n := range s.nodes {
		isBehind := s.inputs(name) > s.consumed[name]
		for _, trigger := range n.Triggers {
			if _, source := trigger.Object(); trigger.Kind == assets.Object && s.loaded[[2]string{name, source}] < s.pages[source] {
				isBehind = true
			}
		}
		if isBehind {
			scripts = append(scripts, name)
		}
	}
	return scripts
}

func (s *simulation) soloCascade() {
	s.solo = map[string]bool{}
	s.requests = append(s.requests, s.runAll())
	s.drain()
	s.solo = nil
	for _, script := range s.behind() {
		if !slices.ContainsFunc(s.runsOf(script), func(r jobs.Run) bool { return r.Status == jobs.StatusFailed || r.Status == jobs.StatusCancelled }) {
			s.t.Fatalf("%s is behind, and no failed run shows it", script)
		}
	}
}

func TestSimulationLosesNothingAndWastesNothing(t *testing.T) {
	seeds := uint64(80)
	if testenv.Long() {
		seeds = 5000
	}
	// In this one, a node has two changes that wait, and the older must not overtake the requested one.
	chosen := []uint64{3261}
	for seed := range seeds {
		if seed != chosen[0] {
			chosen = append(chosen, seed)
		}
	}
	for _, seed := range chosen {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.soloCascade()
			for range 200 {
				if !s.step() || s.chance(12) {
					s.actAsUser()
				}
			}
			s.drain()
			s.soloCascade()
			s.noFaults = true
			s.soloCascade()
			if behind := s.behind(); len(behind) > 0 {
				t.Fatalf("%v never caught up", behind)
			}
		})
	}
}
