package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// evidence tells whether a server still has all that was taken from it.
//
// Positions cannot tell. A restored server has the same system id, and may have the same timeline; its slot is
// behind, as it is after any crash; and new writes soon take its WAL past any position.
type evidence struct {
	// Through is the end of the last commit or copy that was taken. The WAL from there to the position held nothing for the triggers.
	Through pglogrepl.LSN `json:"through"`
	// Timeline is 0 on a standby, whose timeline can change during a connection.
	Timeline int32 `json:"timeline,omitempty"`
	// Commit is the evidence for the stream, and Marker for what came by other ways, such as a copy.
	Commit *commit `json:"commit,omitempty"`
	Marker *marker `json:"marker,omitempty"`
}

// commit is the last one that the server sent. Another history may have one at that position, but not from the same microsecond.
type commit struct {
	LSN pglogrepl.LSN `json:"lsn"`
	At  time.Time     `json:"at"`
	// Publications are those under which it was sent, as an option of the stream.
	Publications string `json:"publications"`
}

const (
	afterRestore    = ", as after a restore or a failover to a standby that lagged"
	undefinedObject = "42704"
)

// divergence says what the server has lost of the history that was read from it, if anything. It confirms nothing to the slot.
func (s *session) divergence(ctx context.Context) (string, error) {
	e, end := s.state.Evidence, s.server.End
	if e == nil {
		e = &evidence{Through: s.state.Position}
	}
	switch {
	case end < e.Through && s.server.Standby:
		return "", fmt.Errorf("the server is a standby that has replayed up to %s, and the trigger has read up to %s", end, e.Through)
	case end < e.Through:
		return fmt.Sprintf("the server's log ends at %s, before the position %s%s", end, e.Through, afterRestore), nil
	}
	if gap, err := s.checkTimeline(ctx, e); gap != "" || err != nil {
		return gap, err
	}
	if e.Marker != nil {
		if found, err := s.catalog.hasMarker(ctx, e.Marker); err != nil {
			return "", err
		} else if !found {
			return "the server has gone back to before the last copy" + afterRestore, nil
		}
	}
	// A slot that is past the commit was told so after the server had sent it, and so comes with data that holds it.
	if e.Commit == nil || s.server.Slot.Confirmed > e.Commit.LSN {
		return "", nil
	}
	s.SetActivity("checking that the source still has what was read from it")
	found, err := s.findCommit(ctx, e.Commit)
	if err != nil {
		return "", err
	}
	if err := s.reconnect(ctx); err != nil || found {
		return "", err
	}
	return fmt.Sprintf("the server no longer has the commit at %s, of %s%s", e.Commit.LSN, e.Commit.At.Format(time.RFC3339), afterRestore), nil
}

func (s *session) checkTimeline(ctx context.Context, e *evidence) (string, error) {
	if e.Timeline == 0 || e.Timeline == s.timeline {
		return "", nil
	}
	var fork pglogrepl.LSN
	if s.timeline > e.Timeline {
		history, err := pglogrepl.TimelineHistory(ctx, s.replication, s.timeline)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Severity != "FATAL" {
			return "", nil // Not every service keeps the file, and the other evidence does not need it.
		} else if err != nil {
			return "", err
		}
		fork = endOfTimeline(string(history.Content), e.Timeline)
	}
	switch {
	case fork == 0:
		return fmt.Sprintf("the server is on the timeline %d, which does not follow from the timeline %d that was read%s", s.timeline, e.Timeline, afterRestore), nil
	case fork < e.Through:
		return fmt.Sprintf("the server left the timeline %d at %s, before the position %s%s", e.Timeline, fork, e.Through, afterRestore), nil
	case fork < s.server.Slot.Confirmed:
		return fmt.Sprintf("something else has made or moved the slot %s since the server left the timeline %d", s.slot, e.Timeline), nil
	}
	return "", nil
}

// endOfTimeline reads a history file, which has a line for each earlier timeline. It gives 0 if the timeline is not among them.
func endOfTimeline(history string, timeline int32) pglogrepl.LSN {
	for line := range strings.Lines(history) {
		var number int32
		var end string
		if _, err := fmt.Sscan(line, &number, &end); err == nil && number == timeline {
			lsn, _ := pglogrepl.ParseLSN(end)
			return lsn
		}
	}
	return 0
}

// findCommit has the server stream from the commit's position, and looks at what comes first.
func (s *session) findCommit(ctx context.Context, want *commit) (found bool, err error) {
	if err := s.startReplication(ctx, want.LSN, want.Publications); err != nil {
		return false, err
	}
	for ctx.Err() == nil {
		if err := s.replication.Conn().SetReadDeadline(time.Now().Add(statusEvery)); err != nil {
			return false, err
		}
		message, err := s.replication.ReceiveMessage(context.Background())
		wantsStatus := errors.Is(err, os.ErrDeadlineExceeded)
		if err != nil && !wantsStatus {
			return false, err
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			wal, alive, err := parseCopyData(message.Data)
			var first pglogrepl.Message
			if wal != nil {
				first, err = pglogrepl.Parse(wal)
			}
			if begin, ok := first.(*pglogrepl.BeginMessage); ok {
				return begin.FinalLSN == want.LSN && begin.CommitTime.Equal(want.At), nil
			} else if err != nil || alive.ServerWALEnd > want.LSN {
				return false, err
			}
			wantsStatus = alive.ReplyRequested
		case *pgproto3.ErrorResponse:
			if message.Code == undefinedObject {
				return false, nil // In this history the publication was not there yet.
			}
			return false, pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return false, errStreamEnded
		}
		if wantsStatus {
			// With no position, this leaves the slot where it is.
			if err := pglogrepl.SendStandbyStatusUpdate(ctx, s.replication, pglogrepl.StandbyStatusUpdate{ReplyRequested: true}); err != nil {
				return false, err
			}
		}
	}
	return false, ctx.Err()
}

// resume goes back over the WAL that held nothing for the triggers, since a server that lost only that may now have commits there.
func (s *session) resume() {
	if e := s.state.Evidence; e != nil && s.server.Slot != nil {
		s.state.Position = min(s.state.Position, max(e.Through, s.server.Slot.Confirmed))
		e.Timeline = s.primaryTimeline()
	}
}

func (s *session) primaryTimeline() int32 {
	if s.server.Standby {
		return 0
	}
	return s.timeline
}

// recordEvidence gathers the evidence for a position that the stream has not led to.
func (s *session) recordEvidence(ctx context.Context, position pglogrepl.LSN) (err error) {
	if s.state.Evidence == nil {
		s.state.Evidence = &evidence{Timeline: s.primaryTimeline()}
	}
	e := s.state.Evidence
	if e.Through = max(e.Through, position); !s.server.Standby {
		e.Marker, err = s.catalog.makeMarker(ctx)
	}
	return err
}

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
