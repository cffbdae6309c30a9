package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs"
)

// firstExpiryPause is the wait before a node that stays stale is tried again. It doubles, up to the freshness itself.
const firstExpiryPause = time.Minute

// longAgo is due at any time, and is not the zero time, which means never.
var longAgo = time.Unix(1, 0)

// expiry is when a node should run for freshness, or zero while it should not.
func (p *Planner) expiry(v *vertex, mode status.Mode) time.Time {
	n := p.Nodes[v.Path]
	if n == nil {
		n = &node{}
	}
	neverRan := func(producer *vertex) bool {
		return p.Nodes[producer.Path] == nil || p.Nodes[producer.Path].RanHash == ""
	}
	switch {
	case !mode.AllowsSchedules(v.Path) || n.BlockedBy != nil || p.hasLiveWork(v):
		return time.Time{}
	case n.Expiries > 0:
		return n.Expired.Add(min(v.Freshness, firstExpiryPause<<min(n.Expiries-1, 20)))
	case n.RanHash != "":
		return n.Succeeded.Add(v.Freshness)
	case slices.ContainsFunc(v.producers, neverRan):
		return time.Time{}
	}
	return longAgo
}

func (p *Planner) hasLiveWork(v *vertex) bool {
	return p.Nodes[v.Path] != nil && p.hasWork(v, func(_ uint64, b backfill, _ jobs.Partition) bool { return !b.isSet() })
}

func (p *Planner) freshnessExpired(e *events.FreshnessExpired) error {
	v := p.graph.vertices[e.Script]
	if v == nil {
		return notDeployed(e.Script)
	}
	n := p.node(v.Path)
	n.Expiries, n.Expired = n.Expiries+1, p.now
	p.requireRun(v, fmt.Sprintf("stale: no success within %s", v.Freshness), p.Plan.DefaultArgs(v.Path), p.now)
	return nil
}
