package planner

import (
	"time"

	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs"
)

// Loads has an entry for each tag in use.
func (p *Planner) Loads() map[string]status.Load {
	loads := map[string]status.Load{}
	for _, tag := range p.Tags() {
		loads[tag] = status.Load{}
	}
	for _, r := range p.Runs {
		load := loads[r.Tag]
		switch r.Status {
		case jobs.StatusQueued:
			load.Queued, load.OldestQueued = load.Queued+1, sooner(load.OldestQueued, r.waitingSince())
		case jobs.StatusRunning:
			load.Running++
		default:
			load.Retrying++
		}
		loads[r.Tag] = load
	}
	return loads
}

func (r *run) waitingSince() time.Time {
	if r.RequeuedAt.IsZero() {
		return r.QueuedAt
	}
	return r.RequeuedAt
}

// QueuedBefore gives the tag of each script that has had an attempt in the queue since a time.
func (p *Planner) QueuedBefore(limit time.Time) map[string]string {
	tags := map[string]string{}
	for _, r := range p.Runs {
		if r.Status == jobs.StatusQueued && r.waitingSince().Before(limit) {
			tags[r.Script] = r.Tag
		}
	}
	return tags
}
