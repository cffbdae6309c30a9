// Package triggers is the contract between Millrace and the systems that it takes
// events from. A Source turns records into batches, and hands each to a Sink, which
// stores and logs it, before the system is acknowledged. Each kind is a subpackage.
package triggers

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Source reads from one outside system.
type Source interface {
	// Run connects once, and hands off what follows the progress until the context ends
	// or something fails. Keep calls it again, with fresh progress.
	Run(ctx context.Context, from Progress, to Sink) error
}

// RecordError ends a connection at a record that cannot be taken yet. The next one meets that record again, so to connect shows no recovery.
type RecordError struct{ Err error }

func (e RecordError) Error() string { return e.Err.Error() }
func (e RecordError) Unwrap() error { return e.Err }

// Store keeps the parts of batches.
type Store interface {
	// Store returns the part's name. It counts only once a hand-off names it.
	Store(ctx context.Context, part io.Reader) (string, error)
}

// Sink is where a source's batches become durable.
type Sink interface {
	Store
	// Progress is what the log holds of the source.
	Progress(ctx context.Context) (Progress, error)
	// HandOff logs the batches and the step together, and returns once they are durable.
	// After an error the outcome is unknown, so Run must return.
	HandOff(ctx context.Context, step Step, batches ...Batch) error
	// AwaitRoom returns once no inbox that the source fills is over its limit.
	AwaitRoom(ctx context.Context) error
	// Report replaces what `triggers list` shows. The first call of a Run says that it is connected.
	Report(status Status)
}

// Batch is some records for the script of one trigger, which takes all of them or none.
type Batch struct {
	// Trigger is the path of the trigger file.
	Trigger string `json:"trigger"`
	// Parts are names that Store gave, in order.
	Parts   []string `json:"parts,omitempty"`
	Records int64    `json:"records"`
	Bytes   int64    `json:"bytes"`
	// Range says in a few words which records these are.
	Range string `json:"range,omitempty"`
	// Shape is equal for batches that one run may read together. An empty one is always read alone.
	Shape string `json:"shape,omitempty"`
	// Whole says that the batch holds the source's whole content, so that a mirror needs nothing that came before it.
	Whole bool `json:"whole,omitempty"`
	// Copies names the source tables, as <schema>.<table>, of which it holds a copy.
	Copies []string `json:"copies,omitempty"`
}

// Status is what a connected source reports: its position, lag and faults.
type Status struct {
	Position string `json:"position,omitempty"`
	// Lag is how many records, and LagBytes how many bytes, the system has yet to send, where it can tell.
	Lag      *int64 `json:"lag,omitempty"`
	LagBytes *int64 `json:"lag_bytes,omitempty"`
	// RetainedBytes is the log that the system keeps for this source's sake.
	RetainedBytes *int64 `json:"retained_bytes,omitempty"`
	// Activity names a long task that is under way, such as a first copy.
	Activity string   `json:"activity,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Faults holds, by path, the triggers that a shared source has stopped while it serves the others.
	Faults map[string]*diagnostic.Diagnostic `json:"faults,omitempty"`
}

// Limits say when a batch is cut: at a count, at a size, or some time after its first record.
type Limits struct {
	MaxRecords int           `json:"max_records"`
	MaxBytes   int64         `json:"max_bytes"`
	MaxWait    time.Duration `json:"max_wait"`
}

// DefaultLimits are those of a trigger file with no batch section.
func DefaultLimits() Limits {
	return Limits{MaxRecords: 10_000, MaxBytes: 16 << 20, MaxWait: 200 * time.Millisecond}
}

// Spec is a trigger file, or a resource's value with its references resolved, as JSON.
type Spec = json.RawMessage

const (
	firstBackoff   = 100 * time.Millisecond
	longestBackoff = 15 * time.Second
)

// Keep runs a source until the context ends. It tells failed of each error, and connects again after a wait that doubles.
func Keep(ctx context.Context, source Source, sink Sink, failed func(error)) {
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, longestBackoff) {
		began := time.Now()
		progress, err := sink.Progress(ctx)
		if err == nil {
			err = source.Run(ctx, progress, sink)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			failed(err)
		}
		// A source that ends with no error has only asked to start again, as for a new table.
		if lasted := time.Since(began); lasted > 2*longestBackoff || err == nil && lasted > time.Second {
			backoff = firstBackoff
		}
		_ = smithytime.SleepWithContext(ctx, backoff/2+rand.N(backoff/2)) //nolint:gosec // Jitter needs no secrecy.
	}
}
