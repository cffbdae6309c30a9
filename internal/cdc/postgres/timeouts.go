package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// liftTimeouts undoes the timeouts of the server, the database and the role that would cut a copy or the stream.
// They go by pg_settings, since a server refuses a connection that names one which its version lacks.
// wal_sender_timeout is what frees the slot from a reader that has frozen, so it is only kept well above statusEvery.
func liftTimeouts(ctx context.Context, conn *pgconn.PgConn) error {
	return conn.Exec(ctx, `
		SELECT set_config(name, CASE name WHEN 'wal_sender_timeout' THEN '3s' ELSE '0' END, false) FROM pg_settings
		WHERE name IN ('transaction_timeout', 'idle_session_timeout', 'lock_timeout', 'tcp_user_timeout') AND setting <> '0'
			OR CASE name WHEN 'wal_sender_timeout' THEN setting::int BETWEEN 1 AND 3000 END`).Close()
}

// keepSlotInUse holds off idle_replication_slot_timeout, which no session can lift, while a copy holds up the stream.
func (s *session) keepSlotInUse(ctx context.Context) (stop func()) {
	if s.server.SlotTimeout == 0 {
		return func() {}
	}
	ticker, done := time.NewTicker(time.Duration(s.server.SlotTimeout)*time.Second/4), make(chan struct{})
	var toucher sync.WaitGroup
	toucher.Go(func() {
		for {
			// Advancing a slot to where it is counts as use. If that fails, the stream says what has become of the slot.
			_, _ = s.catalog.query(ctx, nil, "SELECT pg_replication_slot_advance(slot_name, confirmed_flush_lsn) FROM pg_replication_slots WHERE slot_name = $1 AND NOT active", s.slot)
			select {
			case <-done:
				return
			case <-ticker.C:
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		toucher.Wait()
	}
}
