package session

import "fmt"

// mayStream reports whether the query may be left for the write to evaluate. It must read nothing but a backlog of records.
// If that fails, the batches come again one at a time, and staging then finds the record.
func (s *session) mayStream() bool {
	m, e := s.Managed, s.Events
	return e != nil && !e.Changes && len(e.Batches) > 1 && s.group == nil && m.Strategy.Properties().Appends && !m.Quarantine.Limit.IsSet() &&
		len(m.Reads)+len(s.files.plans)+len(s.databases.named) == 0
}

// spareCore has an engine of two threads stream a backlog with one. DuckDB's calling thread spins while the
// other writes the last rows, which takes the core that the trigger needs to read on.
func (s *session) spareCore() (restore func()) {
	if !s.streams || s.Limits.Threads != 2 {
		return func() {}
	}
	return s.useOneThread()
}

func (s *session) useOneThread() (restore func()) {
	if s.Exec("SET threads = 1") != nil {
		return func() {}
	}
	return func() { _ = s.DiscardOnError(s.Exec(fmt.Sprintf("SET threads = %d", s.Limits.Threads))) }
}
