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
	// Leading are rows that are written before the staged ones, in order, and in the same commit.
	Leading []Part
	// WidensDecimals lets a DECIMAL gain digits, as it would if it were Inferred.
	WidensDecimals bool
	// Converts holds, for a text column that the staged rows give another type, the SQL that reads its stored values as that type.
	Converts map[string]string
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

// Part is staged rows with columns of their own, such as the changes from before a source table was altered. The fields are those of Write.
type Part struct {
	Staged string
	Keys   []string
	Mirror *Mirror
}

func (w Write) withPart(p Part) Write {
	w.Staged, w.Keys, w.Mirror = p.Staged, p.Keys, p.Mirror
	return w
}

func (w Write) parts() []Part {
	return append(slices.Clip(w.Leading), Part{Staged: w.Staged, Keys: w.Keys, Mirror: w.Mirror})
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
	outcomes, err := l.WriteAll(ctx, conn, []Write{w})
	return outcomes[0], err
}

// WriteAll makes the writes of several tables in one commit, each as Write would. Their tests run once all are written.
// They must have one Origin, and may only mirror or append. An error that one of them has caused is a *TableError.
func (l *Lake) WriteAll(ctx context.Context, conn *sql.Conn, writes []Write) ([]Outcome, error) {
	outcomes, writing := make([]Outcome, len(writes)), writer{lake: l, conn: conn}
	for i, w := range writes {
		if len(writes) > 1 && (w.Mirror == nil && !w.Strategy.Properties().Appends || w.Quarantine != nil || w.Streams || w.Partition != "" || w.Origin != writes[0].Origin) {
			return outcomes, fmt.Errorf("%s cannot share a commit with other tables", w.Table)
		}
		table := &tableWrite{Write: w, outcome: &outcomes[i]}
		if done, err := l.inspectRows(ctx, conn, table); err != nil {
			return outcomes, table.failure(err)
		} else if !done {
			writing.tables = append(writing.tables, table)
		}
	}
	if len(writing.tables) == 0 {
		return outcomes, nil
	}
	err := writing.run(ctx)
	if cause, ofOneTable := errors.AsType[*TableError](err); err != nil {
		for i, outcome := range outcomes {
			if outcomes[i] = (Outcome{}); ofOneTable && cause.Table == writes[i].Table {
				outcomes[i].Tests = outcome.Tests
			}
		}
	}
	return outcomes, err
}

// TableError says which table's write has failed.
type TableError struct {
	Table Table
	Cause error
}

func (e *TableError) Error() string { return e.Cause.Error() }

func (e *TableError) Unwrap() error { return e.Cause }

// inspectRows does all that comes before a write's transaction. It reports whether the write needs none, and then gives it its outcome.
func (l *Lake) inspectRows(ctx context.Context, conn *sql.Conn, w *tableWrite) (done bool, err error) {
	w.Strategy = cmp.Or(w.Strategy, assets.Replace)
	if strategies[w.Strategy] == nil || w.Partition != "" && !w.Strategy.Properties().Partitionable {
		return false, fmt.Errorf("%s cannot be written with the strategy %s", w.Table, w.Strategy)
	}
	if w.Mirror != nil && (!w.Strategy.Properties().Keyed || w.Partition != "" || w.OrderBy != "") {
		return false, fmt.Errorf("%s can mirror a table only by key, with no partitions and no order_by", w.Table)
	}
	if w.Streams {
		if w.Write, err = l.stageUnlessStreamed(ctx, conn, w.Write); err != nil {
			return false, err
		}
	}
	if w.bad, err = l.findBadRows(ctx, conn, w.Write); err != nil {
		// An input that has been loaded is not judged again.
		if *w.outcome, done, _ = l.Written(ctx, conn, w.Write); done {
			return true, nil
		}
		return false, err
	}
	if w.Group != 0 && w.bad != nil && w.bad.count > 0 {
		return false, errUngroup("the quarantine's limit holds for each")
	}
	var rows batch
	for _, part := range w.parts() {
		if w.Staged != "" || w.Quarantine == nil {
			if rows, err = inspectBatch(ctx, conn, w.withPart(part)); err != nil {
				return false, err
			}
		}
		w.batches = append(w.batches, rows)
	}
	// A source table may well have one JSON column of that name.
	if rows.isEmptyFile() && w.Strategy != restoring && !w.hasSource() {
		if w.bad == nil || w.bad.count == 0 || w.Strategy.Properties().Replaces || w.Rebuild {
			*w.outcome, err = l.writeEmptyFile(ctx, conn, w.Write)
			return true, err
		}
		w.Staged = ""
	}
	if w.Staged != "" {
		return false, nil
	}
	if id, _, err := l.catalog().Latest(ctx, w.Table); err != nil || id != "" {
		return false, err
	}
	*w.outcome, err = l.writeBadRowsAlone(ctx, conn, w.Write)
	return true, err
}

// hasSource is true of a write of a script that gives each source table a table of its own.
func (w Write) hasSource() bool { return w.Provenance != nil && w.Provenance.Source != "" }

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
	if err := w.refuseStaleAttempt(state); err != nil {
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

// refuseStaleAttempt stops an attempt that has several tables to write, once a later attempt has written one of them.
// That one may have had fewer batches, so the other tables have no receipt to keep this one's old rows out.
func (w Write) refuseStaleAttempt(state catalog.TableState) error {
	if earlier := state.Earlier; w.hasSource() && earlier != nil && earlier.Run == w.Origin.Run && earlier.Attempt > w.Origin.Attempt {
		return fmt.Errorf("attempt %d of this run has already written %s", earlier.Attempt, w.Table)
	}
	return nil
}

// earlierOutcome gives the outcome that an earlier receipt stands for.
func (l *Lake) earlierOutcome(ctx context.Context, conn *sql.Conn, w Write, state catalog.TableState) (outcome Outcome, err error) {
	if err := w.refuseStaleAttempt(state); err != nil {
		return Outcome{}, err
	}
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
		Shadow: *cmp.Or(w.shadow, &catalog.ShadowRecords{}), Replaces: w.Strategy.Properties().Replaces,
	}
}
