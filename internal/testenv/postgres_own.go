package testenv

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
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
	URL    string
	server *server
}

// NewCluster starts a server whose wal_level is logical.
func NewCluster() (*Cluster, error) {
	s, err := startPostgresUnder("/bin/sh", "-c", restarter, "sh")
	if err != nil {
		return nil, err
	}
	return &Cluster{URL: databaseURL(s.address, "postgres"), server: s}, nil
}

// Stop ends the server and removes its files.
func (c *Cluster) Stop() error { return c.server.stop() }

// Restart returns once the server is up again. SIGINT shuts it down cleanly, and SIGQUIT as a crash would.
func (c *Cluster) Restart(how syscall.Signal) error {
	before, err := c.postmaster()
	if err != nil {
		return err
	}
	if err := syscall.Kill(before, how); err != nil {
		return fmt.Errorf("stop Postgres: %w", err)
	}
	return c.server.await(func(string) error {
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
