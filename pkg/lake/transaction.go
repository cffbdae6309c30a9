package lake

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Transaction is a script's own statements, to be committed with the run's name
// and with the lake's files guarded. It has no receipt, so another attempt of the
// run will make the same change again.
type Transaction struct {
	Origin Origin
	// Lakes are those that Body may write.
	Lakes []*Lake
	// Deletes says that Body may delete or update rows.
	Deletes bool
	// Repeatable says that Body writes nothing but Lakes, so that their catalogs
	// can tell whether a failed commit must be made again.
	Repeatable bool
	// Body runs the statements. It is called again for each try.
	Body func(context.Context) error
}

// Run runs the transaction on conn, and returns what it changed in each catalog.
func (t Transaction) Run(ctx context.Context, conn *sql.Conn) (map[*Catalog][]Change, error) {
	return (&transactionRun{Transaction: t, conn: conn}).run(ctx)
}

func (r *transactionRun) run(ctx context.Context) (map[*Catalog][]Change, error) {
	r.stamp = stamp{Origin: r.Origin, Token: rand.Text()}
	for {
		start := time.Now()
		changes, err := r.try(ctx)
		if !isCommitError(err) {
			return changes, err
		}
		if r.contest.lost(ctx, start) && r.Repeatable {
			continue
		}
		var landed bool
		findErr := r.contest.patiently(ctx, func() (err error) {
			changes, landed, err = r.find(ctx)
			return err
		})
		if findErr == nil && landed {
			return changes, nil
		}
		return nil, err
	}
}

type transactionRun struct {
	Transaction
	conn    *sql.Conn
	stamp   stamp
	contest contest
	// table is the only one written, if that is known.
	table Table
	// before holds each catalog's snapshot from before the first try, and snapshots those that this try reads.
	before, snapshots map[*Catalog]int64
}

func (r *transactionRun) try(ctx context.Context) (map[*Catalog][]Change, error) {
	for _, catalog := range catalogsOf(r.Lakes) {
		unlock, err := catalog.lockWriters(ctx, r.contest)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	var changes map[*Catalog][]Change
	var landed bool
	// The search comes after the snapshot is fixed. A commit that lands later than
	// that takes the next snapshot's number, and so defeats this try.
	err := r.contest.patiently(ctx, func() (err error) {
		if err = r.begin(ctx); err == nil && r.contest.losses > 0 {
			changes, landed, err = r.find(ctx)
		}
		if err != nil {
			rollback(ctx, r.conn)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if landed {
		rollback(ctx, r.conn)
		return changes, nil
	}
	added := make([]*additions, len(r.Lakes))
	for i, l := range r.Lakes {
		added[i] = l.trackAdditions(r.table)
		defer added[i].stop()
	}
	if err = r.Body(ctx); err == nil {
		err = ending{lakes: r.Lakes, stamp: r.stamp, message: "run " + r.Origin.Run, added: added, deletes: r.Deletes, contest: r.contest}.commit(ctx, r.conn)
	}
	if err != nil {
		rollback(ctx, r.conn)
		return nil, err
	}
	if changes, _, err = r.find(context.WithoutCancel(ctx)); err != nil {
		return nil, committedError{err}
	}
	return changes, nil
}

// committedError is a failure that came after a commit.
type committedError struct{ cause error }

func (e committedError) Error() string {
	return fmt.Sprintf("the transaction was committed, but what it changed is not known: %v", e.cause)
}

func (r *transactionRun) begin(ctx context.Context) error {
	if _, err := r.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	snapshots := map[*Catalog]int64{}
	for _, l := range r.Lakes {
		snapshot, err := l.Snapshot(ctx, r.conn)
		if err != nil {
			return err
		}
		snapshots[l.Catalog] = snapshot
	}
	if r.snapshots = snapshots; r.before == nil {
		r.before = snapshots
	}
	return nil
}

// find looks for the snapshot that carries this transaction's stamp.
func (r *transactionRun) find(ctx context.Context) (map[*Catalog][]Change, bool, error) {
	for catalog, before := range r.before {
		changes, landed, err := catalog.changesStamped(ctx, strconv.FormatInt(before, 10), strings.TrimSuffix(stamp{Origin: r.Origin, Token: r.stamp.Token}.String(), "}"))
		if err != nil || landed {
			return map[*Catalog][]Change{catalog: changes}, landed, err
		}
	}
	return nil, false, nil
}
