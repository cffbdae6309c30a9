package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/jobs"
)

// ErrLostCommits refuses a write to a catalog that has lost commits, which must be made again first.
var ErrLostCommits = errors.New("the catalog lacks commits that it had acknowledged")

// Chain is a catalog's oldest and newest snapshots, and those that were asked for. The zero Chain is that of a lake which does not exist.
type Chain struct {
	// Oldest is the first snapshot that has not expired.
	Oldest int64
	Newest jobs.Snapshot
	found  map[int64]jobs.Snapshot
}

// Has reports whether the catalog has, or has had, a snapshot that the chain was read for.
func (c Chain) Has(s jobs.Snapshot) bool {
	found, exists := c.found[s.ID]
	switch {
	case s.ID == 0 || s.ID < c.Oldest:
		return true
	case s.Run != "":
		return found.Run == s.Run
	}
	return exists && found.Time.Equal(s.Time)
}

// HasAll is Has for several snapshots.
func (c Chain) HasAll(snapshots []jobs.Snapshot) bool {
	return !slices.ContainsFunc(snapshots, func(s jobs.Snapshot) bool { return !c.Has(s) })
}

// Chain looks up some snapshots. It uses one statement, so that a failover cannot come between them.
func (c *Catalog) Chain(ctx context.Context, wanted []jobs.Snapshot) (Chain, error) {
	snapshots := c.qualify("ducklake_snapshot")
	ids := []string{"(SELECT min(snapshot_id) FROM " + snapshots + ")", "(SELECT max(snapshot_id) FROM " + snapshots + ")"}
	for _, s := range wanted {
		ids = append(ids, strconv.FormatInt(s.ID, 10))
	}
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT s.snapshot_id, s.snapshot_time, substr(c.commit_extra_info, 1, 300) AS info
		FROM %s s LEFT JOIN %s c ON c.snapshot_id = s.snapshot_id WHERE s.snapshot_id IN (%s) ORDER BY s.snapshot_id`,
		snapshots, c.qualify("ducklake_snapshot_changes"), strings.Join(ids, ", ")))
	if err != nil {
		return Chain{}, fmt.Errorf("read snapshots: %w", err)
	}
	chain := Chain{found: map[int64]jobs.Snapshot{}}
	for i, r := range rows {
		chain.Newest = jobs.Snapshot{ID: r.Int(0), Time: parseTime(r[1])}
		if i == 0 {
			chain.Oldest = chain.Newest.ID
		}
		_, run, _ := strings.Cut(r[2], `,"run":"`)
		run, _, _ = strings.Cut(run, `"`)
		chain.found[chain.Newest.ID] = jobs.Snapshot{ID: chain.Newest.ID, Run: run, Time: chain.Newest.Time}
	}
	return chain, nil
}

// TimeOf gives the time of a snapshot, or of the last before it that has not expired. It is zero if there is none.
func (c *Catalog) TimeOf(ctx context.Context, snapshot int64) (time.Time, error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT snapshot_time FROM %s WHERE snapshot_id <= %d ORDER BY snapshot_id DESC LIMIT 1", c.qualify("ducklake_snapshot"), snapshot))
	if err != nil || len(rows) == 0 {
		return time.Time{}, err
	}
	return parseTime(rows[0][0]), nil
}

// Require has every later write fail with ErrLostCommits unless the catalog has these snapshots. Call it between writes.
func (c *Catalog) Require(snapshots []jobs.Snapshot) { c.required = snapshots }

// RequireRead also requires a snapshot that has just been read, so that no rows are committed from one that a failover has lost.
func (c *Catalog) RequireRead(ctx context.Context, id int64) error {
	if len(c.required) == 0 || !c.postgres || slices.ContainsFunc(c.required, func(s jobs.Snapshot) bool { return s.ID == id }) {
		return nil
	}
	chain, err := c.chainBesideTransaction(ctx, []jobs.Snapshot{{ID: id}})
	if err == nil {
		c.required = append(slices.Clip(c.required), jobs.Snapshot{ID: id, Time: chain.found[id].Time})
	} else if errors.Is(err, errPoolExhausted) {
		return nil // The script's own earlier commits are still required.
	}
	return err
}

// CheckRequired is the last step before a commit.
func (c *Catalog) CheckRequired(ctx context.Context) error {
	if len(c.required) == 0 {
		return nil
	}
	chain, err := c.chainBesideTransaction(ctx, c.required)
	switch {
	case err != nil:
		// The caller tries again, as when the connection is lost during COMMIT.
		return CommitError{err}
	case !chain.HasAll(c.required):
		return ErrLostCommits
	}
	return nil
}

var errPoolExhausted = errors.New("no further connection to the catalog is free")

// chainBesideTransaction waits only connectionLimit, since the caller holds another of the catalog's connections.
func (c *Catalog) chainBesideTransaction(ctx context.Context, wanted []jobs.Snapshot) (Chain, error) {
	if !c.postgres {
		return c.Chain(ctx, wanted)
	}
	// The random part lets one of several such writers give way first.
	bounded, cancel := context.WithTimeout(ctx, connectionLimit+rand.N(connectionLimit))
	defer cancel()
	chain, err := c.Chain(bounded, wanted)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		err = errPoolExhausted
	}
	return chain, err
}
