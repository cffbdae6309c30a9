package cdc

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// advanceEvery is how often, at most, a position is logged that no batch comes with.
const advanceEvery = 2 * time.Second

func (m *Member[T]) newWriter() *Writer {
	return &Writer{Adapter: m.session.dialect, Store: m.session.sink, Subscriber: m.Subscriber}
}

// Write adds a change of a table that Takes its commit. The cells are those of table's columns, as for Writer.Write.
// Pass the same table for as long as its columns stay the same.
func (m *Member[T]) Write(ctx context.Context, t *Followed[T], in *Transaction, op string, table KeyedTable, row, old []Cell) error {
	if op == Truncate && m.PerMessage {
		return nil
	}
	if t.Rows != nil {
		switch op {
		case Insert:
			*t.Rows++
		case Delete:
			*t.Rows--
		case Truncate:
			*t.Rows = 0
		}
	}
	m.beginBatch(t)
	m.writer.KeysRepeat = t.KeysRepeat
	err := m.writer.Write(ctx, in, op, table, row, old)
	m.session.full = m.session.full || m.writer.Full()
	return err
}

// Declare gives a mirror a table's new columns, though no row may have changed. It must be called between transactions.
func (m *Member[T]) Declare(t *Followed[T], table *Table) {
	m.beginBatch(t)
	m.writer.Declare(table)
}

func (m *Member[T]) beginBatch(t *Followed[T]) {
	if m.writer.Empty() {
		if m.session.dueWithin(m.Limits.MaxWait); !m.HasEachTable() {
			m.writer.Key = t.Key
		}
	}
}

func (s *Session[T]) dueWithin(wait time.Duration) {
	if due := time.Now().Add(wait); s.due.IsZero() || due.Before(s.due) {
		s.due = due
	}
}

// Earliest gives the first position that any served member needs.
func (s *Session[T]) Earliest() (position uint64) {
	for i, m := range s.Served() {
		if i == 0 || m.From < position {
			position = m.From
		}
	}
	return position
}

// Holding reports whether a copy waits for the stream to reach its position. Until then the adapter must read on:
// it may not hand off, nor wait for room in the inbox.
func (s *Session[T]) Holding() bool { return s.Position < s.holdUntil }

// Deadline is when a hand-off will be due even if nothing more comes, or zero.
func (s *Session[T]) Deadline() time.Time {
	if s.Holding() {
		return time.Time{}
	}
	return s.due
}

// Advance notes a position between transactions, and reports whether a hand-off is due.
func (s *Session[T]) Advance(ctx context.Context, to uint64) (due bool, err error) {
	if to > s.Position {
		s.Position = to
		s.dueWithin(advanceEvery)
	}
	if !s.Holding() {
		return s.full || !s.due.IsZero() && !time.Now().Before(s.due), nil
	}
	for i := 0; s.full && err == nil && i < len(s.Members); i++ {
		// A mirror of each table keeps one batch, since that must be one commit with its copy.
		if m := s.Members[i]; m.writer.Full() && !m.HasEachTable() {
			err = s.cut(ctx, m)
		}
	}
	s.full = false
	return false, err
}

// cut finishes a member's batches. Its copies come first, since the changes of a copied table all follow its copy.
func (s *Session[T]) cut(ctx context.Context, m *Member[T]) (err error) {
	copied := m.copied
	var changes triggers.Batch
	if m.copied = (triggers.Batch{}); !m.writer.Empty() {
		if changes, err = m.writer.Finish(ctx); err != nil {
			return err
		}
	}
	copied.Whole = len(copied.Parts) > 0 && m.Mirror != nil &&
		!slices.ContainsFunc(m.SortedTables(), func(t *Followed[T]) bool { return t.everCopied && !slices.Contains(copied.Copies, t.String()) })
	if m.HasEachTable() {
		copied, changes = concat(copied, changes), triggers.Batch{}
	}
	for _, batch := range []triggers.Batch{copied, changes} {
		if len(batch.Parts) > 0 {
			s.ready = append(s.ready, batch)
		}
	}
	return nil
}

// HandOff logs the batches, the adapter's state as of Position, and what has changed of the members and their tables.
// It logs nothing if there is nothing new, and reports whether there were batches. It must be called between transactions, and not while Holding.
func (s *Session[T]) HandOff(ctx context.Context, state any) (hadBatches bool, err error) {
	for _, m := range s.Members {
		if err := s.cut(ctx, m); err != nil {
			return false, err
		}
	}
	step, err := s.step(state)
	batches := s.ready
	s.ready, s.due, s.full = nil, time.Time{}, false
	if err != nil || len(batches)+len(step.Notices)+len(step.Members)+len(step.Tables) == 0 && bytes.Equal(step.State, s.logged.State) {
		return false, err
	}
	if err := s.sink.HandOff(ctx, step, batches...); err != nil {
		return false, err
	}
	s.logged, s.notices = s.logged.After(step, time.Now()), nil
	return len(batches) > 0, nil
}

func (s *Session[T]) step(state any) (step triggers.Step, err error) {
	step = triggers.Step{Notices: s.notices, Members: map[string]json.RawMessage{}, Tables: map[string]map[string]*triggers.Table{}}
	if step.State, err = json.Marshal(state); err != nil {
		return step, err
	}
	for _, m := range s.Members {
		if tables, err := m.changedTables(); err != nil {
			return step, err
		} else if len(tables) > 0 {
			step.Tables[m.Path] = tables
		}
	}
	s.markAbsent()
	memberships := maps.Clone(s.absent)
	for _, m := range s.Members {
		memberships[m.Path] = &m.Membership
	}
	for path, m := range memberships {
		if encoded, err := json.Marshal(m); err != nil {
			return step, err
		} else if !bytes.Equal(encoded, s.logged.Members[path]) {
			step.Members[path] = encoded
		}
	}
	return step, nil
}

// markAbsent notes the triggers without which the stream moves on. A mirror is copied again if it comes back.
func (s *Session[T]) markAbsent() {
	if !slices.ContainsFunc(s.Members, func(m *Member[T]) bool { return m.served }) {
		return
	}
	absent := slices.Collect(maps.Values(s.absent))
	for _, m := range s.Members {
		if fault := m.fault(); !m.served && (fault == nil || fault.Code != diagnostic.NeedsResync) {
			absent = append(absent, &m.Membership)
		}
	}
	for _, m := range absent {
		switch {
		case m.Stopped != "" || m.From == 0:
		case m.LastScript.Mirror != nil:
			m.Version = ""
		default:
			m.Stopped = "the source moved on for other triggers while this one was not running"
		}
	}
}

// changedTables gives the entries that differ from the log's. Only one whose Detail has changed carries that.
func (m *Member[T]) changedTables() (changed map[string]*triggers.Table, err error) {
	changed, logged := map[string]*triggers.Table{}, m.session.logged.Tables[m.Path]
	for name := range logged {
		if m.Tables[name] == nil {
			changed[name] = nil
		}
	}
	for name, t := range m.Tables {
		before := logged[name]
		if !t.unsaved && (t.Rows == nil || before.Rows != nil && *before.Rows == *t.Rows) {
			continue
		}
		now := triggers.Table{Schema: t.Schema, Name: t.Name, State: triggers.Following, Fault: m.tableFault(t), Key: t.Key, Excluded: t.Excluded, Copied: t.everCopied}
		if now.Fault != nil {
			now.State = triggers.Stopped
		} else if t.From == 0 {
			now.State = triggers.Copying
		}
		if t.Rows != nil {
			now.Rows = new(*t.Rows)
		}
		if now.Detail, err = json.Marshal(t.TableState); err != nil {
			return nil, err
		}
		if t.unsaved = false; Digest(now) == Digest(before) {
			continue
		}
		if changed[name] = &now; bytes.Equal(now.Detail, before.Detail) {
			now.Detail = nil
		}
	}
	return changed, nil
}

// LogFaults is for a source that serves no member, and so hands nothing off. It logs only which mirrored tables are stopped by their
// trigger's Fault, so that they are not taken for fresh while no source runs.
func (s *Session[T]) LogFaults(ctx context.Context) error {
	step := triggers.Step{Tables: map[string]map[string]*triggers.Table{}}
	for _, m := range s.Members {
		changed := map[string]*triggers.Table{}
		for name, t := range s.logged.Tables[m.Path] {
			if m.Mirror != nil && m.Fault != nil && t.Copied && Digest(t.Fault) != Digest(m.Fault) {
				t.State, t.Fault, t.Detail = triggers.Stopped, m.Fault, nil
				changed[name], step.Tables[m.Path] = &t, changed
			}
		}
	}
	if len(step.Tables) == 0 {
		return nil
	}
	s.logged = s.logged.After(step, time.Now())
	return s.sink.HandOff(ctx, step)
}
