// Package events defines the records of the event log, and what a worker is given with an attempt.
package events

import (
	"encoding/json"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// RecordFormat is the version of a stored Record.
const RecordFormat = 2

// Record is one entry of the event log. Its events took effect together.
type Record struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	Events []Event   `json:"events,omitempty"`
}

// Event is one thing that happened. Exactly one field is set.
type Event struct {
	// What users asked for.
	Deployed            *Deployed            `json:"deployed,omitempty"`
	Requested           *Requested           `json:"requested,omitempty"`
	Cancelled           *Cancelled           `json:"cancelled,omitempty"`
	Retried             *Retried             `json:"retried,omitempty"`
	InputSkipped        *InputSkipped        `json:"dismissed,omitempty"`
	StateSet            *StateSet            `json:"state_set,omitempty"`
	ManualWriteStarted  *ManualWriteStarted  `json:"writing,omitempty"`
	ManualWriteFinished *ManualWriteFinished `json:"wrote,omitempty"`
	Resumed             *Resumed             `json:"resumed,omitempty"`
	LossAccepted        *LossAccepted        `json:"loss_accepted,omitempty"`
	Released            *Released            `json:"released,omitempty"`
	TriggerAction       *TriggerAction       `json:"steered,omitempty"`

	// What came from outside.
	Delivered *Delivered `json:"delivered,omitempty"`
	Called    *Called    `json:"called,omitempty"`

	// What sources reported.
	ResyncNeeded *ResyncNeeded `json:"gapped,omitempty"`
	Staged       *Staged       `json:"staged,omitempty"`
	IDsArchived  *IDsArchived  `json:"ids_archived,omitempty"`
	SlotReleased *SlotReleased `json:"slot_released,omitempty"`

	// What the leader found, and which alerts it sent.
	ConditionChanged *ConditionChanged `json:"observed,omitempty"`
	CatalogCompared  *CatalogCompared  `json:"compared,omitempty"`
	TablesObserved   *TablesObserved   `json:"tables_observed,omitempty"`
	ObjectsObserved  *ObjectsObserved  `json:"objects_observed,omitempty"`
	ChangesScanned   *ChangesScanned   `json:"scanned,omitempty"`
	Alerted          *Alerted          `json:"alerted,omitempty"`

	// What workers reported.
	Started      *Started      `json:"started,omitempty"`
	Checkpointed *Checkpointed `json:"checkpointed,omitempty"`
	Finished     *Finished     `json:"finished,omitempty"`
	Lost         *Lost         `json:"lost,omitempty"`

	// What the planner decided.
	Ticked           *Ticked           `json:"ticked,omitempty"`
	FreshnessExpired *FreshnessExpired `json:"expired,omitempty"`
	MaintenanceDue   *MaintenanceDue   `json:"tended,omitempty"`
	Queued           *Queued           `json:"queued,omitempty"`
	Skipped          *Skipped          `json:"skipped,omitempty"`
	RetryScheduled   *RetryScheduled   `json:"deferred,omitempty"`
	Requeued         *Requeued         `json:"requeued,omitempty"`
	MirrorRetried    *MirrorRetried    `json:"mirror_retried,omitempty"`
	RunEnded         *RunEnded         `json:"settled,omitempty"`
}

// Deployed swaps in a deployment.
type Deployed struct {
	Plan Plan `json:"plan"`
	// Renames are filled in by the leader. They are nil only in a record of format 1.
	Renames *Renames `json:"renames,omitempty"`
	// Force accepts a plan that leaves a cursor or an inbox without its script.
	Force bool `json:"force,omitempty"`
	// RollsBack is the deployment that a rollback replaces. IfCurrent, if set, refuses the deploy unless that deployment is current.
	RollsBack string `json:"undoes,omitempty"`
	IfCurrent string `json:"over,omitempty"`
	// Recompiled says that the files are those of the current deployment, to which a rollback therefore does not return.
	Recompiled bool `json:"recompiled,omitempty"`
	// Existing are the inputs of `trigger all` nodes that exist already.
	Existing []assets.Asset `json:"present,omitempty"`
}

// Requested asks for some nodes to be brought up to date. A repeated ID is ignored.
type Requested struct {
	ID    string          `json:"id"`
	Nodes []RequestedNode `json:"nodes"`
	// Absent are the tables and objects that did not exist when the request was made.
	Absent      []assets.Asset `json:"absent,omitempty"`
	Force       bool           `json:"force,omitempty"`
	FullRefresh bool           `json:"full_refresh,omitempty"`
	// Bounded keeps the cascade inside Nodes. Work that it makes due elsewhere waits for a later request.
	Bounded bool `json:"bounded,omitempty"`
	// Adopt makes this request wait for all unfinished work, since the commands that asked for it have exited.
	Adopt bool `json:"adopt,omitempty"`
	// Parallel makes the request a backfill, which has at most that many unfinished runs, and lower priority than other work.
	Parallel int `json:"parallel,omitempty"`
	// Parent is the run that asks. Its child runs are never coalesced, and wait for no ancestor.
	Parent string `json:"parent,omitempty"`
}

// RequestedNode is one node of a request.
type RequestedNode struct {
	Script string `json:"script"`
	// Root nodes run whether or not anything changed.
	Root bool `json:"root,omitempty"`
	// HasArgs says that the request gave the node arguments, which count as a changed input.
	HasArgs bool      `json:"given,omitempty"`
	Args    jobs.Args `json:"args,omitempty"`
	// Partitions are those that are asked for. With none, the current period is meant.
	Partitions []jobs.Partition `json:"slices,omitempty"`
	// Stale says, by partition key, why the run history shows a partition as stale.
	Stale  map[string]string `json:"stale,omitempty"`
	Replay *Replay           `json:"replay,omitempty"`
	// Overrides count only for a child run.
	Overrides jobs.Overrides `json:"overrides,omitzero"`
}

// Replay puts earlier inputs back in a script's inbox.
type Replay struct {
	Inputs []jobs.Inputs `json:"inputs"`
	// AfterRefresh are loaded one by one, once a full refresh has been made of Inputs.
	AfterRefresh []jobs.Inputs `json:"after_refresh,omitempty"`
	// Failed are the runs of the failed requests among both, each of which is loaded by its own run.
	Failed []jobs.Run `json:"failed,omitempty"`
	// AsOf is the log position up to which Inputs are complete.
	AsOf uint64 `json:"as_of"`
}

// Cancelled stops one run, the runs of one request, or all runs.
type Cancelled struct {
	Run     string `json:"run,omitempty"`
	Request string `json:"request,omitempty"`
	All     bool   `json:"all,omitempty"`
}

// Retried gives a run that has ended a new attempt, on the current deployment.
type Retried struct {
	Request string   `json:"request"`
	Run     jobs.Run `json:"run"`
	// Adopt is as in Requested.
	Adopt bool `json:"adopt,omitempty"`
}

// InputSkipped skips the inbox item on which a failed run is blocking, or else some failed requests.
type InputSkipped struct {
	Run string `json:"run"`
	// Requests are failed runs of one script's webhooks. Refused says that their senders were given the failures, so the runs stay failed.
	Requests []jobs.Run `json:"requests,omitempty"`
	Refused  bool       `json:"refused,omitempty"`
}

// StateSet replaces a script's cursor by hand. No value clears it.
type StateSet struct {
	Script string          `json:"script"`
	Value  json.RawMessage `json:"value,omitempty"`
}

// ManualWriteStarted is logged before a write made outside any script, so that a crash cannot hide the write.
type ManualWriteStarted struct {
	Run string `json:"run"`
}

// ManualWriteFinished reports what a write outside any script changed. A repeated ID is ignored.
type ManualWriteFinished struct {
	ID       string         `json:"id"`
	Run      string         `json:"run"`
	Outputs  []Output       `json:"outputs,omitempty"`
	Versions []jobs.Version `json:"versions,omitempty"`
	// Partitions are those that changed. With none, the current period is meant.
	Partitions []jobs.Partition `json:"slices,omitempty"`
}

// Resumed starts the work that an interrupted or bounded request left suspended.
type Resumed struct{}

// Started claims an attempt for a worker.
type Started struct {
	jobs.Attempt
	Worker string `json:"worker"`
	// Claim is unique to this delivery, so that a repeated report is recognised.
	Claim string `json:"claim"`
	// Message is the job's sequence in the queue, which may hold two copies of a job.
	Message uint64 `json:"message"`
}

// Checkpointed stores a cursor together with the versions landed since the last one.
type Checkpointed struct {
	jobs.Attempt
	// Count numbers the attempt's checkpoints from 1.
	Count    int             `json:"count"`
	State    json.RawMessage `json:"state,omitempty"`
	Versions []jobs.Version  `json:"versions,omitempty"`
	// Done counts the records of a batch for which the script has been called and has returned.
	Done int64 `json:"done,omitempty"`
	// Commits are the attempt's latest to each table. If a catalog loses one, the batch is loaded again from its start.
	Commits []Output `json:"commits,omitempty"`
}

// Finished is the outcome of an attempt. It succeeded if Failure is nil.
type Finished struct {
	jobs.Attempt
	Failure *jobs.Failure   `json:"failure,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Rows    jobs.Rows       `json:"rows,omitzero"`
	Note    string          `json:"note,omitempty"`
	// CommitTime is how long a managed write took once its rows were staged.
	CommitTime time.Duration `json:"commit_time,omitempty"`
	// NewTable says that the run made the one table that holds all of its script's partitions.
	NewTable bool `json:"new_table,omitempty"`
	// Outputs were written by this run, and count even if it failed.
	Outputs []Output `json:"outputs,omitempty"`
	// Unchanged are tables that the run left as they were. They trigger their subscribers only if
	// their snapshot is new to the planner, as when an earlier attempt committed and did not report it.
	Unchanged []Output `json:"seen,omitempty"`
	// Versions landed after the last checkpoint, and count only on success.
	Versions []jobs.Version `json:"versions,omitempty"`
	// Done is as in Checkpointed. RecordFailed says that the script failed on the next record.
	Done         int64 `json:"done,omitempty"`
	RecordFailed bool  `json:"stuck,omitempty"`
	// GroupRows are those of each webhook in the assignment's Group. Ungroupable says that the query must have one at a time.
	GroupRows   jobs.Rows `json:"group_rows,omitzero"`
	Ungroupable bool      `json:"ungroupable,omitempty"`
}

// Lost says that the worker of a running attempt is gone.
type Lost struct {
	jobs.Attempt
	// Message is the sequence of the redelivered job, or 0 if the loss was noticed otherwise.
	Message uint64 `json:"message,omitempty"`
	// Infrastructure is set when the job cannot be the cause, as after an outage or a restart. The loss is then not counted.
	Infrastructure bool `json:"blameless,omitempty"`
}

// Ticked makes a schedule's script due for the intended time At.
type Ticked struct {
	Schedule string    `json:"schedule"`
	At       time.Time `json:"at"`
}

// FreshnessExpired makes a script due because its last success is older than its freshness.
type FreshnessExpired struct {
	Script string `json:"script"`
}

// Queued starts a run.
type Queued struct {
	Run    string `json:"run"`
	Script string `json:"script"`
	// Work numbers the piece of the script's work that the run does.
	Work   uint64 `json:"work"`
	Reason string `json:"reason"`
}

// Skipped drops a piece of a script's work without running it.
type Skipped struct {
	Run    string `json:"run"`
	Script string `json:"script"`
	Work   uint64 `json:"work"`
	Reason string `json:"reason"`
	// FailedUpstream is the failed script that caused the skip, if one did.
	FailedUpstream string `json:"blame,omitempty"`
	// Incomplete keeps the work until the other inputs of a `trigger all` node are ready.
	Incomplete bool `json:"incomplete,omitempty"`
}

// RetryScheduled sets the time of a failed run's next attempt.
type RetryScheduled struct {
	Run   string    `json:"run"`
	Until time.Time `json:"until"`
}

// Requeued starts a run's next attempt.
type Requeued struct {
	Run string `json:"run"`
}

// MirrorRetried unblocks a mirror, so that its failed batches are tried together with those that have come since.
type MirrorRetried struct {
	Script string `json:"script"`
}

// RunEnded ends a run.
type RunEnded struct {
	Run    string      `json:"run"`
	Status jobs.Status `json:"status"`
}

// Assignment is all that a worker needs to run an attempt.
type Assignment struct {
	jobs.Attempt
	Script     string    `json:"script"`
	Deployment string    `json:"deployment"`
	QueuedAt   time.Time `json:"queued_at"`
	jobs.Inputs
	// Group holds the webhooks that are loaded after the run's own, in the same commit. Each has its run's id for a stamp.
	Group []jobs.Version `json:"group,omitempty"`
	// State is the script's cursor as of the claim.
	State json.RawMessage `json:"state,omitempty"`
	// RanHash is the script's hash at its last success, and empty before the first.
	RanHash string `json:"ran_hash,omitempty"`
	// GivenSince holds, for each key or glob, the time of the earliest version that was put in the script's inbox.
	GivenSince map[assets.Asset]time.Time `json:"given_since,omitempty"`
	// TablesChanged is the time of the last change to any trigger that is no object.
	TablesChanged time.Time `json:"tables_changed,omitzero"`
	// Queued lists, in order, the objects in the inbox of a loader that reads several keys or globs.
	Queued []assets.Asset `json:"queued,omitempty"`
	// Superseded holds, by glob, the time before which a run's write there has been replaced by the pages of a full refresh.
	Superseded map[assets.Asset]time.Time `json:"superseded,omitempty"`
	// KeptTriggers are the inputs of tables that have lost their loaders. A write to one counts as if a script followed it.
	KeptTriggers []assets.Asset `json:"kept_triggers,omitempty"`
	// SourceTables, if set, are those that the run's CDC trigger has now. A batch that was read for a script with {table} may hold others, which are left out.
	SourceTables []triggers.Table `json:"source_tables,omitempty"`
	// Landings has an entry for each object that triggers the script.
	Landings map[assets.Asset]Landing `json:"landings,omitempty"`
	// RequiredSnapshots holds, by lake, the snapshots that its catalog must still have when the attempt commits.
	RequiredSnapshots map[string][]jobs.Snapshot `json:"requires,omitempty"`
}

// Landing is the latest landed version of an object. Anything else that a run has written
// there after Since was confirmed by no checkpoint or success, and is ignored.
type Landing struct {
	Since  time.Time     `json:"since"`
	Latest *jobs.Version `json:"latest,omitempty"`
}

// Output is an asset, other than an object, that a run wrote.
type Output struct {
	Asset assets.Asset `json:"asset"`
	// Snapshot is set for a lake table.
	Snapshot int64 `json:"snapshot,omitempty"`
	// Source and Rows are set by a script whose target has {table}: the source table, as schema.table, and what changed in this one.
	Source string    `json:"source,omitempty"`
	Rows   jobs.Rows `json:"rows,omitzero"`
}
