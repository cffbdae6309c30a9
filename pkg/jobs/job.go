// Package jobs defines a job, the record of a run, and its failure.
package jobs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// DefaultTag is the tag of a script that names none.
const DefaultTag = "default"

// Args are a run's arguments by name, as JSON.
type Args map[string]json.RawMessage

// Attempt names one try at a run. Number counts from 1.
type Attempt struct {
	Run    string `json:"run"`
	Number int    `json:"attempt"`
}

// String is unique for each attempt, so it serves as a message id.
func (a Attempt) String() string { return a.Run + "." + strconv.Itoa(a.Number) }

// Job offers an attempt to the workers of a tag. It holds nothing of the
// user's, so it is always small: the worker that claims it gets an Assignment.
type Job struct {
	Format int `json:"format"`
	Attempt
	Tag string `json:"tag"`
}

// Inputs are fixed when a run is first queued, and shared by all its attempts.
type Inputs struct {
	Args Args `json:"args,omitempty"`
	// Version is the inbox item that the run loads.
	Version *Version `json:"version,omitempty"`
	// With are further inputs that the run loads: versions of the script's other objects from the same event, or the batches after the first.
	With []Version `json:"with,omitempty"`
	// Call holds the request of a webhook.
	Call *Batch `json:"call,omitempty"`
	// Trigger is the latest change that made the run due.
	Trigger *Trigger `json:"trigger,omitempty"`
	// Partition is the key of the partition that the run writes. A script that is not
	// partitioned may have one too, which it only passes on.
	Partition string `json:"partition,omitempty"`
	// Partitions are those that the run passes downstream: its own, or else those that made it due.
	Partitions []Partition `json:"slices,omitempty"`
	// Parent is the run whose script started this one.
	Parent    string    `json:"parent,omitempty"`
	Overrides Overrides `json:"overrides,omitzero"`
	// FullRefresh rebuilds the table from this run's rows, whatever its strategy.
	FullRefresh bool `json:"full_refresh,omitempty"`
	// Refresh is set if an extractor or a replay is behind the run's full refresh.
	Refresh *Refresh `json:"refresh,omitempty"`
	// Force makes an append load an input that it has loaded before.
	Force        bool      `json:"force,omitempty"`
	Schedule     string    `json:"schedule,omitempty"`
	ScheduledFor time.Time `json:"scheduled_for,omitzero"`
}

// Partition is a period or a key, as it passes from one script to the next. One
// without a Key stands for whichever period holds the time From.
type Partition struct {
	Key string `json:"key,omitempty"`
	// From and To are zero if the key names no period.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// Explicit is set if someone named the partition, so that no lookback applies.
	Explicit bool `json:"explicit,omitempty"`
	// Unzoned is set on a key from the command line, which the first partitioned script that it reaches reads in its own time zone.
	Unzoned bool `json:"unzoned,omitempty"`
}

// Overlaps reports whether two partitions may share rows. One without a key overlaps all.
func (s Partition) Overlaps(other Partition) bool {
	switch {
	case s.Key == "" || other.Key == "" || s.From.IsZero() != other.From.IsZero():
		return true
	case s.From.IsZero():
		return s.Key == other.Key
	}
	return s.From.Before(other.To) && other.From.Before(s.To)
}

// Trigger is a change to an asset, and who made it.
type Trigger struct {
	Asset    assets.Asset `json:"asset"`
	Producer string       `json:"producer,omitempty"`
	Run      string       `json:"run,omitempty"`
}

// Version is one landing of an object, or one batch of a trigger.
type Version struct {
	Asset assets.Asset `json:"asset,omitzero"`
	// Stamp tells this landing from every other one, even of the same bytes.
	Stamp string `json:"stamp"`
	// Copy is the key, in the default storage, of a copy that is never overwritten.
	Copy string `json:"copy,omitempty"`
	// Content is a hash of the object's bytes, and At the time of the write. A version of release 0.1 has neither.
	Content string    `json:"content,omitempty"`
	At      time.Time `json:"at,omitzero"`
	// Outside says that another program wrote it.
	Outside bool `json:"outside,omitempty"`
	// Manual says that `query --write` wrote it.
	Manual bool `json:"manual,omitempty"`
	// Batch is set in place of Asset and Copy.
	Batch *Batch `json:"batch,omitempty"`
}

// ByScript reports whether a script wrote it. Only such an object does a full refresh land again.
func (v Version) ByScript() bool { return !v.Outside && !v.Manual }

// Overrides are what a script asks for a child run, in place of the child's own annotations.
type Overrides struct {
	Tag   string        `json:"tag,omitempty"`
	Retry *assets.Retry `json:"retry,omitempty"`
	// Delay is how long after the request the child is queued.
	Delay time.Duration `json:"delay,omitempty"`
}

// Batch is stored records that wait for a script. It is never changed, only replaced.
type Batch struct {
	triggers.Batch
	Kind string `json:"kind"`
	// FirstName is the name that the trigger had before it was first renamed, if it has been.
	FirstName string `json:"first_name,omitempty"`
	// From is the first record not yet processed, for a script that is called once for each record.
	From int64 `json:"from,omitempty"`
	// RecordFailed says that the script failed on the record From. Only limits the batch to that one record.
	RecordFailed bool `json:"stuck,omitempty"`
	Only         bool `json:"only,omitempty"`
	// Uploads are the keys of the files that came with a request.
	Uploads []string `json:"uploads,omitempty"`
}

// PositionsKey is the name under which a table records the source positions that it has taken from the batch's trigger.
func (b Batch) PositionsKey() string { return cmp.Or(b.FirstName, b.Trigger) }

// Batches lists the inbox items that a run takes from a trigger.
func (i Inputs) Batches() []Version {
	if i.Version == nil || i.Version.Batch == nil {
		return nil
	}
	return append([]Version{*i.Version}, i.With...)
}

// TriggerFile names the trigger file that started the run, if one did.
func (i Inputs) TriggerFile() string {
	switch {
	case i.Call != nil:
		return i.Call.Trigger
	case i.Version != nil && i.Version.Batch != nil:
		return i.Version.Batch.Trigger
	}
	return ""
}

// Format is the version of a stored job.
const Format = 1

// Decode reads a stored JSON object. It looks at the key "format" first, since a later one may change all the others.
func Decode(data []byte, known int, into any) error {
	var stored struct{ Format int }
	switch err := json.Unmarshal(data, &stored); {
	case err != nil:
		return err
	case stored.Format > known:
		return diagnostic.NewerFormatError(stored.Format, known)
	case stored.Format < 1:
		return fmt.Errorf("it is damaged: %d is no format", stored.Format)
	}
	return json.Unmarshal(data, into)
}
