package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

var (
	postgresServer = sync.OnceValues(startPostgres)
	databases      atomic.Int64
)

// Postgres gives the URL of a new, empty database. Its user is a superuser, and
// any password is accepted.
func Postgres(t testing.TB) string {
	t.Helper()
	url, err := NewDatabase(t.Context())
	Check(t, err)
	return url
}

// NewDatabase is Postgres for a program that is not a test.
func NewDatabase(ctx context.Context) (string, error) {
	s, err := postgresServer()
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("test_%d", databases.Add(1))
	if err := execSQL(ctx, s.Address, "CREATE DATABASE "+name); err != nil {
		return "", fmt.Errorf("create a test database: %w", err)
	}
	return databaseURL(s.Address, name), nil
}

func databaseURL(address, name string) string {
	return "postgres://postgres@" + address + "/" + name + "?sslmode=disable"
}

func execSQL(ctx context.Context, address, statement string) error {
	conn, err := pgx.Connect(ctx, databaseURL(address, "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

func startPostgres() (*Server, error) {
	r, err := postgresSpec()
	if err != nil {
		return nil, err
	}
	return start(r)
}

// OwnPostgres starts a server for one test, with the given databases. Its user postgres needs no password.
func OwnPostgres(t testing.TB, databases ...string) *Server {
	t.Helper()
	return ownPostgres(t, orFail(t, postgresSpec), databases)
}

// OwnPostgres18 is OwnPostgres for what older versions lack, such as slots that follow to a standby.
func OwnPostgres18(t testing.TB, databases ...string) *Server {
	t.Helper()
	initdb := orFail(t, initdb18)
	return ownPostgres(t, orFail(t, func() (serverSpec, error) { return postgresSpecOf(initdb) }), databases)
}

func ownPostgres(t testing.TB, r serverSpec, databases []string) *Server {
	t.Helper()
	b := ownServer(t, r)
	for _, name := range databases {
		Check(t, execSQL(t.Context(), b.Address, "CREATE DATABASE "+name))
	}
	return b
}

func postgresSpec() (serverSpec, error) {
	initdb, err := PostgresProgram("initdb")
	if err != nil {
		return serverSpec{}, err
	}
	return postgresSpecOf(initdb)
}

// postgresSpecOf runs the version that initdb belongs to. It gives the server's command line to a wrapper, if there is one.
func postgresSpecOf(initdb string, wrapper ...string) (serverSpec, error) {
	owner, err := postgresOwner()
	if err != nil {
		return serverSpec{}, err
	}
	stopSignal := "QUIT"
	if len(wrapper) > 0 {
		stopSignal = "TERM" // A shell in the background cannot catch QUIT.
	}
	return serverSpec{
		name:       "postgres",
		user:       owner,
		stopSignal: stopSignal,
		command: func(dir, port string) ([]string, error) {
			data := filepath.Join(dir, "data")
			line := append(slices.Clone(wrapper),
				filepath.Join(filepath.Dir(initdb), "postgres"), "-D", data, "-h", "127.0.0.1", "-p", port,
				"-c", "unix_socket_directories=", "-c", "fsync=off", "-c", "max_connections=300",
			)
			if _, err := os.Stat(data); err == nil {
				return line, nil
			}
			cmd := exec.Command(initdb, "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync", data)
			cmd.Dir = dir
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: owner}
			if output, err := cmd.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("initdb: %w\n%s", err, output)
			}
			// ALTER SYSTEM can change what is in this file, but not what is on the command line.
			return line, os.WriteFile(filepath.Join(data, "postgresql.auto.conf"), []byte("wal_level = logical\ntimezone = 'UTC'\n"), 0o600)
		},
		ready: func(ctx context.Context, address string) error {
			return execSQL(ctx, address, "SELECT 1")
		},
	}, nil
}

// postgresOwner picks another user when we are root, as whom Postgres will not run.
func postgresOwner() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, fmt.Errorf("find a user other than root to run Postgres: %w", err)
		}
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
