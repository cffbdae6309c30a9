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

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// source reads one slot for all the triggers that name it.
type source struct {
	config      *pgx.ConnConfig
	slot        string
	subscribers []subscriber
}

// session is one Run.
type session struct {
	*source
	sink        triggers.Sink
	resyncs     map[string]int
	catalog     *catalog
	replication *pgconn.PgConn
	server      server
	timeline    int32
	// members are the triggers that are served.
	members []*member
	shared  *sharedStatus
	// madePublications are newer than the slot's position.
	madePublications []string

	state   state
	logged  string
	notices []string
	// durable is the position that the log holds, and the only one that the server is ever told.
	durable atomic.Uint64
}

// errChanged ends a session whose tables or triggers need another look.
var errChanged = errors.New("the source has changed")

// Run implements triggers.Source. It returns nil if it only needs to be run again.
func (s *source) Run(ctx context.Context, from triggers.Progress, to triggers.Sink) error {
	shared := &sharedStatus{faults: map[string]*diagnostic.Diagnostic{}, warnings: map[string][]string{}, drift: map[string]string{}}
	err := (&session{source: s, sink: to, resyncs: from.Resyncs, logged: string(from.State), shared: shared}).run(ctx, from)
	if errors.Is(err, errChanged) {
		return nil
	}
	return explain(err)
}

func (s *session) run(ctx context.Context, from triggers.Progress) (err error) {
	if s.state, err = readState(from); err != nil {
		return err
	}
	s.durable.Store(uint64(s.state.Position))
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
	if err = s.checkSlot(ctx); err == nil {
		err = s.selectMembers(ctx)
	}
	if fault, ok := diagnostic.As(err, diagnostic.NeedsResync); ok {
		for _, subscriber := range s.subscribers {
			s.shared.setFault(subscriber.Path, fault)
		}
	} else if err != nil {
		return err
	}
	if len(s.members) == 0 {
		// The slot stays where it is, so that nothing is lost while the faults last. The log that it retains is still reported.
		disconnect(s.replication)
		return s.watch(ctx)
	}
	if err := s.join(ctx); err != nil {
		return err
	}
	return s.stream(ctx)
}

// checkSlot refuses to go on over a gap, until someone asks for a resync.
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
	for _, m := range s.state.Members {
		m.Stopped = gap
	}
	if !slices.ContainsFunc(s.subscribers, s.wantsResync) {
		// Any other gap is found again for as long as it is there. This one would pass as the server's log grows.
		if diverged && s.state.Evidence == nil {
			err = s.handOff(ctx)
		}
		return cmp.Or[error](err, needsResync(gap))
	}
	s.state.Position, s.state.Made, s.state.Evidence = 0, true, nil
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

func (s *session) wantsResync(sub subscriber) bool {
	done := 0
	if m := s.state.Members[sub.Path]; m != nil {
		done = m.Resyncs
	}
	return s.resyncs[sub.Path] > done
}

func needsResync(cause string) *diagnostic.Diagnostic {
	return diagnostic.NeedsResync.New(cause+", so changes are missing").WithFixf("run %s, which copies the table again", diagnostic.Resync.Action())
}
