package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	connectTimeout = 15 * time.Second
	closeTimeout   = 2 * time.Second
)

// sessionSettings fix how values are spelled, so that the copy and the stream agree whatever the server's defaults.
// With row security off, a policy that would hide rows from the copy is an error instead.
var sessionSettings = map[string]string{
	"application_name": "millrace", "client_encoding": "UTF8", "datestyle": "ISO", "intervalstyle": "postgres", "timezone": "UTC",
	"extra_float_digits": "3", "bytea_output": "hex", "search_path": "public", "standard_conforming_strings": "on", "row_security": "off",
	"jit": "off", "statement_timeout": "0", "idle_in_transaction_session_timeout": "0",
}

func resourceFault(message, fix string) *diagnostic.Diagnostic {
	return diagnostic.TriggerError.New(message).WithField(ResourceField).WithFix(fix)
}

func configure(value triggers.Spec) (*pgx.ConnConfig, error) {
	r, ok := pgclient.ParseResource(value)
	if !ok {
		return nil, resourceFault("the resource does not describe a Postgres database", "give it host and dbname, and port, user and password as needed")
	}
	config, err := pgx.ParseConfig(r.URL())
	if err != nil {
		return nil, resourceFault(err.Error(), "correct the resource's host, port or sslmode")
	}
	if config.TLSConfig == nil {
		r.RootCertificate = ""
	}
	if err := r.Configure(&config.Config); err != nil {
		return nil, resourceFault(err.Error(), "paste the whole PEM text, with its BEGIN and END lines")
	}
	config.ConnectTimeout, config.AfterConnect = connectTimeout, disableTimeouts
	maps.Copy(config.RuntimeParams, sessionSettings)
	// Closing the socket alone would leave the server copying, or waiting to make a slot.
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: closeTimeout}
	}
	return config, nil
}

func (s *session) connectForReplication(ctx context.Context) error {
	config := s.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == insufficientPrivilege {
		return resourceFault(refusal.Message, fmt.Sprintf("run ALTER ROLE %s REPLICATION; on RDS or Aurora, GRANT rds_replication TO %[1]s", quoteName(config.User)))
	}
	if err == nil {
		s.replication = conn
	}
	return err
}

func disconnect(conn interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed whatever the server says.
}

const (
	insufficientPrivilege = "42501"
	objectInUse           = "55006"
	lockNotAvailable      = "55P03"
	queryCanceled         = "57014"
)

// refusalIn gives an error of the server that has left the connection open, or nil.
func refusalIn(err error) *pgconn.PgError {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Severity != "FATAL" {
		return refusal
	}
	return nil
}

// wasAltered reports whether a query failed because its table, column or schema has just gone, or in a deadlock with DDL.
func wasAltered(err error) bool {
	return slices.ContainsFunc([]string{"42P01", "42703", "3F000", "40P01"}, func(code string) bool { return hasCode(err, code) })
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}

// fixes are keyed by SQLSTATE, since the server may word its errors in any language.
var fixes = map[string]string{
	"28P01":               "correct the user and the password in the resource",
	"28000":               "correct the user in the resource, or allow it in the server's pg_hba.conf",
	"3D000":               "correct dbname in the resource",
	"53400":               "raise max_replication_slots, or drop a slot that nothing uses; a later copy takes a second slot as it begins",
	"53300":               "raise max_wal_senders or max_connections on the server",
	objectInUse:           "stop whatever else reads the slot, or give this trigger a slot of its own",
	insufficientPrivilege: "grant that to the resource's user; it must read the tables, and own them to publish them, or else their owner can make the publication",
}

// explain adds the fix to a server's error, where one is known.
func explain(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && fixes[refusal.Code] != "" {
		return diagnostic.TriggerError.New(refusal.Message).WithFix(fixes[refusal.Code])
	}
	return err
}

func quoteName(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// disableTimeouts undoes the timeouts of the server, the database and the role that would cut a copy or the stream.
// They go by pg_settings, since a server refuses a connection that names one which its version lacks.
// wal_sender_timeout is what frees the slot from a reader that has frozen, so it is only kept well above statusEvery.
func disableTimeouts(ctx context.Context, conn *pgconn.PgConn) error {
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
