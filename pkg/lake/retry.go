package lake

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	smithytime "github.com/aws/smithy-go/time"
)

const (
	firstPause = 4 * time.Millisecond
	maxPause   = time.Second
	busyTries  = 12
	// recoveryTime bounds how long a write waits for a catalog that went away
	// while the outcome of its commit was unknown.
	recoveryTime = time.Minute
	// lossesBeforePriority is how many commits a writer may lose before it makes the others wait.
	lossesBeforePriority = 2
	// maxLosses ends a write whose commit fails even though it has the lake to itself.
	maxLosses = 8
)

// WhileBusy runs read again while SQLite turns it away, which now and then
// happens to a reader as another process opens or closes the catalog.
func WhileBusy(ctx context.Context, read func() error) error {
	for try := 0; ; try++ {
		err := read()
		if err == nil || try == busyTries || !isBusy(err) {
			return err
		}
		if err := backOff(ctx, try); err != nil {
			return err
		}
	}
}

// isBusy is never true of an error that came with or after a commit.
func isBusy(err error) bool {
	return !isCommitError(err) && !errors.As(err, new(committedError)) && strings.Contains(err.Error(), "database is locked")
}

// backOff waits longer with each try, and for a random share of that time.
func backOff(ctx context.Context, try int) error {
	limit := min(firstPause<<min(try, 16), maxPause)
	return smithytime.SleepWithContext(ctx, limit/2+rand.N(limit/2))
}

// contest follows one write through its failed commits.
type contest struct {
	losses   int
	lastLoss time.Time
	// longest is the time that the slowest try took.
	longest time.Duration
}

// lost notes a failed commit of a try that began at start, and reports whether another is due.
func (c *contest) lost(ctx context.Context, start time.Time) bool {
	c.losses++
	c.lastLoss = time.Now()
	c.longest = max(c.longest, c.lastLoss.Sub(start))
	return c.losses < maxLosses && backOff(ctx, c.losses) == nil
}

// patiently runs a read of the catalog. After a failed commit it waits for the
// catalog to come back, because only the catalog knows what became of that commit.
func (c *contest) patiently(ctx context.Context, read func() error) error {
	for try := 0; ; try++ {
		err := read()
		if err == nil || c.losses == 0 || time.Since(c.lastLoss) > recoveryTime || backOff(ctx, try) != nil {
			return err
		}
	}
}
