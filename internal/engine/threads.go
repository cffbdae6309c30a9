package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/sqltext"
)

// smallWork is about the longest that a managed run of a few rows takes.
const smallWork = 100 * time.Millisecond

// aloneAtFirst keeps DuckDB's own threads out of a run until it has proved large. A small write is dozens of
// catalog queries, and handing each between threads costs a quarter of its time. DuckDB still splits each query
// for all its threads, so those that start late take their share.
func (s *session) aloneAtFirst(setup []sqltext.Statement) (end func()) {
	// DuckDB starts only the threads that are not external, and refuses a total below those that are.
	if s.Limits.Threads == 1 || slices.ContainsFunc(setup, maySetSomething) || s.exec(fmt.Sprint("SET external_threads = ", s.Limits.Threads)) != nil {
		return func() {}
	}
	done, restored := make(chan struct{}), make(chan error)
	go func() {
		select {
		case <-done:
		case <-time.After(smallWork):
		}
		restored <- s.exec("SET external_threads = 1")
	}()
	return func() {
		close(done)
		_ = s.orSpent(<-restored)
	}
}
