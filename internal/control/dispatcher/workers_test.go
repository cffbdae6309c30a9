package dispatcher

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func TestJobsLongerThanTheAckWaitRunOnceAndSpreadOverWorkers(t *testing.T) {
	c, request := withRequest(t, 4, 1500*time.Millisecond)
	var started atomic.Int32
	long := func(context.Context, events.Assignment) *jobs.Failure {
		started.Add(1)
		// All four run at once only if the first worker has fetched no more than its slots.
		testenv.Eventually(t, "all four jobs run", func() bool { return started.Load() >= 4 })
		time.Sleep(3 * c.config.Queue.LostAfter)
		return nil
	}
	c.worker("a", 2, long)
	testenv.Eventually(t, "the first worker is full", func() bool { return started.Load() == 2 })
	c.worker("b", 2, long)
	perWorker := map[string]int{}
	for _, r := range c.await(request) {
		if perWorker[r.Worker]++; r.Status != jobs.StatusSucceeded || r.Attempts != 1 {
			t.Errorf("a run is %+v", r)
		}
	}
	if perWorker["a"] != 2 || perWorker["b"] != 2 || started.Load() != 4 {
		t.Errorf("%d starts, spread as %v", started.Load(), perWorker)
	}
}

func TestAPausedWorkersLateReportAndAckChangeNothing(t *testing.T) {
	c, request := withRequest(t, 1, time.Second)
	paused := c.grab()
	c.submit(claimOf(paused))

	again := c.grab()
	c.submit(events.Event{Lost: &events.Lost{Attempt: again.Job.Attempt, Message: again.Message}})
	testenv.Check(c.t, again.Done())
	killed := c.grab()
	c.submit(claimOf(killed))

	late := c.client.Submit(t.Context(), events.Event{Finished: &events.Finished{Attempt: paused.Job.Attempt}})
	if !errors.Is(late, status.ErrStale) {
		t.Fatalf("the late report gave %v", late)
	}
	var executions atomic.Int32
	c.worker("survivor", 1, func(context.Context, events.Assignment) *jobs.Failure { executions.Add(1); return nil })
	testenv.Check(c.t, paused.Done())
	if r := c.await(request)[0]; r.Status != jobs.StatusSucceeded || r.Attempts != 3 || executions.Load() != 1 {
		t.Errorf("after %d executions the run is %+v", executions.Load(), r)
	}
	c.awaitEmptyQueue()
}

func TestAJobThatWasFetchedButNeverClaimedCostsNoAttempt(t *testing.T) {
	c, request := withRequest(t, 1, time.Second)
	c.grab()
	c.worker("a", 1, succeed)
	if r := c.await(request)[0]; r.Status != jobs.StatusSucceeded || r.Attempts != 1 {
		t.Errorf("the run is %+v", r)
	}
}

func TestAWaitingRetryHoldsNoSlotAndNoMessage(t *testing.T) {
	c := newCluster(t)
	c.dispatcher()
	all := nodes(3)
	all[0].Retry, all[1].Retry = assets.NewRetry(1, time.Hour), assets.NewRetry(1, time.Hour)
	c.deploy(all)
	c.worker("a", 2, func(_ context.Context, a events.Assignment) *jobs.Failure {
		if a.Script == "s2" {
			return nil
		}
		return jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	})
	waiting := c.request(all[:2]...)
	testenv.Eventually(t, "both wait", func() bool {
		return !slices.ContainsFunc(c.runs(waiting), func(r jobs.Run) bool { return r.Status != jobs.StatusRetrying })
	})
	if r := c.await(c.request(all[2]))[0]; r.Status != jobs.StatusSucceeded {
		t.Errorf("the third run is %+v", r)
	}
	c.awaitEmptyQueue()
}

func TestJobsWaitForRoomInAFullQueue(t *testing.T) {
	c := newCluster(t)
	c.config.Queue.Capacity = 2
	c.dispatcher()
	c.deploy(nodes(5))
	request := c.request(nodes(5)...)
	c.worker("a", 1, succeed)
	runs := c.await(request)
	if len(runs) != 5 || slices.ContainsFunc(runs, func(r jobs.Run) bool { return r.Status != jobs.StatusSucceeded }) {
		t.Errorf("the runs are %+v", runs)
	}
}

func TestAWorkerOfManyTagsKeepsToItsSlots(t *testing.T) {
	c := newCluster(t)
	c.dispatcher()
	all := nodes(12)
	var busy, overfull atomic.Int32
	config := c.workerConfig("a", 1, func(context.Context, events.Assignment) *jobs.Failure {
		overfull.Add(busy.Add(1) - 1)
		time.Sleep(5 * time.Millisecond)
		busy.Add(-1)
		return nil
	})
	config.Tags = []string{"x", "y", "z"}
	for i := range all {
		all[i].Tag = config.Tags[i%3]
	}
	c.deploy(all)
	c.startWorker(config)
	runs := c.await(c.request(all...))
	if overfull.Load() > 0 || slices.ContainsFunc(runs, func(r jobs.Run) bool { return r.Attempts != 1 }) {
		t.Errorf("%d jobs ran over the limit: %+v", overfull.Load(), runs)
	}
}

func TestAnAbortedWorkersJobRunsElsewhereAndACancelStopsIt(t *testing.T) {
	c := newCluster(t)
	c.dispatcher()
	c.deploy(nodes(1))
	running := make(chan events.Assignment)
	hang := func(ctx context.Context, a events.Assignment) *jobs.Failure {
		running <- a
		<-ctx.Done()
		return jobs.NewFailure(diagnostic.ScriptError.New("stopped"))
	}
	first := c.worker("a", 1, hang)
	request := c.request(nodes(1)...)
	<-running
	c.worker("b", 1, hang)
	first.Abort()
	second := <-running
	c.submit(events.Event{Cancelled: &events.Cancelled{Run: second.Run}})
	if r := c.await(request)[0]; r.Status != jobs.StatusCancelled || r.Attempts != 2 || r.Worker != "b" {
		t.Errorf("the run is %+v", r)
	}
}

func TestAWorkerWithOtherLakesTakesNoJobsAndSaysWhy(t *testing.T) {
	c, request := withRequest(t, 1, queue.DefaultLostAfter)
	config := c.workerConfig("stranger", 1, succeed)
	config.Installation = leader.Installation{"storage default": "the folder /elsewhere"}
	stranger := c.startWorker(config)
	testenv.Eventually(t, "the worker is turned away", func() bool { return leader.IsRefusal(stranger.Ready()) })
	if why := stranger.Ready().Error(); !strings.Contains(why, "storage default is the folder /elsewhere here") {
		t.Errorf("the reason is %q", why)
	}
	testenv.Eventually(t, "the tag shows as unserved", func() bool {
		return slices.Contains(testenv.Must(c.client.Watch(t.Context(), leader.Watch{})).Unserved, jobs.DefaultTag)
	})
	c.worker("proper", 1, succeed)
	if r := c.await(request)[0]; r.Worker != "proper" {
		t.Errorf("the run is %+v", r)
	}
}

func TestARunWhoseLastWorkerDiedCanBeCancelled(t *testing.T) {
	c, request := withRequest(t, 1, time.Second)
	dead := c.grab()
	c.submit(claimOf(dead))
	c.submit(events.Event{Cancelled: &events.Cancelled{Run: dead.Job.Run}})
	if r := c.await(request)[0]; r.Status != jobs.StatusCancelled {
		t.Errorf("the run is %+v", r)
	}
}
