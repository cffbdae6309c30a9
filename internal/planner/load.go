package planner

import (
	"time"

	"github.com/millrace/millrace/pkg/jobs"
)

// Load is the unfinished runs of one tag. A run that waits for its retry needs no worker, and is counted apart.
type Load struct {
	Queued   int `json:"queued"`
	Running  int `json:"running"`
	Retrying int `json:"retrying"`
	// OldestQueued is when the attempt that has waited longest was queued.
	OldestQueued time.Time `json:"oldest_queued,omitzero"`
}

// Loads has an entry for each tag in use.
func (p *Planner) Loads() map[string]Load {
	loads := map[string]Load{}
	for _, tag := range p.Tags() {
		loads[tag] = Load{}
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
	if r.Offered.IsZero() {
		return r.QueuedAt
	}
	return r.Offered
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
