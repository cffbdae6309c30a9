package jobs

import (
	"errors"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Failure is the record of a failed attempt, in terms of the author's own files.
type Failure struct {
	diagnostic.Diagnostic
	// Record names the message of a trigger that the script failed on, where that is known.
	Record string `json:"record,omitempty"`
	// Stack is the script's own traceback.
	Stack string `json:"stack,omitempty"`
	// LogTail holds the last lines that the attempt printed.
	LogTail []string `json:"log_tail,omitempty"`
	// Infrastructure says that an outage caused the failure. The attempt is then reported as lost, and does not count against the retries.
	Infrastructure bool `json:"-"`
}

// NewFailure records a diagnostic, without the error that it wraps.
func NewFailure(d *diagnostic.Diagnostic) *Failure { return &Failure{Diagnostic: *d.WithCause(nil)} }

// AsFailure finds in err a failure, or a diagnostic about the script, its rows or the store that it writes.
func AsFailure(err error) (*Failure, bool) {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure, true
	}
	if d, ok := diagnostic.As(err, diagnostic.ScriptError, diagnostic.InvalidData, diagnostic.TableConflict, diagnostic.NotOwner, diagnostic.UnusableStore); ok {
		return NewFailure(d), true
	}
	return nil, false
}

// Error gives "file:line: cause", and the record and the fix on lines of their own.
func (f *Failure) Error() string {
	d := f.Diagnostic
	if f.Record != "" {
		d.Message += "\n  record: " + f.Record
	}
	return d.String()
}

func (f *Failure) Unwrap() error { return &f.Diagnostic }

// Rows counts what a managed write changed.
type Rows struct {
	Inserted int64 `json:"inserted"`
	Updated  int64 `json:"updated"`
	Deleted  int64 `json:"deleted"`
	// Quarantined counts the bad rows that the write set aside.
	Quarantined int64 `json:"quarantined,omitempty"`
	// AlreadyQuarantined counts those of them that the quarantine table held before.
	AlreadyQuarantined int64 `json:"already_quarantined,omitempty"`
}

// Plus gives the sum of two writes' counts.
func (r Rows) Plus(other Rows) Rows {
	return Rows{
		r.Inserted + other.Inserted, r.Updated + other.Updated, r.Deleted + other.Deleted,
		r.Quarantined + other.Quarantined, r.AlreadyQuarantined + other.AlreadyQuarantined,
	}
}
