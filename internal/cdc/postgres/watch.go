package postgres

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// watchEvery is how often the lag is measured, and the tables are looked at for changes of which the stream says nothing.
const watchEvery = 2 * time.Second

// sharedStatus holds what is reported of a session. The stream and its watcher both write to it.
type sharedStatus struct {
	// watched is fixed before the stream starts.
	watched []watched

	mu       sync.Mutex
	faults   map[string]*diagnostic.Diagnostic
	warnings map[string][]string
	drift    map[string]string
}

type watched struct {
	subscriber
	signature string
}

func (s *sharedStatus) setFault(path string, fault *diagnostic.Diagnostic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fault != nil {
		s.faults[path] = fault
	}
}

func (s *sharedStatus) setWarnings(path string, warnings []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warnings[path] = warnings
}

func (s *sharedStatus) setDrift(path, drift string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if drift != "" {
		s.drift[path] = drift
	}
}

// report holds the lock throughout, so that an older status cannot overtake a newer.
func (s *session) report(activity string) {
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	status := s.server.status(pglogrepl.LSN(s.durable.Load()))
	status.Activity, status.Faults, status.Gaps = activity, maps.Clone(s.shared.faults), maps.Clone(s.shared.drift)
	status.Warnings = slices.Collect(maps.Values(s.shared.drift))
	for _, subscriber := range s.subscribers {
		status.Warnings = append(status.Warnings, s.shared.warnings[subscriber.Path]...)
	}
	slices.Sort(status.Warnings)
	status.Warnings = slices.Compact(status.Warnings)
	s.sink.Report(status)
}

// watch returns when the session must end. It is also what notices a server that has vanished without closing the connection.
func (s *session) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		s.report("")
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		server, err := s.catalog.server(ctx, s.slot)
		if err != nil {
			return err
		} else if server.Standby != s.server.Standby {
			return errChanged
		}
		s.shared.mu.Lock()
		s.server = server
		s.shared.mu.Unlock()
		for _, w := range s.shared.watched {
			now, err := s.inspect(ctx, w.subscriber)
			if err != nil {
				return err
			}
			if now.signature(w.subscriber) != w.signature {
				return errChanged
			}
			s.shared.setWarnings(w.Path, now.warnings)
		}
	}
}
