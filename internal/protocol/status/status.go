// Package status holds what the planner reports and refuses, as it crosses the wire.
package status

import (
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// Load is the unfinished runs of one tag. A run that waits for its retry needs no worker, and is counted apart.
type Load struct {
	Queued   int `json:"queued"`
	Running  int `json:"running"`
	Retrying int `json:"retrying"`
	// OldestQueued is when the attempt that has waited longest was queued.
	OldestQueued time.Time `json:"oldest_queued,omitzero"`
}

// Node is a node's status, with the reasons in words.
type Node struct {
	// RanHash is the script's hash at its last success.
	RanHash   string                  `json:"ran_hash,omitempty"`
	Succeeded time.Time               `json:"succeeded,omitzero"`
	Changes   map[assets.Asset]Change `json:"changes,omitempty"`
	// Running lists the ids of the unfinished runs.
	Running []string `json:"running,omitempty"`
	Waiting []string `json:"waiting,omitempty"`
	Stale   []string `json:"stale,omitempty"`
	Blocked []string `json:"blocked,omitempty"`
	// Unreadable says, for each key or glob that triggers it and cannot be listed or read, why not.
	Unreadable []string `json:"unreadable,omitempty"`
	// Failed is set while the last run of the script, or of one of its partitions, is one that failed.
	Failed bool `json:"failed,omitempty"`
	// Fix is the command that mends the node, where `pipeline run` would not.
	Fix diagnostic.Action `json:"fix,omitzero"`
	// Incomplete is a blocked table that it writes or reads, and Loss says why that is blocked.
	Incomplete assets.Asset `json:"incomplete,omitzero"`
	Loss       string       `json:"loss,omitempty"`
	// Behind is set while its table lacks rows that its stream will not send again.
	Behind *events.Intervention `json:"behind_stream,omitempty"`
	// TableLosses takes the place of those three for the tables that a script with {table} writes.
	TableLosses map[assets.Asset]TableLoss `json:"table_losses,omitempty"`
	// LastEnded is the log position at which its latest run ended.
	LastEnded uint64 `json:"last_ended,omitempty"`
	// Changing lists the inputs whose producers are running.
	Changing []assets.Asset `json:"changing,omitempty"`
	// StalePartitions lists the partitions whose inputs changed after their last success.
	StalePartitions []string `json:"behind,omitempty"`
	// Scanned holds, for each table of a partitioned script, what its changes have left stale.
	Scanned map[assets.Asset]events.TableProgress `json:"scanned,omitempty"`
}

// TableLoss is what a table lacks: rows that an intervention took, or commits that its catalog lost.
type TableLoss struct {
	Behind  *events.Intervention `json:"behind_stream,omitempty"`
	Commits string               `json:"commits,omitempty"`
}

// String gives the cause, or nothing if the table lacks nothing.
func (l TableLoss) String() string {
	if l.Behind != nil {
		return l.Behind.String()
	}
	return l.Commits
}

// Change is the latest write to an asset.
type Change struct {
	At  time.Time `json:"at"`
	Run string    `json:"run"`
}

// Lake is a lake's status after its catalog has been compared with the log.
type Lake struct {
	// Recovering counts the inputs and runs whose lost commits have not been redone yet.
	Recovering int `json:"redoing,omitempty"`
	// Losses says, for each table whose lost commits cannot be redone, why.
	Losses map[assets.Asset]string `json:"losses,omitempty"`
	// Behind says, for each table that is behind its stream, why.
	Behind map[assets.Asset]string `json:"behind_stream,omitempty"`
	// Fault is what the leader has found wrong with the lake as a whole.
	Fault string `json:"fault,omitempty"`
}

// Kept is what is kept for a table that has lost its loader, or some of its loader's inputs.
type Kept struct {
	Table assets.Asset `json:"table"`
	// Script is its loader if it has one, and otherwise its last. Retargeted says that the last one materializes another table.
	Script     string `json:"script"`
	HasLoader  bool   `json:"has_loader,omitempty"`
	Retargeted bool   `json:"retargeted,omitempty"`
	// Due counts the inputs and changes that the loader takes once it is deployed, Inputs those that none takes, and Missed those that were over the limit.
	Due    int `json:"due,omitempty"`
	Inputs int `json:"inputs,omitempty"`
	Missed int `json:"missed,omitempty"`
	// Snapshot is the last that the log knew of when the keeping began.
	Snapshot int64 `json:"snapshot,omitempty"`
}

// Preview is what a deploy would do to the state.
type Preview struct {
	Renames events.Renames `json:"renames"`
	Orphans []Orphan       `json:"orphans,omitempty"`
	Kept    []Kept         `json:"kept,omitempty"`
}

// Orphan is live state that a deploy would leave without its script or trigger file.
type Orphan struct {
	// Path is that of the script or the trigger file.
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Backlog counts the work that has not ended. Blocked and suspended work is not counted.
type Backlog struct {
	Runs int `json:"runs"`
	// Due counts the nodes with a changed input or a waiting item, and no run yet.
	Due int `json:"due"`
}

// Trigger is a trigger's status, as far as the log knows.
type Trigger struct {
	Source string `json:"source"`
	// FirstName is the one that it had before any rename.
	FirstName string `json:"first_name,omitempty"`
	Paused    bool   `json:"paused,omitempty"`
	// Full says that the inbox is at its limit, so the source is under backpressure.
	Full bool `json:"full,omitempty"`
	// Batches, Records and Bytes count what is in the inbox.
	Batches int64 `json:"batches,omitempty"`
	Records int64 `json:"records,omitempty"`
	Bytes   int64 `json:"bytes,omitempty"`
	// BlockedBy is the failed run that blocks the waiting batches.
	BlockedBy *jobs.Run         `json:"held,omitempty"`
	Resyncs   int               `json:"resyncs,omitempty"`
	Notices   []triggers.Notice `json:"notices,omitempty"`
	// Tables are the source tables of a CDC trigger, in order.
	Tables []triggers.Table `json:"tables,omitempty"`
	// Resync is set while the trigger needs a resync.
	Resync *Resync `json:"gap,omitempty"`
}

// Resync says why a trigger needs a resync.
type Resync struct {
	Detail string `json:"detail"`
	// Requested says that the resync has been asked for, and not yet carried out.
	Requested bool `json:"asked,omitempty"`
}

// Mode says what the planner may decide. Ended attempts are always settled.
type Mode struct {
	// Start allows runs and attempts to begin.
	Start bool
	// Schedules allows cron ticks, runs for freshness and sources, for the scripts whose paths start with Prefix.
	Schedules bool
	Prefix    string
	// Remote allows sources that are not on loopback.
	Remote bool
}

// AllowsSchedules reports whether the script's schedules and sources may run.
func (m Mode) AllowsSchedules(script string) bool {
	return m.Schedules && strings.HasPrefix(script, m.Prefix)
}

// Refusals of a worker's report.
var (
	// ErrStale refuses the report of an attempt that is no longer current.
	ErrStale = diagnostic.StaleAttempt.New("the attempt is no longer current")
	// ErrTaken refuses a claim on a job message that another worker is running.
	ErrTaken = diagnostic.AttemptTaken.New("another worker holds the attempt")
)
