package planner

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

// skipReason gives the reason to skip some work, if there is one.
func (p *Planner) skipReason(v *vertex, n *node, w *work) events.Skipped {
	because := func(format string, args ...any) events.Skipped {
		return events.Skipped{Reason: fmt.Sprintf(format, args...)}
	}
	// An accepted event is never skipped. If it cannot run, it fails, so that it is seen and can be retried.
	if w.Call != nil || w.batch() != nil {
		return events.Skipped{}
	}
	if n.BlockedBy != nil {
		return events.Skipped{Reason: fmt.Sprintf("blocked by run %s, which failed: retry or skip it", n.BlockedBy.ID), FailedUpstream: v.Path}
	}
	if v.hasPeriods() && w.Partition == "" && v.Partitioned.Start != "" {
		return because("its partitions start at %s", v.Partitioned.Start)
	}
	if v.JoinsAll && w.Reason == "" && w.Continues == nil {
		if missing, failedScript := p.missingInput(v, w); missing != "" {
			return events.Skipped{Reason: "trigger all: " + missing, FailedUpstream: failedScript, Incomplete: w.Trigger != nil}
		}
	}
	if w.Version != nil {
		return events.Skipped{}
	}
	if w.Reason == "" && w.Trigger == nil {
		if skip := p.skipReasonIfUnchanged(v, n, w); skip.Reason != "" {
			return skip
		}
	}
	if w.FullRefresh && !w.Force && n.HasLoaded && v.Managed && !v.Replaces && v.followsOneKey() && p.missingTable(v, w) == "" {
		return because("no batch landed for the full refresh, and the last one alone would lose the earlier ones; --force accepts that")
	}
	return events.Skipped{}
}

// skipReasonIfUnchanged is skipReason for a node that a request named, and none of whose inputs has changed.
func (p *Planner) skipReasonIfUnchanged(v *vertex, n *node, pending *work) events.Skipped {
	req := p.Requests[pending.Owner]
	for _, parent := range v.parents {
		if failedScript := req.FailedUpstream[parent.Path]; failedScript != "" {
			return events.Skipped{Reason: fmt.Sprintf("upstream %s failed", failedScript), FailedUpstream: failedScript}
		}
	}
	for _, input := range v.Triggers {
		if req.Absent[input] {
			return events.Skipped{Reason: fmt.Sprintf("%s does not exist yet", input.WithPartition(pending.Partition))}
		}
	}
	switch {
	case p.runReason(v, n, pending) == "":
		return events.Skipped{Reason: "no input changed"}
	case v.Partitioned != nil && pending.Partition == "":
		return events.Skipped{Reason: "no input changed, and no partition was given"}
	}
	return events.Skipped{}
}

// followsOneKey reports whether an object with a fixed key triggers the node, so that each version overwrites the last.
func (v *vertex) followsOneKey() bool {
	return slices.ContainsFunc(v.Triggers, func(t assets.Asset) bool { return t.Kind == assets.Object && !t.IsPattern() })
}

// runReason is the reason to run, or empty if there is none.
func (p *Planner) runReason(v *vertex, n *node, w *work) string {
	switch {
	case w.FullRefresh:
		return "full refresh"
	case w.Reason != "":
		return w.Reason
	case w.batch() != nil:
		return fmt.Sprintf("%s trigger: %s", w.batch().Kind, w.batch().Range)
	case w.Version != nil:
		return fmt.Sprintf("%s landed", w.Version.Asset)
	case w.Trigger != nil:
		return fmt.Sprintf("%s changed", w.Trigger.Asset)
	case w.Force:
		return "forced"
	case w.HasArgs:
		return "it was given arguments"
	case n.RanHash == "":
		return "it has not succeeded before"
	case n.RanHash != v.Hash:
		return "its script changed"
	case n.PendingChanges[w.OrderingKey] != nil:
		return "an input changed after its last success"
	case w.Stale != "":
		return w.Stale
	}
	return p.missingTable(v, w)
}

func (p *Planner) missingTable(v *vertex, w *work) string {
	for _, output := range v.Writes {
		if req := p.Requests[w.Owner]; req != nil && output.Kind == assets.Lake && req.Absent[output] {
			return fmt.Sprintf("%s is missing", output)
		}
	}
	return ""
}
