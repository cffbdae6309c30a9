package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// restarter starts a server again each time that it is shut down.
const restarter = `
trap 'kill -s QUIT "$server"; wait; exit' TERM
while :; do
	"$@" &
	server=$!
	wait "$server" || exit
done
`

// Cluster is a Postgres server that nothing else uses, so that it can be set up and restarted at will.
type Cluster struct {
	// URL leads to an empty database, as a superuser.
	URL string
	*Server
}

// NewCluster starts a server whose wal_level is logical.
func NewCluster() (*Cluster, error) { return newCluster(PostgresProgram("initdb")) }

// NewCluster18 is NewCluster on Postgres 18.
func NewCluster18() (*Cluster, error) { return newCluster(initdb18()) }

func newCluster(initdb string, err error) (*Cluster, error) {
	if err != nil {
		return nil, err
	}
	r, err := postgresSpecOf(initdb, "/bin/sh", "-c", restarter, "sh")
	if err != nil {
		return nil, err
	}
	b, err := start(r)
	if err != nil {
		return nil, err
	}
	return &Cluster{URL: databaseURL(b.Address, "postgres"), Server: b}, nil
}

func initdb18() (string, error) {
	places := []string{"/usr/lib/postgresql/18"}
	for _, root := range repositoryRoots() {
		places = append(places, filepath.Join(root, ".tools", "versions", "postgres18"))
	}
	for _, place := range places {
		if initdb, err := filepath.EvalSymlinks(filepath.Join(place, "bin", "initdb")); err == nil {
			return initdb, nil
		}
	}
	return "", errors.New("there is no Postgres 18: `make test` installs it")
}

// Restart returns once the server is up again. SIGINT shuts it down cleanly, and SIGQUIT as a crash would.
func (c *Cluster) Restart(how syscall.Signal) error {
	before, err := c.postmaster()
	if err != nil {
		return err
	}
	if err := syscall.Kill(before, how); err != nil {
		return fmt.Errorf("stop Postgres: %w", err)
	}
	return c.await(func() error {
		now, err := c.postmaster()
		if err == nil && now == before {
			return errors.New("the server has not stopped")
		}
		return err
	})
}

func (c *Cluster) postmaster() (pid int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	conn, err := pgx.Connect(ctx, c.URL)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, `SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int`).Scan(&pid)
	return pid, err
}

// PostgresProgram gives the path of one of the programs that come with Postgres.
func PostgresProgram(name string) (string, error) {
	// Debian puts links to a wrapper on PATH, but none for initdb.
	initdb, err := findProgram("initdb", "/usr/lib/postgresql/*/bin")
	return filepath.Join(filepath.Dir(initdb), name), err
}

// RequireTLS has the server refuse new connections without TLS. It presents TLSIdentity.
func (c *Cluster) RequireTLS() error {
	data := c.dataFolder()
	settings, err := os.ReadFile(filepath.Join(data, "postgresql.auto.conf"))
	if err != nil {
		return err
	}
	for name, text := range map[string]string{
		"server.crt": TLSIdentity().Certificate, "server.key": TLSIdentity().Key,
		"pg_hba.conf": "hostssl all all 127.0.0.1/32 trust\n", "postgresql.auto.conf": string(settings) + "ssl = on\n",
	} {
		file := filepath.Join(data, name)
		err := os.WriteFile(file, []byte(text), 0o600)
		if owner := c.spec.user; err == nil && owner != nil {
			err = os.Chown(file, int(owner.Uid), int(owner.Gid))
		}
		if err != nil {
			return err
		}
	}
	if err := c.queryValue(nil, "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return c.await(func() error {
		err := c.queryValue(nil, "SELECT 1")
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "28000" {
			return nil
		}
		return cmp.Or(err, errors.New("the server still takes connections without TLS"))
	})
}
