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
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// Write is a managed write of staged rows.
type Write struct {
	Origin Origin
	Table  Table
	// Strategy is Replace if empty. Keys are the columns by which Merge and History match rows.
	Strategy assets.Strategy
	Keys     []string
	Rules
	// Tests run before the commit, even if no row has changed.
	Tests []Test
	// Partition is the key of the only partition that the write touches, or empty for a table that has none.
	Partition string
	// Staged is the name of the temporary table that holds the rows.
	Staged string
	// Streams says that Staged is a view, which reads no lake. An append of rows that have the table's types then makes no copy of them.
	Streams bool
	// Input and Versions together identify where the rows came from, and a table
	// takes each pair once. Input is fixed for a run, and empty means the run itself.
	// Versions may differ from one attempt to the next.
	Input, Versions string
	// Objects identifies each object of a glob that was staged. A table takes each once.
	Objects []string
	// Aliases are further identities that the table has taken after this write, whether or not it had before.
	Aliases []string
	// Ranges are the source positions of the staged records, and of those that LoadedRanges had left out. A table takes each once.
	Ranges []triggers.Range
	// Loaded says that the table has the staged rows already, so that an append leaves only its receipt.
	Loaded bool
	// LoadedBefore, if set, decides Loaded for an append whose table, or partition, another strategy may have written last.
	LoadedBefore func(context.Context) (bool, error)
	// Inferred names the staged columns whose types nobody declared. The table's columns widen to hold their values, if that loses nothing.
	Inferred []string
	// Respelled names those that were parsed from text which a cast would not give back. A text column refuses them.
	Respelled []string
	// Group is set when the rows are those of several inputs.
	Group Group
	// Slice is set when the rows replace only some of the table's.
	Slice *Slice
	// Ordered has a replace that changes anything write all the rows, in their staged order.
	Ordered bool
	// Mirror is set when the rows are what has changed in a source table.
	Mirror *Mirror
	// Quarantine, if set, takes the bad rows. Staged may then be empty, for an input that has no other.
	Quarantine *Quarantine
	// Provenance, if set, is committed with the rows.
	Provenance *provenance.Record

	restores catalog.RestorePoint
	lookup   positionLookup
	bad      *badRows
	// last is the table's last write, and conflict how a rebuild departs from it. They are set only beside Provenance.
	last     provenance.LastWrite
	conflict provenance.Conflict
	// shadow is set if the staged rows are a whole shadow table, with the columns that writes add.
	shadow *catalog.ShadowRecords
}

// Generates reports whether the write itself fills a column of its table, which the staged rows then lack.
func (w Write) Generates(c Column) bool {
	return w.Partition != "" && isPartitionColumn(c) || w.Strategy.Properties().KeepsHistory && isHistoryColumn(c)
}

// Rules refine a strategy.
type Rules struct {
	// OrderBy is the column whose greatest value marks a key's latest row.
	OrderBy string
	// Track, if set, holds the only columns in which a change makes a new version.
	Track []string
	// CloseDeletes closes the versions whose keys the batch lacks.
	CloseDeletes bool
	// OnSchemaChange is add, sync or ignore. Anything else keeps the schema frozen.
	OnSchemaChange string
	// Rebuild makes the table anew from these rows, whatever the strategy.
	Rebuild bool
	// Keep is what a rebuild must not lose.
	Keep jobs.Keep
	// CanBackfill says that the query can make past partitions, so a rebuild that partitions the table notes how far back its rows went.
	CanBackfill bool
	// Force loads an input that another run has, and lets a rebuild discard what it cannot make again.
	Force bool
}

// Reloads reports whether an input is loaded even though another run has loaded it.
func (r Rules) Reloads() bool { return r.Force || r.Rebuild }

// Outcome is what became of a write.
type Outcome struct {
	// Snapshot is the commit that this run made, in any attempt, or 0 if it changed nothing.
	Snapshot int64
	Rows     jobs.Rows
	// AlreadyLoaded says that another run had written the same input.
	AlreadyLoaded bool
	// Created says that this attempt found no table, and made it.
	Created bool
	// LastChange is the snapshot of the newest managed change to the table, or to its partition.
	LastChange int64
	// Size and Columns describe the table, or its partition, after the write.
	Size    int64
	Columns []Column
	Drift   Drift
	// Tests is also set beside the failure of one.
	Tests []TestOutcome
	// HasCurrentView says that the view Table.Current is there, and so changes with the table.
	HasCurrentView bool
	// QuarantineSnapshot is the commit with which this run changed the table Table.Quarantine, or 0.
	QuarantineSnapshot int64
	// KeptOpen counts the keys that CloseDeletes did not close, since a bad row may have them.
	KeptOpen int64
	// Took is the time of the transaction, with its waits and tries.
	Took time.Duration
}

// Write makes the staged rows take effect once. conn must have no open transaction.
// A fault in the rows has the code diagnostic.InvalidData, and changes nothing.
func (l *Lake) Write(ctx context.Context, conn *sql.Conn, w Write) (Outcome, error) {
	w.Strategy = cmp.Or(w.Strategy, assets.Replace)
	if strategies[w.Strategy] == nil || w.Partition != "" && !w.Strategy.Properties().Partitionable {
		return Outcome{}, fmt.Errorf("%s cannot be written with the strategy %s", w.Table, w.Strategy)
	}
	if w.Mirror != nil && (!w.Strategy.Properties().Keyed || w.Partition != "" || w.OrderBy != "") {
		return Outcome{}, fmt.Errorf("%s can mirror a table only by key, with no partitions and no order_by", w.Table)
	}
	var err error
	if w.Streams {
		if w, err = l.stageUnlessStreamed(ctx, conn, w); err != nil {
			return Outcome{}, err
		}
	}
	if w.bad, err = l.findBadRows(ctx, conn, w); err != nil {
		// An input that has been loaded is not judged again.
		if outcome, done, _ := l.Written(ctx, conn, w); done {
			return outcome, nil
		}
		return Outcome{}, err
	}
	if w.Group != 0 && w.bad != nil && w.bad.count > 0 {
		return Outcome{}, errUngroup("the quarantine's limit holds for each")
	}
	var rows batch
	if w.Staged != "" || w.Quarantine == nil {
		if rows, err = inspectBatch(ctx, conn, w); err != nil {
			return Outcome{}, err
		}
	}
	if rows.isEmptyFile() && w.Strategy != restoring {
		if w.bad == nil || w.bad.count == 0 || w.Strategy.Properties().Replaces || w.Rebuild {
			return l.writeEmptyFile(ctx, conn, w)
		}
		w.Staged = ""
	}
	if w.Staged == "" {
		if id, _, err := l.catalog().Latest(ctx, w.Table); err != nil {
			return Outcome{}, err
		} else if id == "" {
			return l.writeBadRowsAlone(ctx, conn, w)
		}
	}
	began := time.Now()
	if w.Partition != "" {
		defer l.catalog().LockTable(ctx, w.Table)()
	}
	writing := writer{lake: l, conn: conn, write: w, batch: rows}
	for {
		start := time.Now()
		outcome, err := writing.try(ctx)
		if !catalog.IsCommitError(err) && !errors.Is(err, errConflict) {
			outcome.Took = time.Since(began)
			return outcome, err
		}
		// The error's wording proves nothing. The receipts say what happened.
		if !writing.retries.Again(ctx, start) {
			if outcome, done, _ := l.Written(ctx, conn, w); done {
				return outcome, nil
			}
			return Outcome{}, fmt.Errorf("commit to %s: %w", w.Table, cmp.Or(ctx.Err(), err))
		}
	}
}

// writeEmptyFile changes nothing. It needs no receipt, since no later attempt would either.
func (l *Lake) writeEmptyFile(ctx context.Context, conn *sql.Conn, w Write) (Outcome, error) {
	if w.Strategy.Properties().Replaces || w.Rebuild {
		return Outcome{}, diagnostic.InvalidData.Errorf("the query read an empty JSON file, which has no columns with which to replace %s", w.Table).
			WithFix("land no file when there are no rows, or name the columns, as in read_json(…, columns = {id: 'BIGINT'})")
	}
	return l.Unchanged(ctx, conn, w)
}

// Unchanged gives the outcome of a write that has nothing to load.
func (l *Lake) Unchanged(ctx context.Context, conn *sql.Conn, w Write) (Outcome, error) {
	state, err := l.catalog().ReadState(ctx, w.load())
	if err != nil || state.TableID == "" {
		return Outcome{}, err
	}
	state.Earlier = &catalog.EarlierWrite{Run: w.Origin.Run}
	return l.earlierOutcome(ctx, conn, w, state)
}

// Written gives the outcome of a write that needs no doing, and reports whether
// this is one. It does not use the staged rows, so it may be asked before staging.
func (l *Lake) Written(ctx context.Context, conn *sql.Conn, w Write) (Outcome, bool, error) {
	state, err := l.catalog().ReadState(ctx, w.load())
	if err != nil || state.Earlier == nil {
		return Outcome{}, false, err
	}
	outcome, err := l.earlierOutcome(ctx, conn, w, state)
	return outcome, err == nil, err
}

// earlierOutcome gives the outcome that an earlier receipt stands for.
func (l *Lake) earlierOutcome(ctx context.Context, conn *sql.Conn, w Write, state catalog.TableState) (outcome Outcome, err error) {
	outcome = Outcome{AlreadyLoaded: state.Earlier.Run != w.Origin.Run, LastChange: state.LastChange, HasCurrentView: state.CurrentView == "view"}
	if !outcome.AlreadyLoaded {
		outcome.Snapshot, outcome.Rows = state.Earlier.Snapshot, state.Earlier.Rows
		if (w.Quarantine != nil || w.bad != nil) && state.Earlier.Sequence > 0 {
			if outcome.Rows, outcome.QuarantineSnapshot, err = l.catalog().Quarantined(ctx, w.load(), *state.Earlier); err != nil {
				return Outcome{}, err
			}
		}
	}
	t := l.target(conn, w, state)
	err = catalog.RetryOnBusy(ctx, func() error { return t.inspect(ctx) })
	return t.describe(outcome), err
}

func (w Write) load() catalog.Load {
	return catalog.Load{
		Origin: w.Origin, Table: w.Table, Partition: w.Partition, Input: w.Input, Versions: w.Versions, Objects: slices.Concat(w.Objects, w.Aliases), Ranges: w.Ranges,
		Provenance: w.Provenance, Restores: w.restores, Reloads: w.Reloads(), MayHaveView: w.Strategy.Properties().KeepsHistory || w.Strategy == restoring || w.Rebuild,
		Shadow: *cmp.Or(w.shadow, &catalog.ShadowRecords{}),
	}
}

// errConflict marks a try that failed before its commit for a reason that may not recur.
var errConflict = errors.New("the write conflicted with another")

// writer carries one write through its tries.
type writer struct {
	lake    *Lake
	conn    *sql.Conn
	write   Write
	batch   batch
	retries catalog.Retries
}

func (w *writer) try(ctx context.Context) (Outcome, error) {
	unlock, err := w.lake.catalog().LockWriters(ctx, w.retries)
	if err != nil {
		return Outcome{}, err
	}
	defer unlock()

	// The receipts are read before BEGIN, so the transaction sees every commit that
	// they count. Any commit that they miss has taken the sequence number, and defeats ours.
	var state catalog.TableState
	var outcome Outcome
	err = w.retries.RetryRead(ctx, func() (err error) {
		if state, err = w.lake.catalog().ReadState(ctx, w.write.load()); err == nil && state.Earlier != nil {
			outcome, err = w.lake.earlierOutcome(ctx, w.conn, w.write, state)
		}
		return err
	})
	if err != nil || state.Earlier != nil {
		return outcome, err
	}
	if err := w.lake.refuseLoadedObjects(ctx, w.write); err != nil {
		return Outcome{}, err
	}
	if err := w.lake.refuseLoadedPositions(ctx, w.write, state); err != nil {
		return Outcome{}, err
	}
	if w.write, err = w.lake.followEdits(ctx, w.conn, w.write, state); err != nil {
		return Outcome{}, err
	}
	next := w.write.load().Receipt()
	next.Sequence = state.Sequence + 1
	if outcome, err = w.transact(ctx, state, next); err != nil && w.mayBeConflict(ctx, state, err) {
		return Outcome{}, fmt.Errorf("%w: %w", errConflict, err)
	}
	return outcome, err
}

// mayBeConflict reports whether an error before the commit may come from the catalog
// or from another writer, rather than from the rows.
func (w *writer) mayBeConflict(ctx context.Context, before catalog.TableState, err error) bool {
	if catalog.IsCommitError(err) || ctx.Err() != nil {
		return false
	}
	now, readErr := w.lake.catalog().ReadState(ctx, w.write.load())
	moved := readErr != nil || now.Sequence != before.Sequence || now.TableID != before.TableID
	_, failed := jobs.AsFailure(err)
	// After a lost connection, DuckDB may hand out other dead ones from its pool.
	return moved || !failed && (catalog.IsBusy(err) || w.retries.Failures > 0)
}

func (w *writer) transact(ctx context.Context, state catalog.TableState, next catalog.Receipt) (Outcome, error) {
	objects, err := w.lake.addedObjects(ctx, w.write, state)
	if err != nil {
		return Outcome{}, catalog.CommitError{Cause: err}
	}
	attached := &commit.Lake{Alias: w.lake.Alias, Catalog: w.lake.catalog(), Folder: w.lake.Folder, CutOff: w.lake.CutOff}
	added := attached.TrackNewFiles(w.write.Table)
	defer added.Stop()
	quarantine, err := w.lake.beginQuarantine(ctx, w.conn, attached, w.write)
	if err != nil {
		return Outcome{}, err
	}
	defer quarantine.stop()
	if _, err := w.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return Outcome{}, err
	}
	t := w.lake.target(w.conn, w.write, state)
	done, err := t.write(ctx, state, w.batch)
	if err == nil {
		err = quarantine.apply(ctx, state.TableID == "")
	}
	var tests []TestOutcome
	if err == nil && w.write.shadow != nil && w.write.Partition != "" && len(w.write.Tests) > 0 {
		tests, err = t.testPartitions(ctx)
	} else if err == nil {
		tests, err = t.runTests(ctx)
	}
	if err != nil {
		commit.Rollback(ctx, w.conn)
		return Outcome{Tests: tests}, err
	}
	outcome := t.describe(Outcome{
		Rows: done.rows, Created: state.TableID == "", LastChange: state.LastChange, Tests: tests,
		HasCurrentView: state.CurrentView == "view" && (!w.write.Rebuild || t.keepsHistory()) || state.CurrentView == "" && t.keepsHistory(),
	})
	if !t.created {
		next.Objects = objects
	}
	changed := done != effect{}
	if w.write.Quarantine != nil {
		outcome.Rows.Quarantined, outcome.Rows.AlreadyQuarantined, outcome.KeptOpen = w.write.bad.count, quarantine.repeated, t.open
	}
	if !changed && !quarantine.hasChanged() {
		seen, err := attached.Snapshot(ctx, w.conn)
		commit.Rollback(ctx, w.conn)
		if err != nil {
			return Outcome{}, err
		}
		if err := w.lake.catalog().CheckRequired(ctx); err != nil {
			return Outcome{}, err
		}
		if err := w.lake.catalog().InsertReceipt(ctx, state, seen, w.write.Origin, next); err != nil {
			return Outcome{}, catalog.CommitError{Cause: err}
		}
		return outcome, nil
	}

	next.Rows, next.MinHash = outcome.Rows, w.batch.minHash
	end := commit.Request{
		Lakes:   []*commit.Lake{attached},
		Info:    catalog.CommitInfo{Origin: w.write.Origin, Receipt: &next},
		Message: fmt.Sprintf("%s %s in run %s", w.write.Strategy, w.write.Table, w.write.Origin.Run),
		Files:   []*commit.NewFiles{added},
		// DuckLake's own retry would commit a replace that only inserts beside a write that it has not seen, and later slices would keep that.
		Deletes: done.rows.Updated+done.rows.Deleted > 0 || t.rewritten || w.write.Strategy == assets.Replace && w.write.Partition == "" && !t.created,
		Retries: w.retries,
	}
	quarantine.addTo(&end, changed)
	if err := end.Commit(ctx, w.conn); err != nil {
		commit.Rollback(ctx, w.conn)
		return Outcome{}, err
	}
	// The lake's newest snapshot may be another writer's by now. This one belongs to our attachment.
	own, err := catalog.QueryRow(context.WithoutCancel(ctx), w.conn, "FROM ducklake_last_committed_snapshot("+catalog.Literal(w.lake.Alias)+")")
	if err != nil {
		return Outcome{}, catalog.CommitError{Cause: err}
	}
	if changed {
		outcome.Snapshot, outcome.LastChange = own.Int(0), own.Int(0)
	}
	if quarantine.hasChanged() {
		outcome.QuarantineSnapshot = own.Int(0)
	}
	return outcome, nil
}
