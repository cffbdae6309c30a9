package cdc

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Dialect is what a Session needs to know of a kind of database.
type Dialect interface {
	// Encode turns the database's text for a value into the text that Column describes.
	Encode(column Column, value []byte) []byte
	// FormatLSN writes a position as the database's own tools do.
	FormatLSN(lsn uint64) string
}

// Trigger is a subscriber with its file read.
type Trigger struct {
	Subscriber
	Selection
	// DefaultSchema is that of a table whose name has none.
	DefaultSchema string
	// Publication names what the database sends for it, if it has such a thing.
	Publication string
}

// Session is the half of a source's Run that is the same for every database: which tables each trigger follows from
// which position, their copies, the cutting of batches, and what is logged of all that. T is what the adapter keeps of a table.
//
// The adapter calls Match for each member and then Settle, at the start and whenever the catalog has changed. It calls Copy while
// NeedsSnapshot. It then streams: Write for each change, Advance after each commit, and HandOff when that says so.
// Only Report and SetActivity may be called from another goroutine.
type Session[T any] struct {
	// Members has one for each trigger, served or not.
	Members []*Member[T]
	// Position is that before which every commit has been gathered. The adapter sets it before it streams.
	Position uint64

	dialect Dialect
	sink    triggers.Sink
	// absent are the triggers that have joined and are not deployed, by path.
	absent map[string]*Membership
	// logged is the progress as the log has it.
	logged  triggers.Progress
	notices []string
	// ready are batches that have been cut and wait for the next hand-off.
	ready []triggers.Batch
	// holdUntil is the position before which nothing may be handed off, because a copy is ahead of its trigger's other tables.
	holdUntil uint64
	// due is when what has been gathered must be handed off, and zero if there is nothing.
	due     time.Time
	full    bool
	stopped bool

	mu       sync.Mutex
	status   triggers.Status
	activity string
	faults   map[string]*diagnostic.Diagnostic
	warnings []string
}

// NewSession reads the progress, and takes up the resyncs that have been asked for and the edits that need a new copy.
func NewSession[T any](dialect Dialect, subscribed []Trigger, from triggers.Progress, sink triggers.Sink) (*Session[T], error) {
	s := &Session[T]{dialect: dialect, sink: sink, logged: from, absent: map[string]*Membership{}}
	for path, stored := range from.Members {
		s.absent[path] = &Membership{}
		if err := json.Unmarshal(stored, s.absent[path]); err != nil {
			return nil, fmt.Errorf("read the position of %s: %w", path, err)
		}
	}
	for _, trigger := range subscribed {
		m := &Member[T]{Trigger: trigger, Tables: map[string]*Followed[T]{}, session: s}
		if stored := s.absent[m.Path]; stored != nil {
			m.Membership = *stored
			delete(s.absent, m.Path)
		}
		if err := m.load(from); err != nil {
			return nil, err
		}
		s.Members = append(s.Members, m)
	}
	return s, nil
}

// Joined gives the triggers that have read from a source.
func Joined(progress triggers.Progress) (paths []string) {
	for _, path := range slices.Sorted(maps.Keys(progress.Members)) {
		var m Membership
		if json.Unmarshal(progress.Members[path], &m) == nil && (m.From != 0 || len(progress.Tables[path]) > 0) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Served gives the members whose changes are read.
func (s *Session[T]) Served() []*Member[T] {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m *Member[T]) bool { return !m.served })
}

// StopAll is for a gap in the database's log. It reports whether some trigger starts afresh, by request or by resync: auto.
// If so the adapter forgets its position and goes on. If not it calls Settle, which then serves no member.
func (s *Session[T]) StopAll(cause string) (restarts bool) {
	for _, m := range s.absent {
		m.Stopped = cause
	}
	for _, m := range s.Members {
		if m.resyncRequested || m.Resyncing {
			m.restart()
		} else {
			m.Stopped = cause
			m.resyncIfDue()
		}
		restarts = restarts || m.Stopped == ""
	}
	return restarts
}

// Settle starts the automatic resyncs that are due, and decides which members are served. One that has a fault stops no other.
// It reports whether a stream that is under way must end, because a member has come or gone or something must be copied.
func (s *Session[T]) Settle() (changed bool) {
	for _, m := range s.Members {
		m.resyncIfDue()
		served := m.fault() == nil
		changed, m.served = changed || served != m.served, served
	}
	s.describe()
	return changed || s.NeedsSnapshot()
}

// TakeStopped reports whether a table has been stopped since it was last called.
func (s *Session[T]) TakeStopped() (stopped bool) {
	stopped, s.stopped = s.stopped, false
	return stopped
}

// ResyncDue reports whether Settle would start an automatic resync.
func (s *Session[T]) ResyncDue() bool {
	return slices.ContainsFunc(s.Members, func(m *Member[T]) bool { return m.mayResync(m.Stopped, m.ResyncedAt) || len(m.tablesDueResync()) > 0 })
}

// Notice has the next hand-off log something that an operator should know.
func (s *Session[T]) Notice(format string, args ...any) {
	s.notices = append(s.notices, fmt.Sprintf(format, args...))
}

// describe notes what Report says of the members.
func (s *Session[T]) describe() {
	faults, warnings := map[string]*diagnostic.Diagnostic{}, map[string]bool{}
	for _, m := range s.Members {
		if fault := m.fault(); fault != nil {
			faults[m.Path] = fault
		}
		for _, warning := range m.Warnings {
			warnings[warning] = true
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults, s.warnings = faults, slices.Sorted(maps.Keys(warnings))
}

// Report gives the sink the adapter's position and lag, with the members' faults and warnings and the activity.
func (s *Session[T]) Report(status triggers.Status) {
	s.report(func() { s.status = status })
}

// SetActivity reports a long task, or with no text its end.
func (s *Session[T]) SetActivity(activity string) {
	s.report(func() { s.activity = activity })
}

// report holds the lock throughout, so that an older status cannot overtake a newer.
func (s *Session[T]) report(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	status := s.status
	status.Activity, status.Faults, status.Warnings = s.activity, s.faults, slices.Concat(status.Warnings, s.warnings)
	s.sink.Report(status)
}
