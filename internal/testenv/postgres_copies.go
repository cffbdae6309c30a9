package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// The methods in this file are for a Server that is a Postgres server.

// slotSyncSince is the first version whose standbys keep copies of logical slots.
const slotSyncSince = 17

func (s *Server) dataFolder() string { return filepath.Join(s.dir, "data") }

func copyFolder(from, to string) error {
	if output, err := exec.Command("cp", "-Rp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy %s: %w\n%s", from, err, output)
	}
	return nil
}

// Snapshot copies the data folder at one instant, slots included, as a disk snapshot does. The server runs on.
// The copy is removed with the server.
func (s *Server) Snapshot() (snapshot string, err error) {
	resume, err := s.Pause()
	if err != nil {
		return "", err
	}
	defer resume()
	snapshot = filepath.Join(s.dir, "snapshot-"+rand.Text())
	return snapshot, copyFolder(s.dataFolder(), snapshot)
}

// Restore kills the server, and starts it at the same address and on the snapshot's timeline. A snapshot can be used many times.
func (s *Server) Restore(snapshot string) error {
	if err := s.Kill(); err != nil {
		return err
	}
	if err := os.RemoveAll(s.dataFolder()); err != nil {
		return err
	}
	if err := copyFolder(snapshot, s.dataFolder()); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(s.dataFolder(), "postmaster.pid")); err != nil {
		return err
	}
	return s.Start()
}

// Standby is an asynchronous physical replica. From Postgres 17 on, it syncs the primary's failover slots.
type Standby struct {
	*Server
	primary *Server
}

// NewStandby starts a standby of the server. It lasts until it is promoted or stopped, or the tests end.
func (s *Server) NewStandby() (*Standby, error) {
	r := s.spec
	serve := r.command
	r.command = func(dir, port string) ([]string, error) {
		if !isRestart(dir) {
			if err := s.baseBackup(filepath.Join(dir, "data")); err != nil {
				return nil, err
			}
		}
		return serve(dir, port)
	}
	standby, err := start(r)
	if err != nil {
		return nil, err
	}
	return &Standby{Server: standby, primary: s}, nil
}

func (s *Server) baseBackup(data string) error {
	text, err := os.ReadFile(filepath.Join(s.dataFolder(), "PG_VERSION"))
	if err != nil {
		return err
	}
	version, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	// The server's own programs, which an older pg_basebackup cannot stand in for.
	var programs string
	if err := s.queryValue(&programs, "SELECT setting FROM pg_config WHERE name = 'BINDIR'"); err != nil {
		return err
	}
	cmd := exec.Command(filepath.Join(programs, "pg_basebackup"), "--pgdata", data, "--dbname", databaseURL(s.Address, "postgres"),
		"--checkpoint=fast", "--no-sync", "--no-manifest", "--write-recovery-conf", "--create-slot", "--slot", "standby_"+strings.ToLower(rand.Text()))
	cmd.Dir, cmd.SysProcAttr = filepath.Dir(data), &syscall.SysProcAttr{Credential: s.spec.user}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("pg_basebackup: %w\n%s", err, output)
	}
	settings, err := os.OpenFile(filepath.Join(data, "postgresql.auto.conf"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	lines := "hot_standby_feedback = on\n"
	if version >= slotSyncSince {
		lines += "sync_replication_slots = on\n"
	}
	_, err = settings.WriteString(lines)
	return errors.Join(err, settings.Close())
}

func (s *Server) queryValue(into any, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL(s.Address, "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.QueryRow(ctx, query, args...).Scan(into)
}

func (s *Server) awaitTrue(query string, args ...any) error {
	return s.await(func() error {
		var holds bool
		if err := s.queryValue(&holds, query, args...); err != nil || holds {
			return err
		}
		return fmt.Errorf("%s is false", query)
	})
}

// CatchUp returns once the standby has replayed all that the primary has flushed by now.
func (s *Standby) CatchUp() error {
	var end string
	if err := s.primary.queryValue(&end, "SELECT pg_current_wal_flush_lsn()::text"); err != nil {
		return err
	}
	// A flush may end within a record, which is not replayed until the rest follows.
	if err := s.primary.queryValue(nil, "SELECT pg_create_restore_point('catch up')"); err != nil {
		return err
	}
	return s.awaitTrue("SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn", end)
}

// AwaitSlot returns once the standby has a copy of a failover slot that would outlast a promotion.
// Something must be reading the slot, since a copy is kept only when the slot has moved past the standby's start.
func (s *Standby) AwaitSlot(name string) error {
	return s.await(func() error {
		var synced bool
		// The reload wakes the worker that syncs slots.
		err := errors.Join(s.primary.queryValue(nil, "SELECT pg_log_standby_snapshot()"), s.queryValue(&synced,
			"SELECT pg_reload_conf() AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND synced AND NOT temporary)", name))
		if err == nil && !synced {
			return fmt.Errorf("the slot %s is not synced", name)
		}
		return err
	})
}

// Disconnect cuts the standby off for good, so that it lacks whatever the primary does from now on.
func (s *Standby) Disconnect() error {
	ctx := context.Background()
	if err := errors.Join(execSQL(ctx, s.Address, "ALTER SYSTEM SET primary_conninfo = ''"), s.queryValue(nil, "SELECT pg_reload_conf()")); err != nil {
		return err
	}
	return s.awaitTrue("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote kills the primary, and promotes the standby at the primary's address, as a failover behind one name does.
// The primary's Server stands for the promoted server from then on. Call CatchUp first to lose nothing.
func (s *Standby) Promote() error {
	if err := errors.Join(s.Disconnect(), s.primary.Kill(), s.Kill()); err != nil {
		return err
	}
	data := s.primary.dataFolder()
	if err := errors.Join(os.RemoveAll(data), os.Rename(s.dataFolder(), data), os.RemoveAll(s.dir)); err != nil {
		return err
	}
	if err := s.primary.Start(); err != nil {
		return err
	}
	if err := s.primary.queryValue(nil, "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.primary.awaitTrue("SELECT NOT pg_is_in_recovery()")
}
