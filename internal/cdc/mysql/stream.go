package mysql

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/cdc"
)

// stream is a session that reads the binlog, and gives its trigger the changes.
type stream struct {
	*session
	// open is the transaction being received. Nothing is handed off meanwhile.
	open *cdc.Transaction
	// noticed holds the causes that have been logged, so that each is logged once.
	noticed map[string]bool
}

// stream returns nil once it has handed off, if a table must be copied or the trigger has a fault.
func (s *session) stream(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	st := &stream{session: s, noticed: map[string]bool{}}
	if !s.Holding() {
		if err := st.flush(ctx); err != nil {
			return err
		}
	}
	var failure error
	pieces, changes := readTransactions(ctx, s.resource, s.position, &failure), newDecoder(s, st)
	ticker, timer := time.NewTicker(measureEvery), time.NewTimer(time.Hour)
	defer ticker.Stop()
	for deadline := (time.Time{}); ; {
		if next := s.Deadline(); !next.IsZero() && !next.Equal(deadline) {
			deadline = next
			timer.Reset(time.Until(next))
		}
		var err error
		ticked := false
		select {
		case piece, more := <-pieces:
			if !more {
				return failure
			}
			err = st.receive(ctx, changes, piece)
		case <-timer.C:
		case <-ticker.C:
			ticked, err = true, s.watch()
		}
		if err == nil && st.open == nil {
			var ends bool
			if ends, err = st.betweenTransactions(ctx, ticked); ends {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

func (st *stream) receive(ctx context.Context, changes *decoder, piece *transaction) error {
	if st.open == nil {
		st.position.add(piece.id)
		st.open = &cdc.Transaction{LSN: st.lsn(), At: st.state.stamp(piece.at)}
	}
	if err := changes.decode(ctx, piece); err != nil {
		return err
	}
	if !piece.continues {
		st.open, st.state.Server, st.state.Binlog = nil, st.server.id(), piece.end
	}
	return nil
}

// betweenTransactions hands off if that is due, and reports whether the stream must end.
func (st *stream) betweenTransactions(ctx context.Context, ticked bool) (ends bool, err error) {
	due, err := st.Advance(ctx, st.lsn()+1)
	if st.reachCopy(); err != nil || st.Holding() {
		return false, err
	}
	rematch := st.catalog.stale
	if rematch {
		// A fault of the whole trigger must find the earlier changes handed off.
		if err := st.handOff(ctx); err != nil {
			return false, err
		}
		if err := st.match(); err != nil {
			return false, err
		}
	}
	if st.catalog.uncompared && st.position.covers(st.catalog.after) {
		st.compareWithCatalog()
	}
	if st.TakeStopped() || rematch || ticked && st.ResyncDue() {
		if err := st.handOff(ctx); err != nil {
			return false, err
		}
		if st.Settle() {
			return true, nil
		}
		due = true
	}
	if due {
		err = st.flush(ctx)
	}
	return false, err
}

func (st *stream) flush(ctx context.Context) error {
	if err := st.handOff(ctx); err != nil {
		return err
	}
	return st.sink.AwaitRoom(ctx)
}

// watch measures the lag, and now and then looks for what the binlog does not show: a setting, a grant, or DDL with sql_log_bin off.
func (s *session) watch() error {
	if time.Since(s.checked) >= checkEvery {
		s.checked = time.Now()
		if _, err := s.conn.checkServer(); err != nil {
			return err
		}
		_, digest, err := s.digestCatalog()
		if err != nil {
			return err
		}
		s.catalog.stale = s.catalog.stale || digest != s.catalog.digest
	}
	return s.report()
}

func (st *stream) takes(t *followed) bool { return t.Takes(st.open.LSN) }

func (st *stream) write(ctx context.Context, t *followed, op string, table cdc.KeyedTable, row, old []cdc.Cell) error {
	st.open.Ordinal++
	return st.member.Write(ctx, t, st.open, op, table, row, old)
}

func (st *stream) alter(t *followed, change alteration) {
	if st.member.Mirror == nil {
		if cause := change.movesRows(); cause != "" {
			st.drift(t, cause)
		}
		return
	}
	before := st.tableOf(t, &t.Known)
	next, cause := change.apply(t.Known, t.Key)
	if cause != "" {
		st.drift(t, cause)
		return
	}
	if t.Known, st.catalog.cascades = next, nil; st.tableOf(t, &t.Known) != before {
		st.member.Declare(t, st.tableOf(t, &t.Known))
	}
	t.Save()
}

func (st *stream) lose(t *followed, cause string) { st.member.Stop(t, cause) }

// drift stops a mirror. Any other script is promised only the changes that the server sends.
func (st *stream) drift(t *followed, cause string) {
	if st.member.Mirror != nil {
		st.lose(t, cause)
	} else if !st.noticed[cause] {
		st.noticed[cause] = true
		st.Notice("%s, and the binlog has no changes of rows for that", cause)
	}
}

// compareWithCatalog is for a time when the stream has passed all the DDL that the catalog has, and no more.
func (st *stream) compareWithCatalog() {
	st.catalog.uncompared, st.catalog.cascades = false, nil
	for _, t := range st.member.Tables {
		now := st.catalog.definitions[t.String()]
		if now == nil || !t.Following() || t.From > st.Position {
			continue
		}
		if t.Known.Cascades = now.Cascades; st.member.Mirror != nil && !t.Known.hasColumnsOf(now) {
			st.lose(t, t.String()+" has been altered in a way that the binlog does not show")
		}
		t.Save()
	}
}
