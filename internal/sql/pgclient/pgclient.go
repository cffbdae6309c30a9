// Package pgclient connects to Postgres in ways that work both directly and through a
// pooler in transaction mode, and has DuckDB's libpq connect as pgx does.
package pgclient

import (
	"context"
	"crypto/x509"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// Parse reads a URL, and the PG* variables.
func Parse(url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// libpq sends no empty parameter, and a pooler refuses an unknown one even if it is empty.
	maps.DeleteFunc(config.RuntimeParams, func(_, value string) bool { return value == "" })
	// A pooler may give each round trip to another server connection, which lacks what an earlier one prepared.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	return config, nil
}

// Open connects to nothing yet. Callers must not prepare statements, nor keep any state outside a transaction.
func Open(url string, options ...stdlib.OptionOpenDB) (*sql.DB, error) {
	config, err := Parse(url)
	if err != nil {
		return nil, err
	}
	return stdlib.OpenDB(*config, options...), nil
}

// Connect makes one connection.
func Connect(ctx context.Context, url string) (*pgconn.PgConn, error) {
	config, err := Parse(url)
	if err != nil {
		return nil, err
	}
	return pgconn.ConnectConfig(ctx, &config.Config)
}

// ConnectWith adds startup parameters to config. It connects without them if they are refused,
// as a pooler refuses all but a few, and reports whether they were accepted.
func ConnectWith(ctx context.Context, config *pgconn.Config, parameters map[string]string) (conn *pgconn.PgConn, accepted bool, err error) {
	with := config.Copy()
	maps.Copy(with.RuntimeParams, parameters)
	conn, err = pgconn.ConnectConfig(ctx, with)
	// Poolers use these codes: protocol violation, feature not supported, and internal error.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && len(parameters) > 0 && slices.Contains([]string{"08P01", "0A000", "XX000"}, refusal.Code) {
		conn, err = pgconn.ConnectConfig(ctx, config)
		return conn, false, err
	}
	return conn, err == nil, err
}

// poolerRefusals are in the messages with which PgBouncer turns a client away for good.
// It gives them the same code as it gives its outages.
var poolerRefusals = []string{"authentication failed", "no such user", "no such database", "does not exist", "unsupported startup parameter", "SSL required"}

// IsRefusal reports whether a failure to connect comes of wrong settings, so that waiting will not fix it.
func IsRefusal(err error) bool {
	if errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.HostnameError)) {
		return true
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	// Class 28 is a wrong user or password, and 3D a database that does not exist.
	return strings.HasPrefix(refusal.Code, "28") || strings.HasPrefix(refusal.Code, "3D") ||
		refusal.Code == "08P01" && slices.ContainsFunc(poolerRefusals, func(text string) bool { return strings.Contains(refusal.Message, text) })
}
