package planner

import (
	"encoding/json"
	"iter"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// node is what is remembered about one script.
type node struct {
	Cursor json.RawMessage `json:"cursor,omitempty"`
	// RanHash is the script's hash at its last success, which ended at Succeeded.
	RanHash   string    `json:"ran_hash,omitempty"`
	Succeeded time.Time `json:"succeeded,omitzero"`
	// HasLoaded is set once an inbox item has been loaded.
	HasLoaded bool `json:"has_loaded,omitempty"`
	// Expiries counts the runs for freshness since the last success. The latest fell due at Expired.
	Expiries int       `json:"expiries,omitempty"`
	Expired  time.Time `json:"expired,omitzero"`
	// Settled is the position at which the latest run, Last, ended.
	Last    string `json:"last,omitempty"`
	Settled uint64 `json:"settled,omitempty"`

	// Active holds the unfinished run of each lane.
	Active map[string]string `json:"active,omitempty"`
	// Owed holds, for a lane, the changes other than landings that no success has followed.
	Owed map[string]*jobs.Inputs `json:"owed,omitempty"`
	// Failed holds the lanes whose latest run failed.
	Failed map[string]failure `json:"failed,omitempty"`
	Made   coverage           `json:"made,omitzero"`

	// Inbox holds landed versions and batches, which never fold. The head stays until it is loaded.
	Inbox []*work `json:"inbox,omitempty"`
	// Marks are the other reasons to run.
	Marks []*work `json:"marks,omitempty"`
	// Joining holds the work of a `trigger all` node that waits for its other inputs.
	Joining []*work `json:"joining,omitempty"`
	// Held is the run that failed on the head of the inbox.
	Held *jobs.Run `json:"held,omitempty"`
	// Parked sets the inbox and the marks aside until a request or a change reaches the node.
	Parked bool `json:"parked,omitempty"`
}

// work is a reason for a node to run.
type work struct {
	ID uint64 `json:"id"`
	// Since is the position at which the work fell due, and Root that of its first cause.
	Since uint64 `json:"since"`
	Root  uint64 `json:"root"`
	// Lane is the partition of a partitioned script. A lane has one run at a time, and work folds only within it.
	Lane string `json:"lane,omitempty"`
	Pace pace   `json:"pace,omitzero"`
	// NotBefore is the end of the debounce, which further changes put off until Deadline.
	NotBefore time.Time `json:"not_before,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	// Requests wait for the work. The slice is shared, so it is replaced and never changed.
	Requests []string `json:"requests,omitempty"`
	// Owner is the request that asked for this node by name.
	Owner string `json:"owner,omitempty"`
	// Must is why the node runs whether or not an input changed.
	Must string `json:"must,omitempty"`
	// Stale is why the owner found the partition out of date.
	Stale string `json:"stale,omitempty"`
	// Given is set when the owner passed arguments of its own.
	Given bool `json:"given,omitempty"`
	// Detached work is a call with arguments of its own: it folds with nothing and waits for no ancestor.
	Detached bool `json:"detached,omitempty"`
	// HasFailed is set on an item that has held the inbox.
	HasFailed bool `json:"has_failed,omitempty"`
	// Alone is set on a batch that has failed together with others.
	Alone bool `json:"alone,omitempty"`
	jobs.Inputs
	// Revives is the ended run that this work continues.
	Revives *jobs.Run `json:"revives,omitempty"`
}

// onlyChange reports whether the mark stands for changed inputs and nothing else.
func (w *work) onlyChange() bool { return w.Owner == "" && w.Must == "" }

// bareChange is the mark without what a request wanted of it.
func (w *work) bareChange() work {
	return work{
		ID: w.ID, Since: w.Since, Root: w.Root, Lane: w.Lane, Pace: w.Pace, Requests: w.Requests,
		Inputs: jobs.Inputs{Trigger: w.Trigger, Partition: w.Partition, Partitions: w.Partitions},
	}
}

// hasten makes a backfill's work live, due from the given position.
func (w *work) hasten(since uint64) {
	if w.Pace.isBackfill() {
		w.Pace, w.Since = pace{}, since
	}
}

// postpone starts the debounce again with the window of a later change.
func (w *work) postpone(change *work) {
	if w.NotBefore = change.NotBefore; !w.NotBefore.IsZero() {
		w.Deadline = sooner(w.Deadline, change.Deadline)
		w.NotBefore = sooner(w.NotBefore, w.Deadline)
	}
}

func (s *state) number(w work) *work {
	s.WorkCount++
	w.ID = s.WorkCount
	return &w
}

func (s *state) addMark(n *node, w work) *work {
	n.Marks = append(n.Marks, s.number(w))
	return n.Marks[len(n.Marks)-1]
}

func (p *Planner) dropMark(n *node, mark *work) {
	p.assign(&mark.Requests, nil)
	i := slices.Index(n.Marks, mark)
	n.Marks = slices.Delete(n.Marks, i, i+1)
}

// findMark is the first mark of a lane that others may fold into, and that fits.
func (n *node) findMark(lane string, fits func(*work) bool) *work {
	for _, w := range n.Marks {
		if w.Lane == lane && !w.Detached && fits(w) {
			return w
		}
	}
	return nil
}

// find is the head of the inbox or the mark with the given id, or nil.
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

// owe notes that a mark's change is being served or dropped.
func (n *node) owe(mark *work) {
	if mark.Trigger == nil || mark.Trigger.Asset.Kind == assets.Object {
		return
	}
	if fill(&n.Owed); n.Owed[mark.Lane] == nil {
		n.Owed[mark.Lane] = &jobs.Inputs{}
	}
	n.Owed[mark.Lane].Trigger = mark.Trigger
	addSlices(n.Owed[mark.Lane], mark.Partitions)
}

// recall makes a lane's owed change due again as w, if nothing else will serve it.
func (s *state) recall(n *node, w work) {
	if owed := n.Owed[w.Lane]; owed != nil && !slices.ContainsFunc(n.waiting(), func(other *work) bool { return other.Lane == w.Lane }) {
		w.Inputs = *owed
		s.addMark(n, w)
	}
}

func (n *node) waiting() []*work { return slices.Concat(n.Inbox, n.Marks) }

// nextItem is the head of the inbox, unless a failure holds it.
func (n *node) nextItem() *work {
	if n.Held != nil || len(n.Inbox) == 0 {
		return nil
	}
	return n.Inbox[0]
}

// due is the work that has not been set aside: the next item, then the marks.
func (n *node) due() iter.Seq[*work] {
	return func(yield func(*work) bool) {
		if item := n.nextItem(); item != nil && !n.Parked && !yield(item) {
			return
		}
		for _, mark := range n.Marks {
			if (!n.Parked || mark.Detached) && !yield(mark) {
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
				if w.Pace.isBackfill() == backfills && !yield(w) {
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

// companion is the mark that an item's run serves too, since it also sees every changed table.
func (n *node) companion(item *work) *work {
	mark := n.findMark(item.Lane, func(*work) bool { return true })
	if mark == nil || mark.Revives != nil || mark.Schedule != "" || mark.FullRefresh {
		return nil
	}
	return mark
}

// runsOf lists a node's unfinished runs, by lane.
func (s *state) runsOf(n *node) (runs []*run) {
	if n != nil {
		for _, lane := range sortedKeys(n.Active) {
			runs = append(runs, s.Runs[n.Active[lane]])
		}
	}
	return runs
}
