package dispatcher

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/leader"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	absentAfter = 3 * leader.HeartbeatEvery
	// introductions is how long a new leader waits to hear from workers before it calls a tag unserved.
	introductions = 3 * time.Second
)

// roster is the workers that the leader has heard from, and the attempts that they have vouched for.
type roster struct {
	since   time.Time
	mu      sync.Mutex
	workers map[string]presence
	vouched map[jobs.Attempt]time.Time
}

func newRoster() *roster {
	return &roster{since: time.Now(), workers: map[string]presence{}, vouched: map[jobs.Attempt]time.Time{}}
}

type presence struct {
	tags  []string
	until time.Time
}

func (r *roster) saw(beat leader.Heartbeat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.workers[beat.Worker] = presence{tags: beat.Tags, until: time.Now().Add(absentAfter)}
	if beat.Leaving {
		delete(r.workers, beat.Worker)
	}
	for _, attempt := range beat.Running {
		r.vouched[attempt] = time.Now()
	}
}

// silent returns the running attempts that no worker has vouched for in the given time, and forgets all others.
func (r *roster) silent(running []jobs.Job, limit time.Duration) (found []jobs.Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	vouched := map[jobs.Attempt]time.Time{}
	for _, job := range running {
		vouched[job.Attempt] = cmp.Or(r.vouched[job.Attempt], time.Now())
		if time.Since(vouched[job.Attempt]) > limit {
			found = append(found, job.Attempt)
		}
	}
	r.vouched = vouched
	return found
}

// watchForSilence logs the losses that no redelivery shows, as when a tag's last worker dies.
func (t *term) watchForSilence(ctx context.Context) {
	limit := cmp.Or(t.Queue.LostAfter, queue.DefaultLostAfter) + absentAfter
	for !t.Sole && pause(ctx, leader.HeartbeatEvery) {
		var running []jobs.Job
		if t.read(func() { running = t.planner.Jobs(jobs.StatusRunning) }) != nil {
			return
		}
		for _, attempt := range t.workers.silent(running, limit) {
			if _, err := t.submit(ctx, jobs.Event{Lost: &jobs.Lost{Attempt: attempt}}); err != nil {
				return
			}
		}
	}
}

// unserved returns those of the tags that no present worker serves.
func (r *roster) unserved(tags []string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.workers) == 0 && time.Since(r.since) < introductions {
		return nil
	}
	for name, worker := range r.workers {
		if time.Now().After(worker.until) {
			delete(r.workers, name)
			continue
		}
		tags = slices.DeleteFunc(tags, func(tag string) bool { return slices.Contains(worker.tags, tag) })
	}
	return tags
}
