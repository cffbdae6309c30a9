package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// source reads one slot for all the triggers that name it.
type source struct {
	config      *pgx.ConnConfig
	slot        string
	subscribers []subscriber
	watchEvery  time.Duration
}

// session is one Run.
type session struct {
	*source
	*cdc.Session[known]
	sink        triggers.Sink
	catalog     *catalog
	replication *pgconn.PgConn
	server      server
	timeline    int32

	// view is the catalog at the last review, and tables are the members' tables in it.
	view   *view
	tables map[*followed]*sourceTable
	// watched is the view's, for the watcher.
	watched atomic.Pointer[[]uint32]
	// refusals say why the server did not publish a table. madePublications are newer than the slot's position.
	refusals         map[string]*diagnostic.Diagnostic
	madePublications []string
	// lockedOut holds the tables that the last review could not publish because they were locked, keyed as refusals are.
	lockedOut map[string]bool
	// postponed asks for a review at the next check, whatever that shows.
	postponed bool
	// recounts and columnsDue hold what an audit has left for when the stream reaches a position.
	recounts   map[*followed]*recount
	columnsDue map[*followed]uint64

	state state
	// durable is the position that the log holds, and the only one that the server is ever told.
	durable atomic.Uint64
}

// errChanged ends a session whose tables or triggers need another look.
var errChanged = errors.New("the source has changed")

// Run implements triggers.Source. It returns nil if it only needs to be run again.
func (s *source) Run(ctx context.Context, from triggers.Progress, to triggers.Sink) error {
	one := &session{source: s, sink: to, recounts: map[*followed]*recount{}, columnsDue: map[*followed]uint64{}}
	err := one.load(ctx, from)
	if err == nil {
		err = one.run(ctx)
	}
	if errors.Is(err, errChanged) {
		return nil
	}
	return explain(err)
}

func (s *session) load(ctx context.Context, from triggers.Progress) (err error) {
	if s.state, err = readState(from); err != nil {
		return err
	}
	if from, err = upgrade(ctx, &s.state, from, s.sink); err != nil {
		return err
	}
	s.durable.Store(uint64(s.state.Position))
	var subscribed []cdc.Trigger
	for _, sub := range s.subscribers {
		subscribed = append(subscribed, sub.Trigger)
	}
	s.Session, err = cdc.NewSession[known](Adapter{}, subscribed, from, s.sink)
	return err
}

// subscriberOf gives a member's trigger. Its script is the last valid one.
func (s *session) subscriberOf(m *member) subscriber {
	return subscriber{m.Trigger, s.subscribers[slices.Index(s.Members, m)].only}
}

func (s *session) run(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, s.config)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	s.catalog = &catalog{conn: conn}
	if s.server, err = s.catalog.server(ctx, s.slot); err != nil {
		return err
	}
	if s.server.WALLevel != "logical" {
		return diagnostic.TriggerError.Errorf("the server's wal_level is %s, and CDC needs logical", s.server.WALLevel).
			WithFix("run ALTER SYSTEM SET wal_level = logical, or on RDS or Aurora set rds.logical_replication to 1 in the parameter group; then restart the server")
	}
	if err := s.connectForReplication(ctx); err != nil {
		return err
	}
	defer func() { disconnect(s.replication) }()
	if err := s.checkSlot(ctx); err != nil {
		return err
	}
	if err := s.review(ctx); err != nil {
		return err
	}
	if len(s.Served()) == 0 {
		disconnect(s.replication)
		return s.awaitMember(ctx)
	}
	if err := s.join(ctx); err != nil {
		return err
	}
	return s.stream(ctx)
}

// checkSlot stops the triggers at a gap, until a resync.
func (s *session) checkSlot(ctx context.Context) error {
	if slot := s.server.Slot; slot != nil && (slot.Plugin != "pgoutput" || slot.Database != s.server.Database) {
		return diagnostic.TriggerError.Errorf("the slot %s is not a pgoutput slot of the database %s", s.slot, s.server.Database).WithField("replication_slot_name").
			WithFix("name a slot that does not exist yet, and it is made")
	}
	// A reader that is on its way out may still move the slot.
	if err := s.awaitSlot(ctx, closeTimeout); err != nil {
		return err
	}
	system, err := pglogrepl.IdentifySystem(ctx, s.replication)
	if err != nil {
		return err
	}
	s.timeline = system.Timeline
	gap := s.gap(s.server)
	if s.state.Position != 0 && s.state.System != system.SystemID {
		gap = "the resource now leads to another Postgres cluster"
	}
	diverged := false
	if gap == "" && s.state.Position != 0 {
		if gap, err = s.divergence(ctx); err != nil {
			return err
		}
		diverged = gap != ""
	}
	if s.state.System = system.SystemID; gap == "" {
		s.resume()
		return nil
	}
	if !s.StopAll(gap) {
		// Any other gap is found again for as long as it is there. This one would pass as the server's log grows.
		if diverged && s.state.Evidence == nil {
			_, err = s.handOff(ctx)
		}
		return err
	}
	s.state.Position, s.state.Made, s.state.Evidence, s.state.Horizon = 0, true, nil, 0
	if slot := s.server.Slot; slot == nil || !slot.Lost {
		return nil
	}
	s.server.Slot = nil
	return pglogrepl.DropReplicationSlot(ctx, s.replication, s.slot, pglogrepl.DropReplicationSlotOptions{})
}

// awaitSlot returns once nothing holds the slot, with what the server then says.
func (s *session) awaitSlot(ctx context.Context, timeout time.Duration) (err error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollEvery) {
		if s.server, err = s.catalog.server(ctx, s.slot); err != nil || s.server.Slot == nil || s.server.Slot.Reader == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return diagnostic.TriggerError.Errorf("the slot %s is in use by the server's process %d", s.slot, s.server.Slot.Reader).WithFix(fixes[objectInUse])
		}
	}
}

// gap says why the slot cannot give what follows the logged position, if it cannot.
func (s *session) gap(now server) string {
	switch position := s.state.Position; {
	case now.Slot != nil && now.Slot.Lost:
		return fmt.Sprintf("the server has removed the WAL that the slot %s needs, as it does beyond max_slot_wal_keep_size or idle_replication_slot_timeout", s.slot)
	case position == 0:
		return ""
	case now.Slot == nil:
		return fmt.Sprintf("the slot %s is gone", s.slot)
	case now.Slot.Confirmed > position:
		return fmt.Sprintf("something else has moved the slot %s from %s to %s", s.slot, position, now.Slot.Confirmed)
	}
	return ""
}

// reconnect is for after a stream, since a connection streams only once.
func (s *session) reconnect(ctx context.Context) error {
	disconnect(s.replication)
	return cmp.Or(s.awaitSlot(ctx, catalogTimeout), s.connectForReplication(ctx))
}
