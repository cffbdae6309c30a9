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
	fullMaintenanceEvery = 6 * time.Hour
	// commitsBeforeCompaction is how many commits to one table call for a quick run.
	commitsBeforeCompaction = 100
	// updateWeight is how many commits an update or a delete counts for. It writes a delete file
	// for every data file that it touches, so many small files slow it more than they slow an append.
	updateWeight = 4
)

// maintenanceState decides when maintenance is next due.
type maintenanceState struct {
	LastFull time.Time `json:"last_full,omitzero"`
	// Commits counts each table's commits since the last run. BusyTable is the table that reached the limit.
	Commits   map[assets.Asset]int `json:"commits,omitempty"`
	BusyTable assets.Asset         `json:"crowded,omitzero"`
}

func (m *maintenanceState) count(output events.Output, rows jobs.Rows) {
	if output.Snapshot == 0 {
		return
	}
	ensureMap(&m.Commits)
	weight := 1
	if rows.Updated+rows.Deleted > 0 {
		weight = updateWeight
	}
	if m.Commits[output.Asset] += weight; m.Commits[output.Asset] >= commitsBeforeCompaction {
		m.BusyTable = output.Asset
	}
}

// nextMaintenance is zero while none should start.
func (p *Planner) nextMaintenance(mode status.Mode) time.Time {
	n := p.Nodes[events.MaintenanceScript]
	switch {
	case !mode.Schedules || !p.Plan.Maintenance || n != nil && len(n.PendingRuns)+len(n.Active) > 0:
		return time.Time{}
	case p.Maintenance.BusyTable != assets.Asset{}:
		return longAgo
	}
	return p.Maintenance.LastFull.Add(fullMaintenanceEvery)
}

func (p *Planner) startMaintenance(e *events.MaintenanceDue) error {
	v := p.graph.vertices[events.MaintenanceScript]
	if v == nil {
		return notDeployed(events.MaintenanceScript)
	}
	reason, depth := p.Maintenance.BusyTable.String()+" has had many commits", events.MaintenanceQuick
	if p.Maintenance = (maintenanceState{LastFull: p.Maintenance.LastFull}); e.Full {
		reason, depth, p.Maintenance.LastFull = "regular maintenance", events.MaintenanceFull, p.now
	}
	p.requireRun(v, reason, jobs.Args{events.MaintenanceDepth: []byte(strconv.Quote(depth))}, p.now)
	return nil
}

// OldestWork is the start of the oldest run or manual write that is under way, or zero. Maintenance keeps all that these may need.
func (p *Planner) OldestWork() (oldest time.Time) {
	for _, r := range p.Runs {
		if r.Status == jobs.StatusRunning {
			oldest = earliest(oldest, r.StartedAt)
		}
	}
	for _, began := range p.ManualWrites {
		oldest = earliest(oldest, began)
	}
	return oldest
}
