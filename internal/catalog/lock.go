package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/gofrs/flock"
)

// Keys of Postgres advisory locks. The high half spells "mill".
const (
	setupLockKey  int64 = 0x6d696c6c_00000001
	commitLockKey int64 = 0x6d696c6c_00000002
	// tableLockKeys is the first of those that stand for tables.
	tableLockKeys int64 = 0x6d696c6c_80000000
)

// stallLimit is how long a paused process may hold up the other writers of a Postgres catalog.
const stallLimit = 10 * time.Second

// connectionLimit is how long a writer waits for a connection on which to take a lock for fairness. Behind
// a pooler, all connections may be held by writers that each wait for one more.
const connectionLimit = 2 * time.Second

// LockWriters takes the lock that spans a write transaction.
//
// SQLite fails a transaction if any other has committed since it began, so there
// writers take turns. On Postgres they overlap, and only one that keeps losing
// the race for the next snapshot makes the others wait.
func (c *Catalog) LockWriters(ctx context.Context, retries Retries) (unlock func(), err error) {
	switch {
	case !c.postgres:
		return lockFile(ctx, c.file+".lock")
	case retries.Failures < failuresBeforePriority:
		return func() {}, nil
	}
	return c.lockForFairness(ctx, "pg_advisory_xact_lock", commitLockKey, stallLimit+2*retries.longest), nil
}

// LockCommit takes the lock that spans a commit, by which it yields to a starving writer.
func (c *Catalog) LockCommit(ctx context.Context, retries Retries) (unlock func()) {
	if !c.postgres || retries.Failures >= failuresBeforePriority {
		return func() {}
	}
	release := c.lockForFairness(ctx, "pg_advisory_xact_lock_shared", commitLockKey, stallLimit)
	// Nothing depends on the server's answer, so the write does not wait for it.
	return func() { go release() }
}

// LockTable has the writers of a table's partitions take turns. Only one of any
// that overlap could commit, and the others would write their files in vain.
func (c *Catalog) LockTable(ctx context.Context, table Table) (unlock func()) {
	if !c.postgres {
		return func() {}
	}
	return c.lockForFairness(ctx, "pg_advisory_xact_lock", tableLockKeys|int64(crc32.ChecksumIEEE([]byte(table.String()))), stallLimit)
}

// lockForFairness goes on without the lock if it cannot be had. Sequence numbers
// keep writes right, and this lock only keeps them from starving.
func (c *Catalog) lockForFairness(ctx context.Context, function string, key int64, idleLimit time.Duration) func() {
	var unlock func()
	ctx, cancel := context.WithCancel(ctx)
	giveUp := time.AfterFunc(connectionLimit, cancel)
	tx, err := c.db.BeginTx(ctx, nil)
	if giveUp.Stop(); err == nil {
		unlock, err = advisoryLock(ctx, tx, function, key, idleLimit)
	}
	if err != nil {
		return cancel
	}
	return func() { unlock(); cancel() }
}

func (c *Catalog) lockSetup(ctx context.Context) (unlock func(), err error) {
	if !c.postgres {
		return c.LockWriters(ctx, Retries{})
	}
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	return advisoryLock(ctx, tx, "pg_advisory_xact_lock", setupLockKey, setupLimit)
}

// advisoryLock holds an advisory lock in tx, which the server ends if the holder stays idle for too long.
func advisoryLock(ctx context.Context, tx *sql.Tx, function string, key int64, idleLimit time.Duration) (unlock func(), err error) {
	// A rollback fails only when the connection is gone, and the lock with it.
	unlock = func() { _ = tx.Rollback() }
	_, err = tx.ExecContext(ctx, fmt.Sprintf(
		"SELECT set_config('idle_in_transaction_session_timeout', '%d', true), %s(%d)", idleLimit.Milliseconds(), function, key))
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// lockFile waits in the kernel, which is quicker and fairer than polling.
func lockFile(ctx context.Context, path string) (func(), error) {
	lock := flock.New(path)
	// Closing the file gives the lock up whatever Close reports.
	unlock := func() { _ = lock.Close() }
	taken := make(chan error)
	go func() {
		err := lock.Lock()
		select {
		case taken <- err:
		case <-ctx.Done():
			unlock()
		}
	}()
	select {
	case err := <-taken:
		if err != nil {
			return nil, fmt.Errorf("lock the lake: %w", err)
		}
		return unlock, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
