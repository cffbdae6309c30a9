package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/internal/sql/duckerr"
)

const (
	firstPause = 4 * time.Millisecond
	maxPause   = time.Second
	busyTries  = 12
	// recoveryTime bounds how long a write waits for a catalog that became unreachable
	// while the outcome of its commit was unknown.
	recoveryTime = time.Minute
	// failuresBeforePriority is how many commits a writer may lose before it makes the others wait.
	failuresBeforePriority = 2
	// maxFailures ends a write whose commit fails even though it has the lake to itself.
	maxFailures = 8
)

// RetryOnBusy runs read again while SQLite turns it away, which now and then
// happens to a reader as another process opens or closes the catalog.
func RetryOnBusy(ctx context.Context, read func() error) error {
	for try := 0; ; try++ {
		err := read()
		if err == nil || try == busyTries || !IsBusy(err) {
			return err
		}
		if err := backOff(ctx, try); err != nil {
			return err
		}
	}
}

// backOff waits longer with each try, and for a random share of that time.
func backOff(ctx context.Context, try int) error {
	limit := min(firstPause<<min(try, 16), maxPause)
	return smithytime.SleepWithContext(ctx, limit/2+rand.N(limit/2))
}

// Retries counts the failed commits of one write.
type Retries struct {
	Failures    int
	lastFailure time.Time
	// longest is the time that the slowest try took.
	longest time.Duration
}

// Again notes a failed commit of a try that began at start, and reports whether another is due.
func (r *Retries) Again(ctx context.Context, start time.Time) bool {
	r.Failures++
	r.lastFailure = time.Now()
	r.longest = max(r.longest, r.lastFailure.Sub(start))
	return r.Failures < maxFailures && backOff(ctx, r.Failures) == nil
}

// RetryRead runs a read of the catalog. After a failed commit it waits for the
// catalog to come back, because only the catalog knows what became of that commit.
func (r *Retries) RetryRead(ctx context.Context, read func() error) error {
	for try := 0; ; try++ {
		err := read()
		if err == nil || r.Failures == 0 || time.Since(r.lastFailure) > recoveryTime || backOff(ctx, try) != nil {
			return err
		}
	}
}

// CommitError is a COMMIT that returned an error, and may have happened all the same.
type CommitError struct{ Cause error }

// Error leaves out the SQL that DuckLake quotes, which holds values from the rows.
func (e CommitError) Error() string { return duckerr.WithoutSQL(e.Cause.Error()) }

// IsCommitError reports whether err holds a CommitError.
func IsCommitError(err error) bool { return errors.As(err, new(CommitError)) }

// AfterCommitError is a failure that came after a commit.
type AfterCommitError struct{ Cause error }

func (e AfterCommitError) Error() string {
	return fmt.Sprintf("the transaction was committed, but what it changed is not known: %v", e.Cause)
}

// IsBusy reports whether SQLite was locked. It is never true of an error that came with or after a commit.
func IsBusy(err error) bool {
	return !IsCommitError(err) && !errors.As(err, new(AfterCommitError)) && duckerr.SQLiteBusy.In(err.Error())
}
