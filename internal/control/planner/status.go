package planner

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// noteChange records a change only under the names in the plan, which bounds the map.
func (p *Planner) noteChange(r *run, asset assets.Asset) {
	change := status.Change{At: p.now, Run: r.ID}
	if p.graph.exact[asset] != nil || p.graph.writers[asset] != nil {
		p.Changes[asset] = change
	}
	if v := p.graph.vertices[r.Script]; v != nil {
		for _, written := range v.Writes {
			if written.Matches(asset) {
				p.Changes[written] = change
			}
		}
	}
}

// Statuses describes those of the scripts that are deployed.
func (p *Planner) Statuses(scripts []string, now time.Time) map[string]status.Node {
	statuses, resyncs := map[string]status.Node{}, p.ResyncReasons()
	for _, script := range scripts {
		v, n := p.graph.vertices[script], p.Nodes[script]
		if v == nil {
			continue
		}
		s := status.Node{Changes: map[assets.Asset]status.Change{}, Blocked: resyncs[script]}
		for _, asset := range v.Writes {
			if change, changed := p.Changes[asset]; changed {
				s.Changes[asset] = change
			}
		}
		if n == nil {
			n = &node{}
		} else {
			p.describeWork(&s, v, now)
		}
		s.Succeeded, s.RanHash, s.Scanned = n.Succeeded, n.RanHash, maps.Clone(n.Scanned)
		s.LastEnded, s.Changing, s.Fix = n.LastEnded, p.changingInputs(v), p.fixFor(v, n)
		s.Behind, s.TableLosses, s.Failed = p.behind(v), p.tableLosses(v), len(v.failures(n)) > 0
		s.Incomplete, s.Loss = p.firstLoss(v)
		describeAge(&s, v, n, now)
		s.Blocked = append(s.Blocked, p.lossesOf(v)...)
		statuses[script] = s
	}
	return statuses
}

// changingInputs lists what a script's parents are writing, since they may have committed and not yet reported.
func (p *Planner) changingInputs(v *vertex) (inputs []assets.Asset) {
	for _, parent := range v.parents {
		if n := p.Nodes[parent.Path]; n != nil && len(n.Active) > 0 {
			inputs = append(inputs, parent.Writes...)
		}
	}
	return inputs
}

// fixFor is the command for the first fault of a script that `pipeline run` would not mend, if it has one.
func (p *Planner) fixFor(v *vertex, n *node) diagnostic.Action {
	for _, file := range p.Plan.TriggerFiles {
		if resync := p.resyncOf(&file); file.Script == v.Path && resync != nil && !resync.Requested {
			return diagnostic.Resync.On(file.Name)
		}
	}
	if _, fix := p.describeRefresh(v, n); fix.Kind != "" {
		return fix
	}
	if _, fix := describeFailedRefresh(v, n); fix.Kind != "" {
		return fix
	}
	if n.blocker() != nil && v.isMirrored(n) {
		_, fix := describeBlockedMirror(n)
		return fix
	}
	if n.BlockedBy != nil {
		return diagnostic.Retry.On(fmt.Sprintf("%.8s", n.BlockedBy.ID))
	}
	if table, loss := p.firstLoss(v); loss != "" {
		return diagnostic.AcceptLoss.On(table.String())
	}
	// A run by hand would lack the event.
	if failed, has := n.Failed[""]; has && v.NeedsEvent {
		return diagnostic.Retry.On(fmt.Sprintf("%.8s", failed.Run))
	}
	return diagnostic.Action{}
}

func addOnce(list *[]string, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

func (p *Planner) describeWork(s *status.Node, v *vertex, now time.Time) {
	n := p.Nodes[v.Path]
	for _, r := range p.runsOf(n) {
		if s.Running = append(s.Running, r.ID); r.Status == jobs.StatusRetrying {
			addOnce(&s.Waiting, "a retry: %s", r.Note)
		}
	}
	admit := p.admissionFor(v, now)
	for w := range n.due() {
		if wait, waits := admit.waitOf(w); !waits && w.isScan() {
			addOnce(&s.Waiting, "the changes to %s to be read", w.Trigger.Asset)
		} else if !waits {
			addOnce(&s.Stale, "work is due, and nothing is running the pipeline")
		} else if wait.kind != forItself {
			addOnce(&s.Waiting, "%s", wait)
		}
	}
	if reason, _ := p.describeRefresh(v, n); reason != "" {
		addOnce(&s.Stale, "%s", reason)
	}
	// Only the latest few say something new.
	for _, w := range n.AwaitingInputs[max(0, len(n.AwaitingInputs)-3):] {
		if missing, failedScript := p.missingInput(v, w); failedScript != "" {
			addOnce(&s.Blocked, "trigger all: %s", missing)
		} else {
			addOnce(&s.Waiting, "all its inputs: %s", missing)
		}
	}
	switch failed, hasFailed := n.Failed[""]; {
	case n.BlockedBy != nil && len(n.BlockedBy.Pages()) > 0:
		reason, _ := describeFailedRefresh(v, n)
		addOnce(&s.Blocked, "%s", reason)
	case n.blocker() != nil && v.isMirrored(n):
		reason, _ := describeBlockedMirror(n)
		addOnce(&s.Blocked, "%s", reason)
	case n.BlockedBy != nil:
		addOnce(&s.Blocked, "%s; retry or skip that run", n.describeBlock())
	case p.cycleOf(v) != "":
		addOnce(&s.Blocked, "%s", p.cycleOf(v))
	case n.Suspended && len(n.waiting()) > 0:
		addOnce(&s.Stale, "%s, and no command has run this node since", p.runReason(v, n, n.waiting()[0]))
	case len(n.Active) > 0:
	case hasFailed:
		addOnce(&s.Stale, "its last run, %.8s, failed", failed.Run)
	case n.PendingChanges[""] != nil && len(n.AwaitingInputs) == 0 && !n.isBusy():
		addOnce(&s.Stale, "%s changed after its last success", n.PendingChanges[""].Trigger.Asset)
	}
	awaiting := set{}
	for _, w := range n.AwaitingInputs {
		awaiting[w.OrderingKey] = true
	}
	for _, orderingKey := range sortedKeys(n.PendingChanges) {
		if orderingKey != "" && n.Active[orderingKey] == "" && !awaiting[orderingKey] {
			s.StalePartitions = append(s.StalePartitions, orderingKey)
		}
	}
	// With no run under way, nothing is about to mend the partitions that changed rows have made due.
	for _, w := range n.PendingRuns {
		if len(v.Scans) > 0 && len(n.Active)+len(s.Waiting) == 0 && w.Trigger != nil && w.Partition != "" && !w.isScan() {
			s.StalePartitions = append(s.StalePartitions, w.Partition)
		}
	}
	s.StalePartitions = slices.Compact(slices.Sorted(slices.Values(s.StalePartitions)))
}

// describeBlock counts the batch that failed, which waits too.
func (n *node) describeBlock() string {
	if len(n.Inbox) == 1 {
		return fmt.Sprintf("run %.8s blocks 1 waiting batch", n.blocker().ID)
	}
	return fmt.Sprintf("run %.8s blocks %d waiting batches", n.blocker().ID, len(n.Inbox))
}

func describeAge(s *status.Node, v *vertex, n *node, now time.Time) {
	switch age := now.Sub(n.Succeeded); {
	case v.Freshness == 0:
	case n.RanHash == "":
		addOnce(&s.Stale, "it has never succeeded, and its freshness is %s", v.Freshness)
	case age > v.Freshness:
		addOnce(&s.Stale, "its last success was %s ago, and its freshness is %s", age.Round(time.Second), v.Freshness)
	}
}
