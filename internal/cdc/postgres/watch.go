package postgres

import (
	"context"
	"time"

	"github.com/jackc/pglogrepl"
)

// watchEvery is how often the lag is measured, and the catalog is checked for changes of which the stream says nothing.
const watchEvery = 2 * time.Second

// watch passes each check on, and returns when the session must end. It is also what notices a server that has vanished without closing the connection.
func (s *session) watch(ctx context.Context, first server, checked func(server) error) error {
	ticker := time.NewTicker(s.watchEvery)
	defer ticker.Stop()
	for now := first; ; {
		s.Report(now.status(pglogrepl.LSN(s.durable.Load())))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		var err error
		if now, err = s.catalog.check(ctx, s.slot, first.Version, *s.watched.Load()); err != nil {
			return err
		} else if now.Standby != first.Standby {
			return errChanged
		} else if err := checked(now); err != nil {
			return err
		}
	}
}

// needsReview reports whether a check shows anything to look at.
func (s *session) needsReview(check server) bool {
	return check.Digest != s.server.Digest || s.postponed || len(s.lockedOut) > 0 || s.ResyncDue()
}

// awaitMember is for a slot that serves no trigger. It stays where it is, so that nothing is lost while the faults last.
func (s *session) awaitMember(ctx context.Context) error {
	if err := s.LogFaults(ctx); err != nil {
		return err
	}
	s.SetActivity("")
	return s.watch(ctx, s.server, func(check server) error {
		if s.needsReview(check) {
			return errChanged
		}
		return nil
	})
}
