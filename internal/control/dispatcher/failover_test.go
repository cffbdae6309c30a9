package dispatcher

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestTwoDispatchersStartOneRunForEachTick(t *testing.T) {
	c := newCluster(t)
	stop := c.dispatcher()
	c.submit(events.Event{Deployed: &events.Deployed{Plan: events.Plan{
		Deployment: "d", Nodes: nodes(1), Schedules: []events.Schedule{{Path: "often", Script: "s0", Cron: "* * * * * *", Timezone: "UTC"}},
	}}})
	c.dispatcher()
	var mu sync.Mutex
	ticks := map[int64]string{}
	c.worker("a", 2, func(_ context.Context, a events.Assignment) *jobs.Failure {
		mu.Lock()
		defer mu.Unlock()
		if other, seen := ticks[a.ScheduledFor.Unix()]; seen {
			t.Errorf("the tick of %s started %s and %s", a.ScheduledFor, other, a.Run)
		}
		ticks[a.ScheduledFor.Unix()] = a.Run
		return nil
	})
	count := func() int { mu.Lock(); defer mu.Unlock(); return len(ticks) }
	testenv.Eventually(t, "two ticks have run", func() bool { return count() >= 2 })
	testenv.Check(c.t, stop())
	before := count()
	testenv.Eventually(t, "two more have", func() bool { return count() >= before+2 })
}

func TestAJobThatComesAgainWhileItsWorkerIsHeardFromIsNotLost(t *testing.T) {
	c, request := withRequest(t, 1, time.Hour)
	held := c.grab()
	c.submit(claimOf(held))
	testenv.Must(c.client.Call(t.Context(), leader.Call{Heartbeat: &leader.Heartbeat{Worker: "by hand", Installation: c.config.Installation, Running: []jobs.Attempt{held.Job.Attempt}}}))
	if err := c.client.Submit(t.Context(), events.Event{Lost: &events.Lost{Attempt: held.Job.Attempt, Message: held.Message}}); !errors.Is(err, status.ErrTaken) {
		t.Fatalf("the report of a loss gave %v", err)
	}
	c.submit(events.Event{Finished: &events.Finished{Attempt: held.Job.Attempt}})
	if r := c.await(request)[0]; r.Status != jobs.StatusSucceeded || r.Attempts != 1 {
		t.Errorf("the run is %+v", r)
	}
}
