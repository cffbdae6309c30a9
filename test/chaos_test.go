package test

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

var (
	chaosFaults = flag.Int("chaos.faults", 0, "how many faults a full run of TestChaos injects; 0 makes it a short run")
	chaosSeed   = flag.Uint64("chaos.seed", 1, "picks the faults, their targets and their lengths")
)

// takeoverLimit is held to only in a full run, which has the machine to itself.
const takeoverLimit = 10 * time.Second

// chaos is a rig under load.
type chaos struct {
	*rig
	*load
	random *rand.Rand
	// longest bounds how long a fault lasts.
	longest time.Duration
	// commits counts the snapshots that were sent to the catalog, and trap catches the next of a table.
	commits atomic.Int64
	trap    atomic.Pointer[trap]
	// busy holds the parts that the present round has harmed.
	busy      map[any]bool
	injected  map[string]int
	takeovers []time.Duration
	// pending is what a round has left to wait for.
	pending []func()
	stalled bool
	// rewinds counts the times that the source has gone back, and resyncs those that the trigger asked for.
	rewinds, resyncs int
	// copies are checkouts that must never write.
	copies []*workspace
}

func newChaos(t *testing.T, env ...string) *chaos {
	c := &chaos{random: rand.New(rand.NewPCG(*chaosSeed, 0)), longest: 2 * time.Second, injected: map[string]int{}}
	c.rig = newRig(t, nil, c.onCommit)
	c.programEnv, c.load = env, newLoad(t)
	c.write(c.pipeline())
	for range 2 {
		c.addDispatcher("--lost-after", "4s")
	}
	for range 3 {
		c.addWorker()
	}
	c.awaitLeader()
	c.ok("deploy")
	c.site(fleetToken).awaitCell("SELECT count(*) FROM total", "1")
	return c
}

func TestChaos(t *testing.T) {
	t.Parallel()
	c := newChaos(t)
	defer c.keepLogs()
	count := 6
	if *chaosFaults > 0 {
		count, c.longest = *chaosFaults, 9*time.Second
	}
	began := time.Now()
	c.takeOver()
	c.injectFaults(count, slices.Concat(c.everyFault(), c.operatorFaults()))
	if *chaosFaults == 0 {
		// A short run would seldom draw these. Each is slow and has a test of its own, so one for each database stands for all.
		chosen := slices.DeleteFunc(c.operatorFaults(), func(f fault) bool {
			return !testenv.Long() && f.kind != "catalog failover" && f.kind != "source restore"
		})
		c.injectFaults(len(chosen), chosen)
	}
	t.Logf("the source went back %d times, and the trigger asked for %d resyncs", c.rewinds, c.resyncs)
	t.Logf("seed %d: in %s, %v", *chaosSeed, time.Since(began).Round(time.Second), c.injected)
	slowest := slices.Max(c.takeovers)
	t.Logf("after each kill of the leader, another was dispatching in %v; the slowest took %s", c.takeovers, slowest)
	if *chaosFaults > 0 && slowest > takeoverLimit {
		t.Errorf("a takeover took more than %s", takeoverLimit)
	}
	for _, complaint := range c.complaints() {
		t.Error(complaint)
	}
	c.expectThreeReplicas()
}

func TestChaosFindsTheDamageWhenASafeguardIsOff(t *testing.T) {
	if *chaosFaults == 0 && !testenv.Long() {
		t.Skip("part of `make chaos` and `make test-long`")
	}
	for safeguard, damage := range map[string]string{faults.NoReceiptCheck: "events is in a state that never existed", faults.NoCommitGuard: "events cannot be read"} {
		t.Run(safeguard, func(t *testing.T) {
			c := newChaos(t, faults.Variable+"="+safeguard)
			defer c.keepLogs()
			c.injectFaults(8, c.commitFaults("events"))
			found := strings.Join(c.complaints(), "\n")
			contains(t, found, damage)
			t.Logf("as it must, the run finds: %.400s", found)
		})
	}
}

// injectFaults works in rounds of faults that overlap. It goes through all of them before it repeats one.
func (c *chaos) injectFaults(count int, all []fault) {
	var next []fault
	for done, missed := 0, 0; done < count; {
		if len(next) == 0 {
			next = slices.Clone(all)
			c.random.Shuffle(len(next), func(i, j int) { next[i], next[j] = next[j], next[i] })
			if done > 0 && len(c.takeovers) > 0 {
				c.takeOver()
			}
		}
		size := min(2+c.random.IntN(3), len(next), count-done)
		injected := c.round(next[:size])
		next, done = next[size:], done+injected
		if missed += size - injected; missed > count || !c.recovers() {
			c.t.Logf("the pipeline has stopped after %d faults", done)
			c.stalled = true
			return
		}
	}
}

func (c *chaos) round(next []fault) (injected int) {
	// The round's own source keeps later rounds the same for a seed, whatever this one comes to draw.
	random := rand.New(rand.NewPCG(c.random.Uint64(), 0))
	c.busy = map[any]bool{}
	slices.SortStableFunc(next, func(a, b fault) int { return int(a.stage - b.stage) })
	var heals []func()
	for _, f := range next {
		heal := f.inject(random)
		if heal == nil {
			continue
		}
		c.t.Logf("%s %s", time.Now().UTC().Format("15:04:05.000"), f.name)
		c.injected[f.kind]++
		heals = append(heals, heal)
		time.Sleep(time.Duration(random.Int64N(int64(500 * time.Millisecond))))
	}
	// Most rounds are brief, and a few outlast the lease and the wait for a silent worker.
	share := random.Float64()
	time.Sleep(time.Duration(share * share * share * float64(c.longest)))
	random.Shuffle(len(heals), func(i, j int) { heals[i], heals[j] = heals[j], heals[i] })
	for _, heal := range heals {
		heal()
	}
	return len(heals)
}

// recovers waits until the lake is written again, so that the next round meets work in progress.
func (c *chaos) recovers() bool {
	for before, deadline := c.commits.Load(), time.Now().Add(catchUpTimeout); c.commits.Load() < before+2; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	c.finishCommands()
	for _, m := range slices.Concat(c.dispatchers, c.workers) {
		if m.hasExited() {
			c.t.Fatalf("%s has exited: %s", m.name, m.process)
		}
	}
	return true
}

// takeOver kills the leader of a sound fleet, and times the first job that its successor starts.
func (c *chaos) takeOver() {
	started := func() (count int) {
		for _, m := range c.workers {
			count += strings.Count(m.stderr.String(), "attempt started")
		}
		return count
	}
	leader := c.awaitLeader()
	for _, m := range c.dispatchers {
		if m != leader {
			m.awaitOutput("standing by")
		}
	}
	killed := time.Now()
	leader.kill()
	c.awaitLeader()
	before := started()
	testenv.Eventually(c.t, "the new leader starts a job", func() bool { return started() > before })
	c.takeovers = append(c.takeovers, time.Since(killed).Round(10*time.Millisecond))
	c.injected["kill"]++
	leader.start()
}
