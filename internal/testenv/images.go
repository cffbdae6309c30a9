package testenv

import (
	"context"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// Program gives the path of a program that the tests install, or of the module's nats-server.
func Program(t testing.TB, name string) string {
	t.Helper()
	if name == "nats-server" {
		return strings.TrimSpace(string(orFail(t, natsProgram)))
	}
	return orFail(t, func() (string, error) { return findProgram(name, "/usr/lib/postgresql/*/bin") })
}

// postgresEntrypoint stands in for that of the official image: it makes the user and the database that the variables name.
const postgresEntrypoint = `
printf %s "$POSTGRES_PASSWORD" >password
initdb --auth=scram-sha-256 --username="$POSTGRES_USER" --pwfile=password --encoding=UTF8 --no-sync
echo "CREATE DATABASE $POSTGRES_DB" | postgres --single -F postgres
exec "$@" -c unix_socket_directories= -c fsync=off
`

// PostgresContainer runs a command as the postgres image would, on port 5432 of a loopback address, until the test ends.
func PostgresContainer(t testing.TB, host string, env map[string]string, command []string) {
	t.Helper()
	variables := []string{"PATH=" + filepath.Dir(Program(t, "initdb")), "PGDATA=data"}
	for _, name := range []string{"POSTGRES_USER", "POSTGRES_PASSWORD", "POSTGRES_DB"} {
		variables = append(variables, name+"="+env[name])
	}
	database := url.URL{Scheme: "postgres", User: url.UserPassword(env["POSTGRES_USER"], env["POSTGRES_PASSWORD"]), Host: net.JoinHostPort(host, "5432"), Path: env["POSTGRES_DB"]}
	ownServer(t, serverSpec{
		name: "postgres", user: orFail(t, postgresOwner), stopSignal: "QUIT",
		command: func(string, string) ([]string, error) {
			line := append(append([]string{"env"}, variables...), "/bin/sh", "-ec", postgresEntrypoint, "sh")
			return append(append(line, command...), "-h", host), nil
		},
		ready: func(ctx context.Context, _ string) error {
			conn, err := pgconn.Connect(ctx, database.String())
			if err != nil {
				return err
			}
			return conn.Close(ctx)
		},
	})
}
