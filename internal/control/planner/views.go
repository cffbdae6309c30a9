package planner

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// Deployment is the id of the current deployment, or empty before the first.
func (p *Planner) Deployment() string { return p.Plan.Deployment }

// Tags lists the tags that the current plan and the unfinished runs use.
func (p *Planner) Tags() []string {
	tags := set{jobs.DefaultTag: true}
	for _, n := range p.Plan.Nodes {
		tags[n.Tag] = true
	}
	for _, s := range p.Plan.Schedules {
		if s.Tag != "" {
			tags[s.Tag] = true
		}
	}
	for _, r := range p.Runs {
		tags[r.Tag] = true
	}
	return sortedKeys(tags)
}

// Cursor is a script's state, or nil. known is false for a script that was never deployed.
func (p *Planner) Cursor(script string) (value json.RawMessage, known bool) {
	if n := p.Nodes[script]; n != nil {
		return n.Cursor, true
	}
	return nil, p.graph.vertices[script] != nil
}

// HasStateBeyondLakes reports whether there are cursors or inboxes although no node writes
// a lake. An empty lake is then no sign that the workspace was reset.
func (p *Planner) HasStateBeyondLakes() bool {
	return !slices.ContainsFunc(p.Plan.Writes(), func(a assets.Asset) bool { return a.Kind == assets.Lake }) && p.HasInputs()
}

// HasInputs reports whether there is any cursor, inbox or position of a source.
func (p *Planner) HasInputs() bool {
	for _, n := range p.Nodes {
		if n.Cursor != nil || len(n.Inbox) > 0 {
			return true
		}
	}
	return len(p.Sources) > 0
}

// Assignment describes a running attempt to its worker.
func (p *Planner) Assignment(a jobs.Attempt) (events.Assignment, error) {
	r, err := p.running(a)
	if err != nil {
		return events.Assignment{}, err
	}
	assignment := events.Assignment{
		Attempt: a, Script: cmp.Or(r.DeployedAs, r.Script), Deployment: r.Deployment, QueuedAt: r.QueuedAt, Inputs: r.Inputs, Group: r.Group, State: p.Nodes[r.Script].Cursor,
		KeptTriggers:      p.keptTriggers(),
		RequiredSnapshots: p.requiredSnapshots(r), RanHash: p.Nodes[r.Script].RanHash, Queued: p.queuedObjects(r.Script),
	}
	if assignment.Superseded = maps.Clone(p.Nodes[r.Script].Superseded); r.HideCursor {
		assignment.State = nil
	}
	if v := p.graph.vertices[r.Script]; v != nil {
		assignment.GivenSince, assignment.TablesChanged = maps.Clone(p.Nodes[r.Script].givenSince(v.Triggers)), p.tablesChanged(v)
		if file := p.graph.triggerFiles[r.TriggerFile()]; file != nil {
			assignment.SourceTables = mapped(p.sourceTables(*file), func(t triggers.Table) triggers.Table { return triggers.Table{Schema: t.Schema, Name: t.Name} })
		}
		for _, trigger := range v.Triggers {
			if landing, followed := p.Landings[trigger]; followed {
				ensureMap(&assignment.Landings)
				assignment.Landings[trigger] = landing
			}
		}
	}
	return assignment, nil
}

// IsAttemptWanted reports whether a worker should go on with an attempt.
func (p *Planner) IsAttemptWanted(a jobs.Attempt) bool {
	r, err := p.running(a)
	return err == nil && !r.Cancelling
}

// IsOpen reports whether a request still waits for work.
func (p *Planner) IsOpen(request string) bool { return p.Requests[request] != nil }

// Jobs lists the current attempt of each run with the given status.
func (p *Planner) Jobs(status jobs.Status) []jobs.Job {
	var found []jobs.Job
	for _, id := range sortedKeys(p.Runs) {
		if r := p.Runs[id]; r.Status == status && r.Ended == "" {
			found = append(found, r.job())
		}
	}
	return found
}

// Backlog returns the present counts.
func (p *Planner) Backlog() status.Backlog {
	backlog := status.Backlog{Runs: len(p.Runs)}
	for script, n := range p.Nodes {
		if v := p.graph.vertices[script]; v != nil && v.kept == nil && n.isBusy() && len(n.Active) == 0 {
			backlog.Due++
		}
	}
	return backlog
}

// References lists what live state points at, which must outlast any retention.
type References struct {
	Deployments, Runs []string
	Inputs            []jobs.Inputs
}

// References returns the present ones.
func (p *Planner) References() References {
	refs := References{Deployments: append([]string{p.Plan.Deployment}, p.PreviousDeployments...)}
	for _, deployments := range p.SlotDeployments() {
		refs.Deployments = append(refs.Deployments, deployments...)
	}
	keep := func(r *jobs.Run) {
		refs.Deployments = append(refs.Deployments, r.Deployment)
		refs.Runs = append(refs.Runs, r.ID)
		refs.Inputs = append(refs.Inputs, r.Inputs)
	}
	for _, r := range p.Runs {
		keep(&r.Run)
	}
	for _, n := range p.Nodes {
		if n.BlockedBy != nil {
			keep(n.BlockedBy)
		}
		for _, w := range slices.Concat(n.waiting(), n.AwaitingInputs) {
			refs.Inputs = append(refs.Inputs, w.allInputs()...)
		}
		for _, page := range cmp.Or(n.Refresh, &refresh{}).Pages {
			refs.Inputs = append(refs.Inputs, page.Inputs)
		}
	}
	for _, landing := range p.Landings {
		refs.Inputs = append(refs.Inputs, jobs.Inputs{Version: landing.Latest})
	}
	return refs
}

// LoadByTag has an entry for each tag in use.
func (p *Planner) LoadByTag() map[string]status.Load {
	loads := map[string]status.Load{}
	for _, tag := range p.Tags() {
		loads[tag] = status.Load{}
	}
	for _, r := range p.Runs {
		load := loads[r.Tag]
		switch r.Status {
		case jobs.StatusQueued:
			load.Queued, load.OldestQueued = load.Queued+1, earliest(load.OldestQueued, r.waitingSince())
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
