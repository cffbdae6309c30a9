package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// gapError says why the binlog cannot give what follows the position. Only a resync gets past it.
type gapError string

func (e gapError) Error() string { return string(e) }

// unloggedError refuses a server that is making changes which its binlog will never have.
type unloggedError struct {
	fault  *diagnostic.Diagnostic
	server server
	gap    string
}

func (e unloggedError) Error() string { return e.fault.Error() }

func (e unloggedError) Unwrap() error { return e.fault }

// noteGap logs that the server which the trigger reads is leaving changes out, so that it needs a resync once that has been mended.
func noteGap(ctx context.Context, to triggers.Sink, s *state, of server, cause string) error {
	if cause == "" || s.Gap != "" || s.Server != of.id() {
		return nil
	}
	s.Gap = cause
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return to.HandOff(ctx, triggers.Step{State: encoded})
}

// note gives the fault, once the gap is in the log.
func (e unloggedError) note(ctx context.Context, to triggers.Sink) error {
	progress, err := to.Progress(ctx)
	if err != nil {
		return err
	}
	s, _, err := readState(progress)
	if err == nil {
		err = noteGap(ctx, to, &s, e.server, e.gap)
	}
	return cmp.Or[error](err, e.fault)
}

// checkContinuity gives a gapError unless the server's binlog carries on from what has been read.
// A GTID set alone does not show that, since a server that was reset or restored gives out the same numbers again.
func (s *session) checkContinuity(ctx context.Context) error {
	if s.state.MariaDB != s.conn.mariaDB {
		return gapError("the resource now leads to another kind of server")
	} else if s.state.Gap != "" {
		return gapError(s.state.Gap)
	}
	files, err := s.conn.binlogFiles()
	if err != nil {
		return err
	}
	written, err := s.conn.written()
	if err != nil {
		return err
	}
	purged, err := s.conn.purged(files[0].File)
	switch {
	case err != nil:
		return err
	case !written.covers(s.position):
		return gapError("the server lacks transactions that were read from it: its binlog was reset, it was restored or failed over to a replica that was behind, or it is another server")
	case !s.position.covers(purged):
		return gapError("the server has purged a part of its binlog that had not been read, as it does after binlog_expire_logs_seconds")
	case s.state.Server != s.server.id() && s.position.count() == 0:
		// Any server has all of no transactions.
		return gapError("the resource leads to another server")
	case s.state.Server != s.server.id():
		return nil
	}
	last := s.state.Binlog
	replaced := gapError(fmt.Sprintf("the server's %s is not the file that was read: its binlog was reset, it was restored, or it is another server", last.File))
	i := slices.IndexFunc(files, func(f location) bool { return f.File == last.File })
	if i < 0 {
		// The file may have been purged once all of it had been read.
		if oldest := files[0].File; purged.covers(s.position) && (len(oldest) > len(last.File) || oldest > last.File) {
			return nil
		}
		return replaced
	}
	created, err := fileCreated(ctx, s.resource, last.File)
	if err == nil && (created != last.Created || files[i].Offset < last.Offset) {
		return replaced
	}
	return err
}

// binlogEnd gives the place that the binlog has reached. It is also the first proof that the user may read that.
func (s *session) binlogEnd(ctx context.Context) (end location, err error) {
	files, err := s.conn.binlogFiles()
	if err != nil {
		return end, err
	}
	end = files[len(files)-1]
	end.Created, err = fileCreated(ctx, s.resource, end.File)
	return end, err
}
