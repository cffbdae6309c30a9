package lake

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// errConflict marks a try that failed before its commit for a reason that may not recur.
var errConflict = errors.New("the write conflicted with another")

// writer carries the writes of one commit through its tries.
type writer struct {
	lake    *Lake
	conn    *sql.Conn
	tables  []*tableWrite
	retries catalog.Retries
}

// tableWrite is one table's share of a commit.
type tableWrite struct {
	Write
	// batches has one for each of the write's parts.
	batches []batch
	outcome *Outcome

	// The rest is that of the present try. objects are those of the receipt, unless the table is made anew.
	state      catalog.TableState
	objects    []string
	target     *target
	quarantine *quarantineWrite
	done       effect
}

func (w *tableWrite) failure(err error) error {
	if err == nil {
		return nil
	}
	return &TableError{Table: w.Table, Cause: err}
}

func (w *tableWrite) changed() bool { return w.done != effect{} }

// nameOf says which tables a commit writes.
func nameOf(tables []*tableWrite) string {
	if len(tables) > 1 {
		return fmt.Sprintf("%s and %s", tables[0].Table, counted(int64(len(tables)-1), "other table"))
	}
	return tables[0].Table.String()
}

func (w *writer) run(ctx context.Context) error {
	began := time.Now()
	if first := w.tables[0]; first.Partition != "" {
		defer w.lake.catalog().LockTable(ctx, first.Table)()
	}
	for {
		start := time.Now()
		err := w.try(ctx)
		if !catalog.IsCommitError(err) && !errors.Is(err, errConflict) {
			for _, table := range w.tables {
				table.outcome.Took = time.Since(began)
			}
			return err
		}
		// The error's wording proves nothing. The receipts say what happened.
		if !w.retries.Again(ctx, start) {
			if unwritten, readErr := w.readStates(ctx); readErr == nil && len(unwritten) == 0 {
				return nil
			}
			return fmt.Errorf("commit to %s: %w", nameOf(w.tables), cmp.Or(ctx.Err(), err))
		}
	}
}

// readStates gives the tables that have no receipt for their write, and gives the others their outcomes.
func (w *writer) readStates(ctx context.Context) (unwritten []*tableWrite, err error) {
	loads := make([]catalog.Load, len(w.tables))
	for i, table := range w.tables {
		if loads[i] = table.load(); table.Mirror != nil && len(table.Keys) > 0 {
			loads[i].Key = table.Keys[0]
		}
	}
	states, err := w.lake.catalog().ReadStates(ctx, loads)
	for i := 0; i < len(states) && err == nil; i++ {
		table := w.tables[i]
		if table.state, *table.outcome = states[i], (Outcome{}); table.state.Earlier == nil {
			unwritten = append(unwritten, table)
		} else {
			*table.outcome, err = w.lake.earlierOutcome(ctx, w.conn, table.Write, table.state)
		}
	}
	return unwritten, err
}

func (w *writer) try(ctx context.Context) error {
	unlock, err := w.lake.catalog().LockWriters(ctx, w.retries)
	if err != nil {
		return err
	}
	defer unlock()

	// The receipts are read before BEGIN, so the transaction sees every commit that
	// they count. Any commit that they miss has taken a sequence number, and defeats ours.
	var tables []*tableWrite
	err = w.retries.RetryRead(ctx, func() (err error) {
		tables, err = w.readStates(ctx)
		return err
	})
	if err != nil || len(tables) == 0 {
		return err
	}
	err = w.lake.ReadTogether(ctx, func(l *Lake) error {
		err := l.refuseLoadedObjects(ctx, tables)
		for i := 0; i < len(tables) && err == nil; i++ {
			err = tables[i].failure(tables[i].checkHistory(ctx, l, w.conn))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err = w.transact(ctx, tables); err != nil && w.mayBeConflict(ctx, tables, err) {
		return fmt.Errorf("%w: %w", errConflict, err)
	}
	return err
}

// checkHistory holds the write against the table's earlier ones.
func (w *tableWrite) checkHistory(ctx context.Context, l *Lake, conn *sql.Conn) error {
	if err := l.refuseLoadedPositions(ctx, w.Write, w.state); err != nil {
		return err
	}
	followed, err := l.followEdits(ctx, conn, w.Write, w.state)
	if err != nil {
		return err
	}
	w.Write = followed
	if w.objects, err = l.addedObjects(ctx, w.Write, w.state); err != nil {
		return catalog.CommitError{Cause: err}
	}
	return nil
}

// mayBeConflict reports whether an error before the commit may come from the catalog
// or from another writer, rather than from the rows.
func (w *writer) mayBeConflict(ctx context.Context, tables []*tableWrite, err error) bool {
	if catalog.IsCommitError(err) || ctx.Err() != nil {
		return false
	}
	moved := slices.ContainsFunc(tables, func(table *tableWrite) bool {
		id, sequence, err := w.lake.catalog().Latest(ctx, table.Table)
		return err != nil || sequence != table.state.Sequence || id != table.state.TableID
	})
	_, failed := jobs.AsFailure(err)
	// After a lost connection, DuckDB may hand out other dead ones from its pool.
	return moved || !failed && (catalog.IsBusy(err) || w.retries.Failures > 0)
}

func (w *writer) transact(ctx context.Context, tables []*tableWrite) (err error) {
	attached := &commit.Lake{Alias: w.lake.Alias, Catalog: w.lake.catalog(), Folder: w.lake.Folder, CutOff: w.lake.CutOff}
	var only Table
	if len(tables) == 1 {
		only = tables[0].Table
	}
	added := attached.TrackNewFiles(only)
	defer added.Stop()
	for _, table := range tables {
		if table.quarantine, err = w.lake.beginQuarantine(ctx, w.conn, attached, table.Write); err != nil {
			return err
		}
		defer table.quarantine.stop()
	}
	if _, err := w.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	if err := w.writeAndTest(ctx, tables); err != nil {
		commit.Rollback(ctx, w.conn)
		return err
	}
	if !slices.ContainsFunc(tables, func(table *tableWrite) bool { return table.changed() || table.quarantine.hasChanged() }) {
		return w.insertReceipts(ctx, attached, tables)
	}
	return w.commit(ctx, attached, added, tables)
}

// writeAndTest tests no table before all are written, since a test may read several.
func (w *writer) writeAndTest(ctx context.Context, tables []*tableWrite) (err error) {
	for _, table := range tables {
		table.target = w.lake.target(w.conn, table.Write, table.state)
		if table.done, err = table.target.writeParts(ctx, table.state, table.batches); err == nil {
			err = table.quarantine.apply(ctx, table.state.TableID == "")
		}
		if err != nil {
			return table.failure(err)
		}
	}
	for _, table := range tables {
		test := table.target.runTests
		if table.shadow != nil && table.Partition != "" && len(table.Tests) > 0 {
			test = table.target.testPartitions
		}
		if table.outcome.Tests, err = test(ctx); err != nil {
			return table.failure(err)
		}
	}
	return nil
}

// receipt completes the outcome of a table that has been written, but for its snapshots, and gives its receipt.
func (w *tableWrite) receipt() *catalog.Receipt {
	t, view := w.target, w.state.CurrentView
	*w.outcome = t.describe(Outcome{
		Rows: w.done.rows, Created: w.state.TableID == "", LastChange: w.state.LastChange, Tests: w.outcome.Tests,
		HasCurrentView: view == "view" && (!w.Rebuild || t.keepsHistory()) || view == "" && t.keepsHistory(),
	})
	if w.Quarantine != nil {
		w.outcome.Rows.Quarantined, w.outcome.Rows.AlreadyQuarantined, w.outcome.KeptOpen = w.bad.count, w.quarantine.repeated, t.open
	}
	next := w.load().Receipt()
	next.Sequence, next.Rows, next.MinHash = w.state.Sequence+1, w.outcome.Rows, w.batches[0].minHash
	next.TableUnchanged, next.QuarantineChanged = !w.changed(), w.quarantine.hasChanged()
	if !t.created {
		next.Objects = w.objects
	}
	return &next
}

// insertReceipts ends a transaction that has changed nothing.
func (w *writer) insertReceipts(ctx context.Context, attached *commit.Lake, tables []*tableWrite) error {
	seen, err := attached.Snapshot(ctx, w.conn)
	if commit.Rollback(ctx, w.conn); err != nil {
		return err
	}
	if err := w.lake.catalog().CheckRequired(ctx); err != nil {
		return err
	}
	var states []catalog.TableState
	var receipts []*catalog.Receipt
	for _, table := range tables {
		states, receipts = append(states, table.state), append(receipts, table.receipt())
	}
	if err := w.lake.catalog().InsertReceipts(ctx, states, seen, tables[0].Origin, receipts); err != nil {
		return catalog.CommitError{Cause: err}
	}
	return nil
}

func (w *writer) commit(ctx context.Context, attached *commit.Lake, added *commit.NewFiles, tables []*tableWrite) error {
	first := tables[0]
	end := commit.Request{Lakes: []*commit.Lake{attached}, Message: fmt.Sprintf("%s %s in run %s", first.Strategy, nameOf(tables), first.Origin.Run), Retries: w.retries}
	if slices.ContainsFunc(tables, (*tableWrite).changed) {
		end.Files = []*commit.NewFiles{added}
	}
	var receipts []*catalog.Receipt
	for _, table := range tables {
		t, rows := table.target, table.done.rows
		// DuckLake's own retry would commit a replace that only inserts beside a write that it has not seen, and later slices would keep that.
		end.Deletes = end.Deletes || rows.Updated+rows.Deleted > 0 || t.rewritten || table.Strategy == assets.Replace && table.Partition == "" && !t.created
		table.quarantine.addTo(&end)
		receipts = append(receipts, table.receipt())
	}
	end.Info = catalog.CommitInfo{Origin: first.Origin}.WithReceipts(receipts)
	if err := end.Commit(ctx, w.conn); err != nil {
		commit.Rollback(ctx, w.conn)
		return err
	}
	// The lake's newest snapshot may be another writer's by now. This one belongs to our attachment.
	own, err := catalog.QueryRow(context.WithoutCancel(ctx), w.conn, "FROM ducklake_last_committed_snapshot("+catalog.Literal(w.lake.Alias)+")")
	if err != nil {
		return catalog.CommitError{Cause: err}
	}
	for _, table := range tables {
		if table.changed() {
			table.outcome.Snapshot, table.outcome.LastChange = own.Int(0), own.Int(0)
		}
		if table.quarantine.hasChanged() {
			table.outcome.QuarantineSnapshot = own.Int(0)
		}
	}
	return nil
}
