package dispatcher

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	absentAfter = 3 * leader.HeartbeatEvery
	// startupGrace is how long a new leader waits to hear from workers before it calls a tag unserved.
	startupGrace = 3 * time.Second
)

// workerRegistry holds the workers that have sent heartbeats, and when each attempt was last reported in one.
type workerRegistry struct {
	since    time.Time
	mu       sync.Mutex
	workers  map[string]leader.Worker
	reported map[jobs.Attempt]time.Time
	// lastSeen is when each running attempt was last reported, or else when the leader first looked for it.
	lastSeen map[jobs.Attempt]time.Time
}

func newWorkerRegistry() *workerRegistry {
	return &workerRegistry{since: time.Now(), workers: map[string]leader.Worker{}, reported: map[jobs.Attempt]time.Time{}}
}

func (r *workerRegistry) noteHeartbeat(beat leader.Heartbeat, refusal string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	worker := leader.Worker{Name: beat.Worker, Tags: beat.Tags, Slots: beat.Slots, Running: len(beat.Running), State: leader.Ready, Reason: refusal, SeenAt: time.Now().UTC()}
	if refusal != "" {
		worker.State = leader.Refused
	} else if beat.Draining {
		worker.State = leader.Draining
	}
	if r.workers[beat.Worker] = worker; beat.Leaving {
		delete(r.workers, beat.Worker)
	}
	for _, attempt := range beat.Running {
		r.reported[attempt] = time.Now()
	}
}

// silent returns the running attempts that no heartbeat has reported in the given time, and forgets those that have ended.
func (r *workerRegistry) silent(running []jobs.Job, limit time.Duration) (found []jobs.Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lastSeen := map[jobs.Attempt]time.Time{}
	for _, job := range running {
		lastSeen[job.Attempt] = cmp.Or(r.reported[job.Attempt], r.lastSeen[job.Attempt], time.Now())
		if time.Since(lastSeen[job.Attempt]) > limit {
			found = append(found, job.Attempt)
		}
	}
	r.lastSeen = lastSeen
	maps.DeleteFunc(r.reported, func(a jobs.Attempt, _ time.Time) bool { return lastSeen[a].IsZero() })
	return found
}

// mayBeAlive reports whether a job was redelivered although its worker may still be running it, as after an outage
// of NATS. If the worker is dead, the job is redelivered once more.
func (t *term) mayBeAlive(lost events.Lost) bool {
	r := t.workers
	r.mu.Lock()
	defer r.mu.Unlock()
	silence := time.Since(cmp.Or(r.reported[lost.Attempt], r.since))
	return !t.SingleProcess && lost.Message != 0 && silence < min(cmp.Or(t.Queue.LostAfter, queue.DefaultLostAfter)/2, absentAfter)
}

// watchHeartbeats logs the lost attempts that no redelivery reveals, as when a tag's last worker dies.
func (t *term) watchHeartbeats(ctx context.Context) {
	limit := cmp.Or(t.Queue.LostAfter, queue.DefaultLostAfter) + absentAfter
	for !t.SingleProcess && smithytime.SleepWithContext(ctx, leader.HeartbeatEvery) == nil {
		var running []jobs.Job
		if t.read(func() { running = t.planner.Jobs(jobs.StatusRunning) }) != nil {
			return
		}
		for _, attempt := range t.workers.silent(running, limit) {
			if _, err := t.submit(ctx, events.Event{Lost: &events.Lost{Attempt: attempt}}); err != nil {
				return
			}
		}
	}
}

// present lists the workers by name, and forgets those that have gone silent.
func (r *workerRegistry) present() []leader.Worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.workers, func(_ string, w leader.Worker) bool { return time.Since(w.SeenAt) > absentAfter })
	workers := slices.AppendSeq([]leader.Worker{}, maps.Values(r.workers))
	slices.SortFunc(workers, func(a, b leader.Worker) int { return cmp.Compare(a.Name, b.Name) })
	return workers
}

func serves(w leader.Worker, tag string) bool {
	return w.State == leader.Ready && slices.Contains(w.Tags, tag)
}

// unserved returns those of the tags that no present worker serves.
func (r *workerRegistry) unserved(tags []string) []string {
	workers := r.present()
	if len(workers) == 0 && time.Since(r.since) < startupGrace {
		return nil
	}
	return slices.DeleteFunc(tags, func(tag string) bool {
		return slices.ContainsFunc(workers, func(w leader.Worker) bool { return serves(w, tag) })
	})
}
