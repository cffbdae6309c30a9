package commit

import (
	"context"
	"crypto/rand"
	"database/sql"
	"time"

	"github.com/millrace/millrace/internal/catalog"
)

// Transaction is statements that are not a managed write, to be committed with the run's name
// and with the lake's files guarded. It has no receipt, so another attempt of the
// run will make the same change again.
type Transaction struct {
	Origin catalog.Origin
	// Lakes are those that Body may write.
	Lakes []*Lake
	// Deletes says that Body may delete or update rows.
	Deletes bool
	// Repeatable says that Body writes nothing but Lakes, so that their catalogs
	// can tell whether a failed commit must be made again.
	Repeatable bool
	// Table is the only one written, if that is known.
	Table catalog.Table
	// DataVersion is for a Body that rewrites files and changes no row, and which fills it in.
	DataVersion *catalog.TableVersion
	// Body runs the statements. It is called again for each try.
	Body func(context.Context) error
}

// Run runs the transaction on conn, and returns what it changed in each catalog.
func (t Transaction) Run(ctx context.Context, conn *sql.Conn) (map[*catalog.Catalog][]catalog.Change, error) {
	r := &transactionRun{Transaction: t, conn: conn, info: catalog.CommitInfo{Origin: t.Origin, Token: rand.Text(), DataVersion: t.DataVersion}}
	for {
		start := time.Now()
		changes, err := r.try(ctx)
		if !catalog.IsCommitError(err) {
			return changes, err
		}
		if r.retries.Again(ctx, start) && r.Repeatable {
			continue
		}
		var committed bool
		findErr := r.retries.RetryRead(ctx, func() (err error) {
			changes, committed, err = r.find(ctx)
			return err
		})
		if findErr == nil && committed {
			return changes, nil
		}
		return nil, err
	}
}

type transactionRun struct {
	Transaction
	conn    *sql.Conn
	info    catalog.CommitInfo
	retries catalog.Retries
	// before holds each catalog's snapshot from before the first try.
	before map[*catalog.Catalog]int64
}

func (r *transactionRun) try(ctx context.Context) (map[*catalog.Catalog][]catalog.Change, error) {
	for _, c := range catalogsOf(r.Lakes) {
		unlock, err := c.LockWriters(ctx, r.retries)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	var changes map[*catalog.Catalog][]catalog.Change
	var committed bool
	// The search comes after the snapshot is pinned. A commit that comes later than
	// that takes the next snapshot's number, and so makes this try's commit fail.
	err := r.retries.RetryRead(ctx, func() (err error) {
		if err = r.begin(ctx); err == nil && r.retries.Failures > 0 {
			changes, committed, err = r.find(ctx)
		}
		if err != nil {
			Rollback(ctx, r.conn)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if committed {
		Rollback(ctx, r.conn)
		return changes, nil
	}
	added := make([]*NewFiles, len(r.Lakes))
	for i, l := range r.Lakes {
		added[i] = l.TrackNewFiles(r.Table)
		defer added[i].Stop()
	}
	if err = r.Body(ctx); err == nil {
		err = Request{Lakes: r.Lakes, Info: r.info, Message: "run " + r.Origin.Run, Files: added, Deletes: r.Deletes, Retries: r.retries}.Commit(ctx, r.conn)
	}
	if err != nil {
		Rollback(ctx, r.conn)
		return nil, err
	}
	if changes, _, err = r.find(context.WithoutCancel(ctx)); err != nil {
		return nil, catalog.AfterCommitError{Cause: err}
	}
	return changes, nil
}

func (r *transactionRun) begin(ctx context.Context) error {
	if _, err := r.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	snapshots := map[*catalog.Catalog]int64{}
	for _, l := range r.Lakes {
		snapshot, err := l.Snapshot(ctx, r.conn)
		if err != nil {
			return err
		}
		snapshots[l.Catalog] = snapshot
	}
	if r.before == nil {
		r.before = snapshots
	}
	return nil
}

// find looks for the snapshot that carries this transaction's commit info.
func (r *transactionRun) find(ctx context.Context) (map[*catalog.Catalog][]catalog.Change, bool, error) {
	for c, before := range r.before {
		changes, committed, err := c.FindCommit(ctx, before, r.info)
		if err != nil || committed {
			return map[*catalog.Catalog][]catalog.Change{c: changes}, committed, err
		}
	}
	return nil, false, nil
}
