package planner

import (
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	fullUpkeepEvery = 6 * time.Hour
	// crowdingCommits is how many commits to one table call for a quick run.
	crowdingCommits = 100
	// revisionWeight is how many of those a commit counts for that updates rows, or only deletes.
	// It writes a file for every file that it touches, so small ones cost it more.
	revisionWeight = 4
)

// upkeep is what decides when the lakes are next looked after.
type upkeep struct {
	LastFull time.Time `json:"last_full,omitzero"`
	// Commits counts each table's since the last run. Crowded is the table that reached the limit.
	Commits map[assets.Asset]int `json:"commits,omitempty"`
	Crowded assets.Asset         `json:"crowded,omitzero"`
}

func (u *upkeep) count(output events.Output, rows jobs.Rows) {
	if output.Snapshot == 0 {
		return
	}
	fill(&u.Commits)
	weight := 1
	if rows.Updated > 0 || rows.Deleted > 0 && rows.Inserted == 0 {
		weight = revisionWeight
	}
	if u.Commits[output.Asset] += weight; u.Commits[output.Asset] >= crowdingCommits {
		u.Crowded = output.Asset
	}
}

// nextUpkeep is zero while none should start.
func (p *Planner) nextUpkeep(mode status.Mode) time.Time {
	n := p.Nodes[events.MaintenanceScript]
	switch {
	case !mode.Schedules || !p.Plan.Maintenance || n != nil && len(n.Marks)+len(n.Active) > 0:
		return time.Time{}
	case p.Upkeep.Crowded != assets.Asset{}:
		return longAgo
	}
	return p.Upkeep.LastFull.Add(fullUpkeepEvery)
}

func (p *Planner) tended(e *events.MaintenanceDue) error {
	v := p.graph.vertices[events.MaintenanceScript]
	if v == nil {
		return notDeployed(events.MaintenanceScript)
	}
	reason, depth := p.Upkeep.Crowded.String()+" has had many commits", events.MaintenanceQuick
	if p.Upkeep = (upkeep{LastFull: p.Upkeep.LastFull}); e.Full {
		reason, depth, p.Upkeep.LastFull = "regular upkeep", events.MaintenanceFull, p.now
	}
	p.demand(v, reason, jobs.Args{events.MaintenanceDepth: []byte(strconv.Quote(depth))}, p.now)
	return nil
}

// OldestWork is the start of the oldest run or change by hand that is under way, or zero. Upkeep spares all that these may need.
func (p *Planner) OldestWork() (oldest time.Time) {
	for _, r := range p.Runs {
		if r.Status == jobs.StatusRunning {
			oldest = sooner(oldest, r.StartedAt)
		}
	}
	for _, began := range p.Writing {
		oldest = sooner(oldest, began)
	}
	return oldest
}
