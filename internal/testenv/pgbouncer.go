package testenv

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// PgBouncer starts a pooler in transaction mode before a database, with so many server connections, and gives the URL
// that leads through it. It lends them in turn, so a client that relies on getting the same one again fails at once.
func PgBouncer(t testing.TB, database string, poolSize int) string {
	t.Helper()
	program := orFail(t, func() (string, error) { return findProgram("pgbouncer", "/usr/sbin") })
	address := orFail(t, func() (*url.URL, error) { return url.Parse(database) })
	name := address.Path[1:]
	pooler := ownServer(t, serverSpec{
		name: "pgbouncer", user: orFail(t, postgresOwner), stopSignal: "KILL", ready: probeTCP,
		command: func(dir, port string) ([]string, error) {
			users, settings := filepath.Join(dir, "users"), filepath.Join(dir, "pgbouncer.ini")
			return []string{program, settings}, cmp.Or(
				writeLines(users, `"postgres" "pooled"`),
				writeLines(settings,
					"[databases]", fmt.Sprintf("%s = host=%s port=%s", name, address.Hostname(), address.Port()),
					"[pgbouncer]", "listen_addr = 127.0.0.1", "listen_port = "+port, "unix_socket_dir =", "auth_type = md5", "auth_file = "+users,
					"pool_mode = transaction", "server_round_robin = 1", "server_login_retry = 1", fmt.Sprint("default_pool_size = ", poolSize)),
				os.Chmod(users, 0o644), os.Chmod(settings, 0o644))
		},
	})
	pooled := "postgres://postgres:pooled@" + pooler.Address + "/" + name + "?sslmode=disable"
	// The pooler opens a server connection only when all that it has are in use.
	for range min(poolSize, 3) {
		conn := orFail(t, func() (*pgconn.PgConn, error) { return pgconn.Connect(t.Context(), pooled) })
		defer func() {
			_ = cmp.Or(conn.Exec(context.Background(), "COMMIT").Close(), conn.Close(context.Background()))
		}()
		Check(t, conn.Exec(t.Context(), "BEGIN").Close())
	}
	return pooled
}
