package postgres

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/pkg/triggers"
)

// watchEvery is how often the lag is measured, and the tables are looked at for changes of which the stream says nothing.
const watchEvery = 2 * time.Second

// board holds what is reported of a session. The stream and its watcher both write to it.
type board struct {
	// watched is fixed before the stream starts.
	watched []watched

	mu              sync.Mutex
	faults          map[string]*triggers.Fault
	warnings, drift map[string][]string
}

type watched struct {
	Subscriber
	signature string
}

func newBoard() *board {
	return &board{faults: map[string]*triggers.Fault{}, warnings: map[string][]string{}, drift: map[string][]string{}}
}

func (b *board) setFault(path string, fault *triggers.Fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if fault != nil {
		b.faults[path] = fault
	}
}

func (b *board) setWarnings(path string, warnings []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.warnings[path] = warnings
}

func (b *board) setDrift(path, drift string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if drift != "" {
		b.drift[path] = []string{drift}
	}
}

// report is not called beside the watcher, except by it.
func (s *session) report(activity string) {
	status := triggers.Status{Activity: activity}
	if position := pglogrepl.LSN(s.durable.Load()); position != 0 {
		status.Position, status.LagBytes = position.String(), new(max(0, int64(s.server.End-position)))
	}
	if slot := s.server.Slot; slot != nil && slot.Restart != 0 {
		status.RetainedBytes = new(max(0, int64(s.server.End-slot.Restart)))
	}
	s.board.mu.Lock()
	status.Faults = maps.Clone(s.board.faults)
	for _, subscriber := range s.subscribers {
		status.Warnings = slices.Concat(status.Warnings, s.board.drift[subscriber.Path], s.board.warnings[subscriber.Path])
	}
	s.board.mu.Unlock()
	slices.Sort(status.Warnings)
	status.Warnings = slices.Compact(status.Warnings)
	s.sink.Report(status)
}

// watch returns when the session must end. It is also what notices a server that has vanished without a word.
func (s *session) watch(ctx context.Context) (err error) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		s.report("")
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if s.server, err = s.catalog.server(ctx, s.slot); err != nil {
			return err
		}
		for _, w := range s.board.watched {
			now, err := s.survey(ctx, w.Subscriber)
			if err != nil {
				return err
			}
			if now.signature(w.Subscriber) != w.signature {
				return errChanged
			}
			s.board.setWarnings(w.Path, now.warnings)
		}
	}
}
