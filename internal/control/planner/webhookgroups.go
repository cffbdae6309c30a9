package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// maxGroupWebhooks bounds the webhooks of one commit. It must not exceed DuckDB's vector size, within which rows keep their order.
const maxGroupWebhooks = 1000

// groupWebhooks has a webhook's attempt, as it starts, load those that wait behind it. They stay pending runs until it has
// succeeded, so whatever else becomes of it, each is still due, and finds its own receipt if it was loaded after all.
func (p *Planner) groupWebhooks(r *run) {
	v, n := p.graph.vertices[r.Script], p.Nodes[r.Script]
	if v == nil || !v.GroupsWebhooks || r.Call == nil || r.Version != nil || r.Unreported || r.Missed != (assets.Asset{}) {
		return
	}
	// The first run of an edited script may change the table's columns, or find old rows that fail a new test.
	if r.Deployment != p.Plan.Deployment || n.RanHash != r.Hash || n.UngroupedIn == r.Deployment {
		return
	}
	size := r.Call.Bytes
	for _, w := range n.PendingRuns {
		if w.OrderingKey != r.OrderingKey || w.NotBefore.After(p.now) {
			continue
		}
		// One that has had an attempt may have a commit of its own to report.
		if w.Call == nil || w.Continues == nil || w.Continues.Attempts > 0 && w.Reason != redoReason || cmp.Or(w.Overrides.Tag, v.Tag) != r.Tag {
			return
		}
		if size += w.Call.Bytes; size > maxGroupBytes || len(r.Group)+1 >= cmp.Or(n.GroupLimit, maxGroupWebhooks) {
			return
		}
		r.Group = append(r.Group, jobs.Version{Stamp: w.Continues.ID, Batch: w.Call})
		p.addRequests(&r.Requests, w.Requests...)
	}
}

// halveWebhooks has the script's next attempts take half as many webhooks as one that has failed, so that they come down to the bad one.
func (p *Planner) halveWebhooks(r *run) {
	p.Nodes[r.Script].GroupLimit = (len(r.Group) + 1) / 2
	// What went wrong may be another sender's, and is not this one's to read.
	r.Group, r.Failure, r.Result, r.Note = nil, nil, nil, ""
}

// endGroup gives the webhooks that a successful run has loaded its outcome, and lets the next group be twice as large.
func (p *Planner) endGroup(r *run, n *node) {
	if n.GroupLimit *= 2; n.GroupLimit >= maxGroupWebhooks {
		n.GroupLimit = 0
	}
	if len(r.Group) == 0 {
		return
	}
	loaded, note := set{}, r.Note
	for _, request := range r.Group {
		loaded[request.Stamp] = true
	}
	if note != "" {
		note += "; "
	}
	r.Note = fmt.Sprintf("%sfirst of a batch of %d requests", note, len(r.Group)+1)
	n.PendingRuns = p.withoutWork(n.PendingRuns, func(w *work) bool {
		if w.Continues == nil || !loaded[w.Continues.ID] {
			return false
		}
		ended := r.Run
		ended.ID, ended.Reason, ended.Inputs, ended.Attempts = w.Continues.ID, w.Reason, w.Inputs, w.Continues.Attempts+1
		ended.QueuedAt, ended.Cascade, ended.Requests = w.Continues.QueuedAt, w.Continues.Cascade, w.Requests
		if ended.StartedAt.Before(ended.QueuedAt) {
			ended.StartedAt = ended.QueuedAt
		}
		ended.Rows, ended.Produced, ended.NewTable, ended.Note = r.GroupRows, nil, false, fmt.Sprintf("%sin the batch of run %.8s", note, r.ID)
		p.record(&ended)
		return true
	})
}

// checkUngrouped refuses to cancel a webhook whose rows another run is writing.
func (p *Planner) checkUngrouped(id string) error {
	for _, r := range p.Runs {
		if slices.ContainsFunc(r.Group, func(request jobs.Version) bool { return request.Stamp == id }) {
			return diagnostic.Refused.Errorf("run %s is being loaded in the batch of run %s", id, r.ID).WithFix("cancel that run first")
		}
	}
	return nil
}
