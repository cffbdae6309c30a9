package dispatcher

import (
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/leader"
)

const (
	// missedHeartbeats is how many a worker may miss and still count as present.
	missedHeartbeats = 3
	// introductions is how long a new leader waits to hear from workers before it calls a tag unserved.
	introductions = 3 * time.Second
)

// roster is the workers that the leader has heard from. It only informs people:
// no decision depends on it.
type roster struct {
	since   time.Time
	mu      sync.Mutex
	workers map[string]presence
}

type presence struct {
	tags  []string
	until time.Time
}

func (r *roster) saw(beat leader.Heartbeat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.workers[beat.Worker] = presence{tags: beat.Tags, until: time.Now().Add(missedHeartbeats * beat.Every)}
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
