package planner

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// stateFormat is the version of a checkpoint.
const stateFormat = 2

// state is what a checkpoint holds.
type state struct {
	Format int      `json:"format"`
	LogID  [16]byte `json:"log_id"`
	// Position rises by one with each event.
	Position uint64 `json:"position"`
	RunCount uint64 `json:"run_count"`
	// WorkCount numbers the pieces of work, so that a decision can name one.
	WorkCount uint64      `json:"work_count"`
	Plan      events.Plan `json:"plan"`
	// LearnedEdges holds, for a producer, the subscribers that it has triggered through writes that inference missed.
	LearnedEdges map[string][]string `json:"learned,omitempty"`

	Nodes    map[string]*node    `json:"nodes,omitempty"`
	Runs     map[string]*run     `json:"runs,omitempty"`
	Requests map[string]*request `json:"requests,omitempty"`
	// Closed are the ids of the latest requests to end, so that a repeat of one is ignored.
	Closed []string `json:"closed,omitempty"`
	// Ticks holds the time of each schedule's last tick.
	Ticks map[string]time.Time `json:"ticks,omitempty"`
	// Snapshots and Landings hold each asset's latest write. To stay small, they cover only assets that trigger a script.
	Snapshots map[assets.Asset]int64          `json:"snapshots,omitempty"`
	Landings  map[assets.Asset]events.Landing `json:"landings,omitempty"`
	// Changes holds the latest change to each asset that a script writes or is triggered by.
	Changes map[assets.Asset]status.Change `json:"changes,omitempty"`
	// Existing holds when each input of a `trigger all` node was last known to exist.
	Existing map[assets.Asset]time.Time `json:"present,omitempty"`
	// LimitWindows holds, for each concurrency key, the times until which ended runs still count.
	LimitWindows map[string][]time.Time `json:"cooling,omitempty"`
	// Streaks is kept for the schedules that have handlers.
	Streaks map[string]streak `json:"streaks,omitempty"`
	// ManualWrites holds the start of each write made outside a script that has not finished.
	ManualWrites map[string]time.Time `json:"writing,omitempty"`
	// Sources holds each source's progress. It outlasts the trigger file, so that one which is added again resumes where it was.
	Sources      map[string]triggers.Progress `json:"sources,omitempty"`
	SourceStates map[string]sourceState       `json:"source_facts,omitempty"`
	// Paused holds the names of the paused trigger files.
	Paused      map[string]bool  `json:"paused,omitempty"`
	Maintenance maintenanceState `json:"upkeep,omitzero"`
	Health      health           `json:"health,omitzero"`
	Lakes       map[string]Lake  `json:"lakes,omitempty"`
	// Observed holds, for each lake, the snapshot up to which other programs' writes have been logged.
	Observed map[string]int64 `json:"observed,omitempty"`
	// Arrivals, by script, and Spans show whether a script starts itself through objects that it writes unseen.
	Arrivals map[string]*arrivals `json:"arrivals,omitempty"`
	Spans    []span               `json:"spans,omitempty"`
	// Inventory names the segments of the leader's inventory of objects, as of the last checkpoint. No event sets it.
	Inventory []string `json:"inventory,omitempty"`
	// Losses says, for each blocked table, why its lost commits cannot be redone.
	Losses map[assets.Asset]string `json:"losses,omitempty"`
	// Behind holds, for each table that lacks rows which its stream will not send again, the intervention that took them.
	Behind map[assets.Asset]events.Intervention `json:"behind_stream,omitempty"`
	// Kept holds the tables whose inputs wait for a loader.
	Kept  map[assets.Asset]*keptTable `json:"kept,omitempty"`
	Names names                       `json:"names"`
	// Journal names the journal's newest segment. It is set only in a checkpoint, and in a planner restored from one.
	Journal string `json:"journal,omitempty"`
	// PreviousDeployments are the deployments that a rollback can return to, oldest first.
	PreviousDeployments []string `json:"earlier,omitempty"`
}

// ending is how an attempt ended.
type ending string

const (
	endedSucceeded ending = "succeeded"
	endedFailed    ending = "failed"
	endedLost      ending = "lost"
	// endedSplit is a failure on several batches at once. The next attempt gets fewer, to find the bad one.
	endedSplit     ending = "split"
	endedCancelled ending = "cancelled"
)

// run is an unfinished run.
type run struct {
	jobs.Run
	Root        uint64   `json:"root"`
	OrderingKey string   `json:"lane,omitempty"`
	Backfill    backfill `json:"pace,omitzero"`
	// DeployedAs is the script's path in the run's own deployment, if it has been renamed since.
	DeployedAs string `json:"deployed_as,omitempty"`
	// Missed is the table for which the run's webhook is kept, since this run cannot load it.
	Missed assets.Asset `json:"missed,omitzero"`
	// LimitKey is set while the run counts against a concurrency limit.
	LimitKey string `json:"limit_key,omitempty"`
	// Item is the inbox item that the run loads.
	Item uint64 `json:"item,omitempty"`
	// Group holds the waiting webhooks that the running attempt loads too, and GroupRows what it reported of each.
	Group     []jobs.Version `json:"group,omitempty"`
	GroupRows jobs.Rows      `json:"group_rows,omitzero"`
	// HideCursor makes a full refresh start without a cursor, until it has stored one of its own.
	HideCursor bool          `json:"afresh,omitempty"`
	Retry      *assets.Retry `json:"retry,omitempty"`
	// Failures counts against the retries. Losses counts the attempts in a row whose worker was lost.
	Failures int `json:"failures,omitempty"`
	Losses   int `json:"losses,omitempty"`
	// Unasked is set on a try that a blocked mirror makes by itself. It gets no retries, and its failure calls no handler.
	Unasked bool `json:"unasked,omitempty"`
	// Unreported is set after a lost attempt, which may have committed without reporting it.
	Unreported bool `json:"unreported,omitempty"`

	// RequeuedAt is when the latest attempt was queued, unless that is the first.
	RequeuedAt  time.Time `json:"offered,omitzero"`
	Claim       string    `json:"claim,omitempty"`
	Message     uint64    `json:"message,omitempty"`
	Checkpoints int       `json:"checkpoints,omitempty"`

	// Ended is set from the end of an attempt until the decision about it.
	Ended   ending    `json:"ended,omitempty"`
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Cancelling is set once a cancel was asked for. Interrupted says that the cancel was for a whole
	// command, as by Ctrl-C, so the node is suspended and its inbox is not blocked.
	Cancelling  bool `json:"cancelling,omitempty"`
	Interrupted bool `json:"interrupted,omitempty"`
	// startsOnly begins the paths of the scripts that its writes may start. It is set only by outsideWriter.
	startsOnly string
}

// request is an unfinished command.
type request struct {
	// Args has an entry for every requested node.
	Args    map[string]jobs.Args  `json:"args,omitempty"`
	Absent  map[assets.Asset]bool `json:"absent,omitempty"`
	Bounded bool                  `json:"bounded,omitempty"`
	// FailedUpstream maps each node that failed, or was skipped for a failure, to the node that failed.
	FailedUpstream map[string]string `json:"blame,omitempty"`
}

func (s *state) fillMaps() {
	ensureMap(&s.LearnedEdges)
	ensureMap(&s.Nodes)
	ensureMap(&s.Runs)
	ensureMap(&s.Requests)
	ensureMap(&s.Ticks)
	ensureMap(&s.Snapshots)
	ensureMap(&s.Landings)
	ensureMap(&s.Changes)
	ensureMap(&s.Existing)
	ensureMap(&s.LimitWindows)
	ensureMap(&s.Streaks)
	ensureMap(&s.ManualWrites)
	ensureMap(&s.Sources)
	ensureMap(&s.Paused)
	ensureMap(&s.Lakes)
	ensureMap(&s.Losses)
	ensureMap(&s.Behind)
	ensureMap(&s.Observed)
}

func ensureMap[K comparable, V any](m *map[K]V) {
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

func (r *run) attempt() jobs.Attempt { return jobs.Attempt{Run: r.ID, Number: r.Attempts} }

func (r *run) job() jobs.Job { return jobs.Job{Format: jobs.Format, Attempt: r.attempt(), Tag: r.Tag} }

// Checkpoint returns the state in the form that Restore reads. journal names the journal's newest segment.
func (p *Planner) Checkpoint(journal string) ([]byte, error) {
	saved := p.state
	saved.Journal = journal
	return json.Marshal(saved)
}

// Restore returns the planner that made the checkpoint.
func Restore(checkpoint []byte) (*Planner, error) {
	p := &Planner{}
	if err := jobs.Decode(checkpoint, stateFormat, &p.state); err != nil {
		return nil, fmt.Errorf("read checkpoint: %w", err)
	}
	// Format 2 only adds to format 1.
	p.Format = stateFormat
	p.reindex()
	return p, nil
}

// Rebase moves the state of a lost log to a new one.
func (p *Planner) Rebase(logID [16]byte, now time.Time) {
	p.LogID, p.Position = logID, max(p.Position, firstPosition(now))
}

// SeedRunIDs starts another series of run ids. They are logged, so a replay needs no seed.
func (p *Planner) SeedRunIDs(seed [16]byte) { p.LogID = seed }

// firstPosition starts a log's positions at the clock, so that they exceed those of any earlier log in the run history.
func firstPosition(now time.Time) uint64 { return uint64(max(0, now.UnixMicro())) }

// set holds only true values.
type set map[string]bool

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
