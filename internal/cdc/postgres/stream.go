package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// statusEvery is how often the server is told the position, and asked for its own.
	statusEvery = 500 * time.Millisecond
	// advanceEvery is how often, at most, a position is logged that no batch comes with.
	advanceEvery = time.Second
	maxLSN       = pglogrepl.LSN(math.MaxUint64)
)

var errStreamEnded = errors.New("the server has ended the stream")

// stream is a session that reads the slot.
type stream struct {
	*session
	socket net.Conn
	// writing orders the status messages, which are all that is written to the socket.
	writing sync.Mutex

	relations map[uint32]*streamedTable
	// open is the transaction being received. Nothing is handed off meanwhile.
	open *cdc.Transaction
	// reached is the position before which every commit has been gathered.
	reached pglogrepl.LSN
	// due is when what has been gathered must be handed off, and zero if there is nothing.
	due time.Time
	// until is where another publication is needed.
	until pglogrepl.LSN
	// publications are those that the server was asked for.
	publications string
	row, old     []cdc.Cell
}

func (s *session) stream(ctx context.Context) error {
	st := &stream{session: s, socket: s.replication.Conn(), relations: map[uint32]*streamedTable{}, reached: s.state.Position}
	for _, m := range s.members {
		m.writer, m.mappings = m.newWriter(s.sink), map[uint32]*tableMapping{}
		// A key comes twice with no delete between if the publication leaves that out, or if a partition has been emptied.
		m.writer.KeysRepeat = m.Mirror != nil && (!m.publication.Delete || !m.publication.Truncate || m.tables[0].partitioned())
	}
	if err := st.start(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { cancel(s.watch(ctx)) })
	helpers.Go(func() { cancel(st.keepAlive(ctx)) })
	helpers.Go(func() {
		<-ctx.Done()
		_ = st.socket.Close() // This is what wakes the reader.
	})
	cancel(st.read(ctx))
	helpers.Wait()
	return context.Cause(ctx)
}

func (st *stream) start(ctx context.Context) (err error) {
	// The server fails on a change that is older than a publication, so each is named only from where it is needed.
	needed := map[string]pglogrepl.LSN{}
	for _, m := range st.members {
		if from, ok := needed[m.Publication]; !ok || m.From < from {
			needed[m.Publication] = m.From
		}
	}
	st.reached, st.until = max(st.reached, slices.Min(slices.Collect(maps.Values(needed)))), maxLSN
	var names []string
	for name, from := range needed {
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
	if st.server, err = st.catalog.server(ctx, st.slot); err != nil {
		return err
	}
	if gap := st.gap(st.server); gap != "" {
		return needsResync(gap)
	}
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
	if err := st.sink.AwaitRoom(ctx); err != nil {
		return err
	}
	st.advance(st.reached)
	var deadline time.Time
	for {
		// Within a transaction there is nothing to wake for, but a deadline is left alone until it passes.
		if st.open == nil && !deadline.Equal(st.due) {
			deadline = st.due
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
		if err == nil && st.open == nil && st.flushDue() {
			err = st.flush(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// advance notes a position between transactions. Even one that only passes other tables' changes is logged before
// it is confirmed, so that a slot which is ahead of the log has surely been moved by something else.
func (st *stream) advance(to pglogrepl.LSN) {
	if st.reached = max(st.reached, min(to, st.until)); st.reached > st.state.Position {
		st.dueWithin(advanceEvery)
	}
}

func (st *stream) dueWithin(wait time.Duration) {
	if due := time.Now().Add(wait); st.due.IsZero() || due.Before(st.due) {
		st.due = due
	}
}

func (st *stream) flushDue() bool {
	return st.reached == st.until || !st.due.IsZero() && !time.Now().Before(st.due) || slices.ContainsFunc(st.members, func(m *member) bool { return m.writer.Full() })
}

func (st *stream) flush(ctx context.Context) error {
	var batches []triggers.Batch
	for _, m := range st.members {
		if !m.writer.Empty() {
			batch, err := m.writer.Finish(ctx)
			if err != nil {
				return err
			}
			batches = append(batches, batch)
		}
	}
	st.state.Position, st.due = st.reached, time.Time{}
	// A crash before this line has the server send the same commits again. After it, the log says where to go on.
	if err := st.handOff(ctx, batches...); err != nil {
		return err
	}
	if len(batches) > 0 {
		faults.Pass(faults.BeforeAck)
	}
	err := st.sendStatus()
	if len(batches) > 0 {
		faults.Pass(faults.AfterAck)
	}
	if err != nil {
		return err
	}
	if st.reached == st.until || !slices.ContainsFunc(st.members, func(m *member) bool { return m.Stopped == "" }) {
		return errChanged
	}
	return st.sink.AwaitRoom(ctx)
}
