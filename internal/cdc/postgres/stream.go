package postgres

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// statusEvery is how often the server is told the position, and asked for its own.
	statusEvery = 500 * time.Millisecond
	maxLSN      = pglogrepl.LSN(math.MaxUint64)
)

var (
	errStreamEnded = errors.New("the server has ended the stream")
	// errNextPublication ends a stream at the position from which it must name one more publication.
	errNextPublication = errors.New("another publication is needed")
)

// stream is a session that reads the slot.
type stream struct {
	*session
	socket net.Conn
	// writing orders the status messages, which are all that is written to the socket.
	writing sync.Mutex
	// checked holds the watcher's latest check, until the reader takes it.
	checked *atomic.Pointer[server]

	relations map[uint32]*streamedTable
	// justDescribed is set until the next message.
	justDescribed *streamedTable
	// followers are the served members' tables by oid, and untyped the served members that have no lake table.
	followers map[uint32][]route
	untyped   []*member
	described map[*followed]*cdc.Table

	// open is the transaction being received, and xid its id. Nothing is handed off meanwhile.
	open *cdc.Transaction
	xid  uint32
	// reached is the position before which every commit has been gathered.
	reached pglogrepl.LSN
	// needed gives the position from which each publication is, and until is the next of those.
	needed map[string]pglogrepl.LSN
	until  pglogrepl.LSN
	// publications are those that the server was asked for.
	publications string
	// copyAfter is set while a copy waits for the transactions before that id.
	copyAfter uint64

	row, old, pickedRow, pickedOld []cdc.Cell
}

func (s *session) stream(ctx context.Context) error {
	if len(s.Served()) == 0 {
		return errChanged
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var checked atomic.Pointer[server]
	var watcher sync.WaitGroup
	watch := sync.OnceFunc(func() {
		first := s.server
		watcher.Go(func() { cancel(s.watch(ctx, first, func(check server) error { checked.Store(&check); return nil })) })
	})
	for ctx.Err() == nil {
		st := &stream{session: s, socket: s.replication.Conn(), checked: &checked, relations: map[uint32]*streamedTable{}, described: map[*followed]*cdc.Table{}}
		err := st.start(ctx)
		if err == nil {
			watch()
			err = st.run(ctx)
		}
		if errors.Is(err, errNextPublication) {
			err = s.reconnect(ctx)
		}
		if err != nil {
			cancel(err)
		}
	}
	watcher.Wait()
	return context.Cause(ctx)
}

func (st *stream) run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { cancel(st.keepAlive(ctx)) })
	helpers.Go(func() {
		<-ctx.Done()
		_ = st.socket.Close() // This is what wakes the reader.
	})
	cancel(st.read(ctx))
	helpers.Wait()
	return context.Cause(ctx)
}

func (st *stream) start(ctx context.Context) error {
	// The server fails on a change that is older than a publication, so each is named only from where it is needed.
	st.needed = map[string]pglogrepl.LSN{}
	for _, m := range st.Served() {
		if from, ok := st.needed[m.Publication]; !ok || pglogrepl.LSN(m.From) < from {
			st.needed[m.Publication] = pglogrepl.LSN(m.From)
		}
	}
	st.reached, st.until = pglogrepl.LSN(st.Position), maxLSN
	var names []string
	for name, from := range st.needed {
		if from <= st.reached {
			names = append(names, quoteName(name))
		} else {
			st.until = min(st.until, from)
		}
	}
	st.publications = strings.Join(names, ",")
	if err := st.startReplication(ctx, st.reached, st.publications); err != nil {
		return err
	}
	// Only now can nothing else move the slot. The server would start from there, and report no error.
	now, err := st.catalog.server(ctx, st.slot)
	if err != nil {
		return err
	}
	if gap := st.gap(now); gap != "" {
		return cdc.NeedsResync(gap, diagnostic.Resync.Action())
	}
	st.server.End, st.server.Slot = now.End, now.Slot
	st.resetRoutes()
	return nil
}

func (s *session) startReplication(ctx context.Context, from pglogrepl.LSN, publications string) error {
	return pglogrepl.StartReplication(ctx, s.replication, quoteName(s.slot), from, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names " + sqltext.QuoteString(publications)},
	})
}

// keepAlive runs apart from the reader, so that a slow sink or backpressure never looks like a dead client.
func (st *stream) keepAlive(ctx context.Context) error {
	ticker := time.NewTicker(statusEvery)
	defer ticker.Stop()
	for {
		if err := st.sendStatus(); err != nil {
			return fmt.Errorf("tell the server the position: %w", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

// sendStatus writes to the socket itself, because the connection is not safe beside its reader.
func (st *stream) sendStatus() error {
	st.writing.Lock()
	defer st.writing.Unlock()
	position, epoch := st.durable.Load(), time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	status := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{position, position, position, uint64(time.Since(epoch).Microseconds())} {
		status = binary.BigEndian.AppendUint64(status, field)
	}
	const replyWanted = 1
	message, err := (&pgproto3.CopyData{Data: append(status, replyWanted)}).Encode(nil)
	if err == nil {
		_, err = st.socket.Write(message)
	}
	return err
}

func (st *stream) read(ctx context.Context) error {
	if !st.Holding() {
		st.SetActivity("")
		if err := st.awaitRoom(ctx); err != nil {
			return err
		}
	}
	var deadline time.Time
	for {
		// Within a transaction there is nothing to wake for, but a deadline is left alone until it passes.
		if st.open == nil && !deadline.Equal(st.Deadline()) {
			deadline = st.Deadline()
			if err := st.socket.SetReadDeadline(deadline); err != nil {
				return err
			}
		}
		message, err := st.replication.ReceiveMessage(context.Background())
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = st.receive(ctx, message.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errStreamEnded
		case nil:
			if errors.Is(err, os.ErrDeadlineExceeded) {
				deadline, err = time.Time{}, st.socket.SetReadDeadline(time.Time{})
			}
		}
		if err == nil && st.open == nil {
			err = st.betweenTransactions(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// advance notes a position between transactions. Even one that only passes other tables' changes is logged before
// it is confirmed, so that a slot which is ahead of the log has surely been moved by something else.
func (st *stream) advance(to pglogrepl.LSN) { st.reached = max(st.reached, min(to, st.until)) }

func (st *stream) betweenTransactions(ctx context.Context) error {
	st.finishRecounts(uint64(st.reached))
	st.declareColumns(uint64(st.reached))
	held := st.Holding()
	due, err := st.Advance(ctx, uint64(st.reached))
	if err == nil && !st.Holding() {
		var review bool
		if review, due = st.takeCheck(due || st.reached == st.until); due {
			err = st.flush(ctx, review)
			if held {
				st.SetActivity("")
			}
			if err == nil {
				err = st.awaitRoom(ctx)
			}
		}
	}
	if err == nil && st.reached == st.until {
		return errNextPublication
	}
	return err
}

// takeCheck looks at the watcher's latest check, if there is a new one, and says whether the catalog must be read and whether a hand-off is due.
func (st *stream) takeCheck(alreadyDue bool) (review, due bool) {
	if st.checked.Load() == nil {
		return false, alreadyDue
	}
	check, before := st.checked.Swap(nil), st.state.Horizon
	if st.needsReview(*check) || st.copyAfter != 0 && check.Snapshot.oldest >= st.copyAfter {
		return true, true
	}
	st.noteAudited(*check)
	return false, alreadyDue || st.state.Horizon != before && st.Deadline().IsZero()
}

// flush hands off what has been gathered. A review comes after that, so that a session which it ends has nothing to read again.
func (st *stream) flush(ctx context.Context, review bool) error {
	st.state.Position = st.reached
	// A crash before this line has the server send the same commits again. After it, the log says where to go on.
	hadBatches, err := st.handOff(ctx)
	if err != nil {
		return err
	}
	if hadBatches {
		faults.Pass(faults.BeforeAck)
	}
	err = st.sendStatus()
	if hadBatches {
		faults.Pass(faults.AfterAck)
	}
	if err != nil {
		return err
	}
	if !st.TakeStopped() && !review {
		return nil
	}
	served := st.Served()
	if err := st.review(ctx); err != nil {
		return err
	} else if !slices.Equal(served, st.Served()) {
		return errChanged
	} else if st.readyToCopy() {
		// The next session could not tell which tables this review has published.
		_, err := st.handOff(ctx)
		return cmp.Or(err, errChanged)
	}
	st.resetRoutes()
	st.SetActivity("")
	return st.flush(ctx, false)
}

// readyToCopy reports whether the stream should end for a copy. A snapshot waits for the source's open transactions,
// so the other tables go on streaming until those that were open at first have ended.
func (st *stream) readyToCopy() bool {
	if !st.NeedsSnapshot() {
		st.copyAfter = 0
		return false
	}
	st.copyAfter = cmp.Or(st.copyAfter, st.server.Snapshot.next)
	return st.server.Snapshot.oldest >= st.copyAfter || st.Earliest() == 0
}

// awaitRoom goes on looking for drift while an inbox is full.
func (st *stream) awaitRoom(ctx context.Context) error {
	for {
		waiting, cancel := context.WithTimeout(ctx, st.watchEvery)
		err := st.sink.AwaitRoom(waiting)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if review, _ := st.takeCheck(false); review {
			if err := st.flush(ctx, true); err != nil {
				return err
			}
		}
	}
}
