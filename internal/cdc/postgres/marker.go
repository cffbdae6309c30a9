package postgres

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"
)

const (
	markerBits = 32
	pollEvery  = 20 * time.Millisecond
)

// marker is a point in a server's history that can be recognised later: some empty transactions, of which chance decided
// which to commit. A server that goes back to before them gives their ids to others, which will not end in the same pattern.
// It needs no privilege, and unlike a row or a logical message it reaches no other reader of the source.
type marker struct {
	Committed []int64 `json:"committed"`
	Aborted   []int64 `json:"aborted"`
}

// makeMarker returns once the marker would outlast a crash.
func (c *catalog) makeMarker(ctx context.Context) (*marker, error) {
	// The last commits, because recovery knows of no id beyond the last that is in the WAL.
	commits := make([]byte, markerBits+1)
	_, _ = rand.Read(commits) // It never fails.
	commits[markerBits] = 1
	var script strings.Builder
	for _, bit := range commits {
		script.WriteString("BEGIN; SELECT pg_current_xact_id(); " + [2]string{"ROLLBACK;", "COMMIT;"}[bit%2])
	}
	// An empty transaction commits asynchronously. One more makes the server flush past the position that it reads.
	script.WriteString("SELECT pg_current_wal_insert_lsn(), pg_current_xact_id()")
	c.mu.Lock()
	results, err := c.conn.PgConn().Exec(ctx, script.String()).ReadAll()
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	m := &marker{}
	for i, bit := range commits {
		id, err := strconv.ParseInt(string(results[3*i+1].Rows[0][0]), 10, 64)
		if err != nil {
			return nil, err
		}
		if bit%2 == 1 {
			m.Committed = append(m.Committed, id)
		} else {
			m.Aborted = append(m.Aborted, id)
		}
	}
	for end := string(results[len(results)-1].Rows[0][0]); ; time.Sleep(pollEvery) {
		var flushed bool
		if _, err := c.query(ctx, &flushed, "SELECT pg_current_wal_flush_lsn() >= $1::text::pg_lsn", end); err != nil || flushed {
			return m, err
		}
	}
}

// hasMarker takes a marker for found once it is so old that the server has forgotten how its transactions ended.
func (c *catalog) hasMarker(ctx context.Context, m *marker) (found bool, err error) {
	const invalidParameter = "22023" // The id has not been given out yet.
	_, err = c.query(ctx, &found, `SELECT NOT EXISTS (SELECT FROM unnest($1::bigint[]) id WHERE pg_xact_status(id::text::xid8) <> 'committed')
		AND NOT EXISTS (SELECT FROM unnest($2::bigint[]) id WHERE pg_xact_status(id::text::xid8) <> 'aborted')`, m.Committed, m.Aborted)
	if hasCode(err, invalidParameter) {
		return false, nil
	}
	return found, err
}
