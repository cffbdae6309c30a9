package mysql

import (
	"context"
	"errors"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/mysqlclient"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// measureEvery is how often the lag is measured.
	measureEvery = 2 * time.Second
	// checkEvery is how often the settings and the tables are looked at, for changes that the binlog does not show.
	checkEvery = 10 * time.Second
)

// source reads one server's binlog for one trigger.
type source struct {
	resource *mysqlclient.Resource
	trigger  cdc.Trigger
}

// followed is a table of the trigger. What is known of it is its definition at the stream's position, less the excluded columns.
type followed = cdc.Followed[definition]

// session is one Run.
type session struct {
	*source
	*cdc.Session[definition]
	member *cdc.Member[definition]
	sink   triggers.Sink
	conn   *conn
	// account is the user with its host, as the server has it.
	account  string
	server   server
	charsets charsets
	catalog  catalog

	// position is after every transaction that has been gathered. The state's is as of the last hand-off.
	position gtidSet
	state    state
	// ahead is the latest copy, until the stream has reached it.
	ahead cdc.Snapshot
	// tooBusy holds the tables that no snapshot could show. They are not tried again on this connection, unless they get a key.
	tooBusy map[tableName]bool
	// checked is when the settings were last looked at.
	checked time.Time
}

// Run implements triggers.Source. It returns nil if it only needs to be run again.
func (s *source) Run(ctx context.Context, from triggers.Progress, to triggers.Sink) error {
	err := s.follow(ctx, from, to, "")
	if gap, ok := errors.AsType[gapError](err); ok {
		// What was gathered since the last hand-off may end within a transaction.
		if from, err = to.Progress(ctx); err == nil {
			err = s.follow(ctx, from, to, string(gap))
		}
	}
	if unlogged, ok := errors.AsType[unloggedError](err); ok {
		return unlogged.note(ctx, to)
	}
	return explain(err)
}

func (s *source) connect(ctx context.Context) (*session, error) {
	c, err := connect(ctx, s.resource)
	if err != nil {
		return nil, err
	}
	var account []string
	server, err := c.checkServer()
	if err == nil {
		account, err = c.queryRow("SELECT CURRENT_USER()")
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return &session{source: s, conn: c, account: account[0], server: server, charsets: charsets{}, tooBusy: map[tableName]bool{}, checked: time.Now()}, nil
}

// follow is given a gap if one has just been found.
func (s *source) follow(ctx context.Context, from triggers.Progress, to triggers.Sink, gap string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	run, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer run.conn.close()
	if run.state, run.position, err = readState(from); err != nil {
		return err
	}
	if run.Session, err = cdc.NewSession[definition](Adapter{}, []cdc.Trigger{s.trigger}, from, to); err != nil {
		return err
	}
	run.member, run.sink, run.Position = run.Members[0], to, run.lsn()+1
	if gap != "" && !run.StopAll(gap) {
		return run.awaitResync(ctx)
	}
	for err == nil {
		err = run.serve(ctx)
	}
	return err
}

// awaitResync returns in time for the gap to be looked for again, since a replica that was behind may catch up.
func (s *session) awaitResync(ctx context.Context) error {
	s.Settle()
	s.Report(triggers.Status{Position: s.state.GTIDs})
	return smithytime.SleepWithContext(ctx, checkEvery)
}

// serve returns nil when the trigger's tables need another look. The position has then been handed off.
func (s *session) serve(ctx context.Context) error {
	if err := s.match(); err != nil {
		return err
	}
	s.Settle()
	served := len(s.Served()) > 0
	if served && s.member.From != 0 {
		if err := s.checkContinuity(ctx); err != nil {
			return err
		}
	}
	if err := s.report(); err != nil {
		return err
	}
	if !served {
		if err := noteGap(ctx, s.sink, &s.state, s.server, s.catalog.unlogged); err != nil {
			return err
		}
		// The position stays where it is, so that nothing is lost while the fault lasts.
		if err := s.LogFaults(ctx); err != nil {
			return err
		}
		return smithytime.SleepWithContext(ctx, measureEvery)
	}
	if s.NeedsSnapshot() {
		if err := s.copyTables(ctx); err != nil {
			return err
		}
	}
	return s.stream(ctx)
}

// lsn is that of the last transaction that has been gathered.
func (s *session) lsn() uint64 { return s.state.Base + s.position.count() }

func (s *session) handOff(ctx context.Context) error {
	s.state.GTIDs = s.position.String()
	_, err := s.HandOff(ctx, s.state)
	return err
}

// report gives the lag in transactions, of any table.
func (s *session) report() error {
	executed, err := s.conn.executed()
	if err != nil {
		return err
	}
	var status triggers.Status
	if s.member.From != 0 {
		status.Position, status.Lag = s.state.GTIDs, new(max(0, int64(executed.count()-s.position.count())))
	}
	s.Report(status)
	return nil
}
