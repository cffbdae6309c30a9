package planner

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// stateFormat is the version of a checkpoint.
const stateFormat = 1

// state is what a checkpoint holds.
type state struct {
	Format int      `json:"format"`
	LogID  [16]byte `json:"log_id"`
	// Position rises by one with each event.
	Position uint64    `json:"position"`
	RunCount uint64    `json:"run_count"`
	Plan     jobs.Plan `json:"plan"`
	// Learned holds, for a producer, the subscribers that it reached by writes that inference missed.
	Learned map[string][]string `json:"learned,omitempty"`

	Nodes    map[string]*node    `json:"nodes,omitempty"`
	Runs     map[string]*run     `json:"runs,omitempty"`
	Requests map[string]*request `json:"requests,omitempty"`
	// Closed are the latest requests to end, so that a repeat of one is ignored.
	Closed []string `json:"closed,omitempty"`
	// Ticks holds the time up to which each schedule has been served.
	Ticks map[string]time.Time `json:"ticks,omitempty"`
	// Snapshots and Landings cover only the assets that a trigger names, which bounds them.
	Snapshots map[assets.Asset]int64        `json:"snapshots,omitempty"`
	Landings  map[assets.Asset]jobs.Landing `json:"landings,omitempty"`
	// Writing holds the start of each change by hand that has not been reported.
	Writing map[string]time.Time `json:"writing,omitempty"`
}

// node is what is remembered about one script.
type node struct {
	Cursor json.RawMessage `json:"cursor,omitempty"`
	// RanHash is the script's hash at its last success.
	RanHash string `json:"ran_hash,omitempty"`
	// Owed is a change, other than a landing, that no success has followed.
	Owed *jobs.Trigger `json:"owed,omitempty"`
	// Settled is the position at which the latest run, Last, ended.
	Last    string `json:"last,omitempty"`
	Settled uint64 `json:"settled,omitempty"`
	// Active is the unfinished run. A script has one at a time.
	Active string `json:"active,omitempty"`
	// Inbox holds landed versions, which never fold. The head stays until it is loaded.
	Inbox []*work `json:"inbox,omitempty"`
	// Marks are the other reasons to run.
	Marks []*work `json:"marks,omitempty"`
	// Held is the run that failed on the head of the inbox.
	Held *jobs.Run `json:"held,omitempty"`
	// Parked sets the inbox and the marks aside until a request or a change reaches the node.
	Parked bool `json:"parked,omitempty"`
}

// work is a reason for a node to run.
type work struct {
	// Since is the position at which the work fell due, and Root that of its first cause.
	Since uint64 `json:"since"`
	Root  uint64 `json:"root"`
	// Requests wait for the work. The slice is shared, so it is replaced and never changed.
	Requests []string `json:"requests,omitempty"`
	// Owner is the request that asked for this node by name.
	Owner string `json:"owner,omitempty"`
	// Must is why the node runs whether or not an input changed.
	Must string `json:"must,omitempty"`
	// Given is set when the owner passed arguments of its own.
	Given bool `json:"given,omitempty"`
	jobs.Inputs
	// Revives is the ended run that this work continues.
	Revives *jobs.Run `json:"revives,omitempty"`
}

// ending is how an attempt ended.
type ending string

const (
	endedWell      ending = "succeeded"
	endedBadly     ending = "failed"
	endedLost      ending = "lost"
	endedCancelled ending = "cancelled"
)

// run is an unfinished run.
type run struct {
	jobs.Run
	Root  uint64        `json:"root"`
	Hash  string        `json:"hash"`
	Retry *assets.Retry `json:"retry,omitempty"`
	// Failures spend the retry budget. Losses count lost attempts in a row.
	Failures int `json:"failures,omitempty"`
	Losses   int `json:"losses,omitempty"`
	// Unreported is set while a lost attempt may have written what nobody has reported.
	Unreported bool `json:"unreported,omitempty"`

	Claim       string `json:"claim,omitempty"`
	Message     uint64 `json:"message,omitempty"`
	Checkpoints int    `json:"checkpoints,omitempty"`

	// Ended is set from the end of an attempt until the decision about it.
	Ended   ending    `json:"ended,omitempty"`
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Cancelling is set once a cancel was asked for. Interrupted says that it was
	// aimed at a whole command, so the run's inputs are set aside and not held.
	Cancelling  bool `json:"cancelling,omitempty"`
	Interrupted bool `json:"interrupted,omitempty"`
}

// request is an unfinished command.
type request struct {
	// Args has an entry for every requested node.
	Args    map[string]jobs.Args  `json:"args,omitempty"`
	Absent  map[assets.Asset]bool `json:"absent,omitempty"`
	Bounded bool                  `json:"bounded,omitempty"`
	// Blame maps each node that failed, or was skipped for a failure, to the node that failed.
	Blame map[string]string `json:"blame,omitempty"`
}

func (s *state) fillMaps() {
	fill(&s.Learned)
	fill(&s.Nodes)
	fill(&s.Runs)
	fill(&s.Requests)
	fill(&s.Ticks)
	fill(&s.Snapshots)
	fill(&s.Landings)
	fill(&s.Writing)
}

func fill[K comparable, V any](m *map[K]V) {
	if *m == nil {
		*m = map[K]V{}
	}
}

func (s *state) node(script string) *node {
	if s.Nodes[script] == nil {
		s.Nodes[script] = &node{}
	}
	return s.Nodes[script]
}

// owe notes that a mark's change is being served or dropped.
func (n *node) owe(mark *work) {
	if mark.Trigger != nil && mark.Trigger.Asset.Kind != assets.Object {
		n.Owed = mark.Trigger
	}
}

// recall makes an owed change due again, if nothing else will serve it.
func (n *node) recall(since, root uint64) {
	if n.Owed != nil && len(n.Inbox)+len(n.Marks) == 0 {
		n.Marks = []*work{{Since: since, Root: root, Inputs: jobs.Inputs{Trigger: n.Owed}}}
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

// earliestRoot is the oldest cause among the work that a node's descendants must wait for.
func (s *state) earliestRoot(script string) (root uint64, busy bool) {
	n := s.Nodes[script]
	if n == nil {
		return 0, false
	}
	root = math.MaxUint64
	if n.Active != "" {
		root = s.Runs[n.Active].Root
	}
	if !n.Parked {
		if item := n.nextItem(); item != nil {
			root = min(root, item.Root)
		}
		for _, mark := range n.Marks {
			root = min(root, mark.Root)
		}
	}
	return root, root != math.MaxUint64
}

func (r *run) attempt() jobs.Attempt { return jobs.Attempt{Run: r.ID, Number: r.Attempts} }

func (r *run) job() jobs.Job { return jobs.Job{Format: jobs.Format, Attempt: r.attempt(), Tag: r.Tag} }

// Checkpoint returns the state in the form that Restore reads.
func (p *Planner) Checkpoint() ([]byte, error) { return json.Marshal(p.state) }

// Restore returns the planner that made the checkpoint.
func Restore(checkpoint []byte) (*Planner, error) {
	p := &Planner{}
	if err := json.Unmarshal(checkpoint, &p.state); err != nil {
		return nil, fmt.Errorf("read checkpoint: %w", err)
	}
	if p.Format != stateFormat {
		return nil, fmt.Errorf("the checkpoint has format %d, and this version reads format %d: upgrade Millrace", p.Format, stateFormat)
	}
	p.reindex()
	return p, nil
}

// Rebase carries the state of a lost log over to a new one.
func (p *Planner) Rebase(logID [16]byte, now time.Time) {
	p.LogID, p.Position = logID, max(p.Position, firstPosition(now))
}

// firstPosition starts a log's count at the clock, ahead of all that an earlier log has left in history.
func firstPosition(now time.Time) uint64 { return uint64(max(0, now.UnixMicro())) }

type set map[string]struct{}

func (s set) add(member string) { s[member] = struct{}{} }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
