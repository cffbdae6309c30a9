package planner

import (
	"encoding/json"
	"iter"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// node is what is remembered about one script.
type node struct {
	Cursor json.RawMessage `json:"cursor,omitempty"`
	// RanHash is the script's hash at its last success, which ended at Succeeded.
	RanHash   string    `json:"ran_hash,omitempty"`
	Succeeded time.Time `json:"succeeded,omitzero"`
	// GivenSince holds, for each key or glob, the time of the earliest version that the inbox got. A replace keeps it empty, since it gets only some.
	GivenSince map[assets.Asset]time.Time `json:"given_since,omitzero"`
	// Writer is the log position of its first landing. It marks the script's objects, whatever it is renamed to.
	Writer uint64 `json:"writer,omitempty"`
	// HasLoaded is set once an inbox item has been loaded.
	HasLoaded bool `json:"has_loaded,omitempty"`
	// Expiries counts the runs that an expired freshness has started since the last success. The latest fell due at Expired.
	Expiries int       `json:"expiries,omitempty"`
	Expired  time.Time `json:"expired,omitzero"`
	// LastRun is the latest run to end, and LastEnded the log position at which it did.
	LastRun   string `json:"last,omitempty"`
	LastEnded uint64 `json:"settled,omitempty"`

	// Active holds the id of the unfinished run of each ordering key.
	Active map[string]string `json:"active,omitempty"`
	// PendingChanges holds, by ordering key, the changes to input tables that no successful run has read yet.
	PendingChanges map[string]*jobs.Inputs `json:"owed,omitempty"`
	// Failed holds the ordering keys whose latest run failed.
	Failed       map[string]failure `json:"failed,omitempty"`
	Materialized coverage           `json:"made,omitzero"`

	// Scanned holds how far the changes to each table have been matched with the script's partitions.
	Scanned map[assets.Asset]events.TableProgress `json:"scanned,omitempty"`

	// Inbox holds landed versions and batches, which are never coalesced. The first stays until it has been loaded.
	Inbox []*work `json:"inbox,omitempty"`
	// PendingRuns is all other work that has not started: changed tables, schedule ticks, requests and webhooks.
	PendingRuns []*work `json:"marks,omitempty"`
	// AwaitingInputs holds the work of a `trigger all` node that waits for its other inputs.
	AwaitingInputs []*work `json:"joining,omitempty"`
	// GroupLimit, if set, is how many webhooks an attempt may load, since a larger group has failed.
	// UngroupedIn is the deployment in which the script's query must have one at a time.
	GroupLimit  int    `json:"group_limit,omitempty"`
	UngroupedIn string `json:"ungrouped_in,omitempty"`
	// BlockedBy is the run that failed on the first inbox item. No other item is loaded until it is retried or skipped.
	BlockedBy *jobs.Run `json:"held,omitempty"`
	// Suspended keeps the work from starting until a request or a change reaches the node. An interrupted or bounded request sets it.
	Suspended bool `json:"parked,omitempty"`
	// Computed holds the latest objects that the script has landed under names which it computes.
	Computed []assets.Asset `json:"computed,omitempty"`
	// Refresh is set while a full refresh of the node is unfinished.
	Refresh *refresh `json:"refreshing,omitempty"`
	// Superseded holds, by glob, when the pages of its last full refresh began. They take the place of what runs wrote there earlier.
	Superseded map[assets.Asset]time.Time `json:"superseded,omitempty"`
}

// work is an inbox item or a pending run.
type work struct {
	ID uint64 `json:"id"`
	// Since is the log position at which the work fell due, and Root that of the event which began its cascade.
	Since uint64 `json:"since"`
	Root  uint64 `json:"root"`
	// OrderingKey is the partition of a partitioned script, and empty for most other work. Work with
	// the same key runs one at a time, and only such work is coalesced.
	OrderingKey string   `json:"lane,omitempty"`
	Backfill    backfill `json:"pace,omitzero"`
	// BeforeInbox has a full refresh run ahead of the inbox.
	BeforeInbox bool `json:"before_inbox,omitempty"`
	// NotBefore is the end of the debounce. Further changes extend it, but not past Deadline.
	NotBefore time.Time `json:"not_before,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	// Requests are the commands that wait for the work. The list is shared, so it is replaced and never changed.
	Requests []string `json:"requests,omitempty"`
	// Owner is the request that asked for this node by name.
	Owner string `json:"owner,omitempty"`
	// Reason, if set, is why the node runs even if no input changed.
	Reason string `json:"must,omitempty"`
	// Stale is why the owner found the partition out of date.
	Stale string `json:"stale,omitempty"`
	// HasArgs is set when the owner passed arguments of its own.
	HasArgs bool `json:"given,omitempty"`
	// Independent work is a webhook, a child run or a handler. It is never coalesced, and waits for no ancestor.
	Independent bool `json:"detached,omitempty"`
	// HasFailed is set on an item that has blocked the inbox.
	HasFailed bool `json:"has_failed,omitempty"`
	// Retry is set beside it for a mirror.
	Retry mirrorRetry `json:"mirror_retry,omitzero"`
	// Ungrouped is set on a batch that failed in a group of several, so that it gets a run of its own.
	Ungrouped bool `json:"alone,omitempty"`
	// Fallback holds the items that are loaded in the place of a full refresh, if that is refused.
	Fallback []*work `json:"fallback,omitempty"`
	// Grouped is set on an item whose outside objects could each be loaded alone.
	Grouped bool `json:"grouped,omitempty"`
	// Corrects is set on an outside object that takes the place of an earlier one of its key, if that has failed.
	Corrects bool `json:"corrects,omitempty"`
	// Changed is the log position of the latest change that a scan stands for.
	Changed uint64 `json:"changed,omitempty"`
	jobs.Inputs
	// Continues is the run whose id and record this work takes over, as for a manual retry.
	Continues *jobs.Run `json:"revives,omitempty"`
}

// isOnlyChange reports whether changed inputs are the only reason for a pending run.
func (w *work) isOnlyChange() bool { return w.Owner == "" && w.Reason == "" }

// changeOnly copies a pending run without the arguments and options that a request gave it.
func (w *work) changeOnly() work {
	return work{
		ID: w.ID, Since: w.Since, Root: w.Root, OrderingKey: w.OrderingKey, Backfill: w.Backfill, Requests: w.Requests,
		Inputs: jobs.Inputs{Trigger: w.Trigger, Partition: w.Partition, Partitions: w.Partitions},
	}
}

// promote turns a backfill's work into live work, due from the given position.
func (w *work) promote(since uint64) {
	if w.Backfill.isSet() {
		w.Backfill, w.Since = backfill{}, since
	}
}

// extendDebounce starts the debounce again after a later change.
func (w *work) extendDebounce(change *work) {
	if w.NotBefore = change.NotBefore; !w.NotBefore.IsZero() {
		w.Deadline = earliest(w.Deadline, change.Deadline)
		w.NotBefore = earliest(w.NotBefore, w.Deadline)
	}
}

func (s *state) newWork(w work) *work {
	s.WorkCount++
	w.ID = s.WorkCount
	return &w
}

func (s *state) addPending(n *node, w work) *work {
	n.PendingRuns = append(n.PendingRuns, s.newWork(w))
	return n.PendingRuns[len(n.PendingRuns)-1]
}

func (p *Planner) dropPending(n *node, pending *work) {
	p.setRequests(&pending.Requests, nil)
	i := slices.Index(n.PendingRuns, pending)
	n.PendingRuns = slices.Delete(n.PendingRuns, i, i+1)
}

// findPending returns the first pending run of an ordering key that fits, and into which other work may be coalesced.
func (n *node) findPending(orderingKey string, fits func(*work) bool) *work {
	for _, w := range n.PendingRuns {
		if w.OrderingKey == orderingKey && !w.Independent && fits(w) {
			return w
		}
	}
	return nil
}

// find returns the due work with the given id, or nil.
func (n *node) find(id uint64) *work {
	if n != nil {
		for w := range n.due() {
			if w.ID == id {
				return w
			}
		}
	}
	return nil
}

// keepChange remembers the change behind a pending run that is starting or being dropped, until a run succeeds.
func (n *node) keepChange(pending *work) {
	if pending.Trigger == nil || pending.Trigger.Asset.Kind == assets.Object || pending.isScan() {
		return
	}
	if ensureMap(&n.PendingChanges); n.PendingChanges[pending.OrderingKey] == nil {
		n.PendingChanges[pending.OrderingKey] = &jobs.Inputs{}
	}
	n.PendingChanges[pending.OrderingKey].Trigger = pending.Trigger
	addPartitions(n.PendingChanges[pending.OrderingKey], pending.Partitions)
}

// requeueChange adds w as a pending run for its ordering key's remembered change, unless other work will read that.
func (s *state) requeueChange(n *node, w work) {
	if change := n.PendingChanges[w.OrderingKey]; change != nil && !slices.ContainsFunc(n.waiting(), func(other *work) bool { return other.OrderingKey == w.OrderingKey }) {
		w.Inputs = *change
		s.addPending(n, w)
	}
}

func (n *node) waiting() []*work { return slices.Concat(n.Inbox, n.PendingRuns) }

// nextItem is the first inbox item, or nil if a failed run blocks it.
func (n *node) nextItem() *work {
	if n.BlockedBy != nil || len(n.Inbox) == 0 {
		return nil
	}
	return n.Inbox[0]
}

func (w *work) precedesInbox() bool { return w.BeforeInbox && w.FullRefresh }

// due is the work that is neither blocked nor suspended: the next inbox item, then the pending runs.
func (n *node) due() iter.Seq[*work] {
	return func(yield func(*work) bool) {
		rebuildsFirst := slices.ContainsFunc(n.PendingRuns, (*work).precedesInbox)
		if item := n.nextItem(); item != nil && !n.Suspended && !rebuildsFirst && !yield(item) {
			return
		}
		for _, pending := range n.PendingRuns {
			if (!n.Suspended || pending.Independent) && !yield(pending) {
				return
			}
		}
	}
}

// inOrder is the due work, with that of backfills last.
func (n *node) inOrder() iter.Seq[*work] {
	return func(yield func(*work) bool) {
		for _, backfills := range []bool{false, true} {
			for w := range n.due() {
				if w.Backfill.isSet() == backfills && !yield(w) {
					return
				}
			}
		}
	}
}

func (n *node) isBusy() bool {
	if n == nil {
		return false
	}
	for range n.due() {
		return true
	}
	return len(n.Active) > 0
}

// pendingServedBy is the pending run that an item's run makes needless, since that run also reads every changed table.
func (n *node) pendingServedBy(item *work) *work {
	pending := n.findPending(item.OrderingKey, func(*work) bool { return true })
	if pending == nil || pending.Continues != nil || pending.Schedule != "" || pending.FullRefresh {
		return nil
	}
	return pending
}

// runsOf lists a node's unfinished runs, sorted by ordering key.
func (s *state) runsOf(n *node) (runs []*run) {
	if n != nil {
		for _, orderingKey := range sortedKeys(n.Active) {
			runs = append(runs, s.Runs[n.Active[orderingKey]])
		}
	}
	return runs
}
