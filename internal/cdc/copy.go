package cdc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// maxCopiers is how many connections a copy may take of its source.
	maxCopiers = 4
	// reportEvery is the number of rows after which a copy says how far it is.
	reportEvery = 50_000
)

// ErrAltered is what a Copier returns, before any row, for a table that its snapshot cannot show. The table waits for the next snapshot.
var ErrAltered = errors.New("the table has been altered or truncated since the snapshot")

// Snapshot shows every commit before a position, and none from there on.
type Snapshot struct {
	Position uint64
	At       time.Time
}

// Copier reads tables in a snapshot, one at a time, and sets what the adapter knows of each. Several run at once.
type Copier[T any] func(ctx context.Context, m *Member[T], t *Followed[T], to *CopyWriter) error

// CopyWriter takes the copy of one table.
type CopyWriter struct {
	writer   *Writer
	in       *Transaction
	table    KeyedTable
	progress func()
}

// Begin says what the columns are. It must be called even for an empty table.
func (c *CopyWriter) Begin(table *Table) {
	c.table.Table = table
	c.writer.Declare(table)
}

// Row adds a row.
func (c *CopyWriter) Row(ctx context.Context, row []Cell) error {
	if c.in.Ordinal++; c.in.Ordinal%reportEvery == 0 {
		c.progress()
	}
	return c.writer.Write(ctx, c.in, Copy, c.table, row, nil)
}

// Rows counts the rows so far.
func (c *CopyWriter) Rows() int64 { return c.in.Ordinal }

type copyTask[T any] struct {
	member *Member[T]
	table  *Followed[T]
	// batch has no parts unless the copy was made.
	batch triggers.Batch
}

func (s *Session[T]) copyTasks() (tasks []*copyTask[T]) {
	for _, m := range s.Served() {
		for _, t := range m.SortedTables() {
			if t.NeedsCopy() && !m.PerMessage {
				tasks = append(tasks, &copyTask[T]{member: m, table: t})
			}
		}
	}
	return tasks
}

// NeedsSnapshot reports whether a trigger has yet to join, or a table to be copied.
func (s *Session[T]) NeedsSnapshot() bool {
	return slices.ContainsFunc(s.Served(), func(m *Member[T]) bool { return m.From == 0 }) || len(s.copyTasks()) > 0
}

// Copiers gives the number of connections that Copy can use, which is at least one.
func (s *Session[T]) Copiers() int { return max(1, min(maxCopiers, len(s.copyTasks()))) }

// Copy joins the new triggers at a snapshot, and copies the tables that need it. All the copiers must read that snapshot.
// The copies go with the next hand-off, so a crash before then leaves no trace, and they start again.
func (s *Session[T]) Copy(ctx context.Context, at Snapshot, copiers ...Copier[T]) error {
	tasks := s.copyTasks()
	if err := s.runCopies(ctx, at, tasks, copiers); err != nil {
		return err
	}
	for _, task := range tasks {
		if m, t := task.member, task.table; len(task.batch.Parts) > 0 {
			t.From, t.everCopied, t.unsaved = at.Position, true, true
			task.batch.Copies = []string{t.String()}
			m.copied = concat(m.copied, task.batch)
		}
	}
	for _, m := range s.Served() {
		behind := slices.ContainsFunc(m.SortedTables(), func(t *Followed[T]) bool { return t.Following() && t.From < at.Position })
		switch {
		case m.From == 0 && m.PerMessage:
			m.Join(at.Position)
		case m.From == 0 || !behind && m.CopiesNewTables():
			m.join(at.Position)
		case behind && m.HasEachTable() && slices.ContainsFunc(m.SortedTables(), func(t *Followed[T]) bool { return t.From == at.Position }):
			s.holdUntil = max(s.holdUntil, at.Position)
		}
	}
	s.dueWithin(0)
	return nil
}

func (s *Session[T]) runCopies(ctx context.Context, at Snapshot, tasks []*copyTask[T], copiers []Copier[T]) error {
	var next, rows atomic.Int64
	var reporting sync.Mutex
	report := func(t *Followed[T], moreRows int64) {
		reporting.Lock()
		defer reporting.Unlock()
		activity := "copying " + t.String()
		if len(tasks) > 1 {
			activity += fmt.Sprintf(" (%d of %d tables begun)", min(int(next.Load()), len(tasks)), len(tasks))
		}
		if total := rows.Add(moreRows); total > 0 {
			activity += fmt.Sprintf(": %d rows so far", total)
		}
		s.SetActivity(activity)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, copyTable := range copiers {
		group.Go(func() (err error) {
			for i := int(next.Add(1)) - 1; i < len(tasks) && err == nil; i = int(next.Add(1)) - 1 {
				m, t, w := tasks[i].member, tasks[i].table, tasks[i].member.newWriter()
				if !m.HasEachTable() {
					w.Key = t.Key
				}
				report(t, 0)
				to := &CopyWriter{writer: w, in: w.BeginCopy(at.Position, at.At), progress: func() { report(t, reportEvery) }}
				if err = copyTable(ctx, m, t, to); err == nil {
					tasks[i].batch, err = w.Finish(ctx)
				} else if errors.Is(err, ErrAltered) {
					err = nil
				}
			}
			return err
		})
	}
	return group.Wait()
}

// concat gives one batch with the parts of both. Its range is that of the first.
func concat(first, second triggers.Batch) triggers.Batch {
	if len(first.Parts) == 0 {
		return second
	}
	first.Parts, first.Copies = append(first.Parts, second.Parts...), append(first.Copies, second.Copies...)
	first.Records, first.Bytes = first.Records+second.Records, first.Bytes+second.Bytes
	return first
}
