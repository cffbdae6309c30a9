package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// manyTables is the number from which a run is mostly small statements, on which a second thread only spins.
const manyTables = 16

// changedTable is a lake's table that takes the CDC changes of one source table.
type changedTable struct {
	source *batches.Source
	asset  assets.Asset
	// write is complete once staged is set. outcome is final once done is.
	write        lake.Write
	outcome      lake.Outcome
	staged, done bool
}

// writeMirror is the write of a script that mirrors one table. It completes the given write.
func (s *session) writeMirror(ctx context.Context, target *instance.Lake, write *lake.Write) (engine.Result, error) {
	sources, err := s.Events.Sources(false)
	if err != nil {
		return engine.Result{}, err
	}
	table := &changedTable{source: sources[0], asset: s.Managed.Target, write: *write}
	snapshots, _, err := s.writeChanges(ctx, target, []*changedTable{table})
	*write = table.write
	return s.finishWrite(table.asset, table.outcome, snapshots, err)
}

// writeEachTable is the write of a script whose target has {table}. write is what the tables have in common.
func (s *session) writeEachTable(ctx context.Context, target *instance.Lake, write lake.Write) (engine.Result, error) {
	if s.Managed.Shadow != nil || write.Rebuild {
		return engine.Result{}, diagnostic.ScriptError.New("a script that writes each of its trigger's tables has no full refresh").
			WithFixf("run %s, which copies the tables again", diagnostic.Resync.Action()).WithoutRetry()
	}
	sources, err := cmp.Or(s.Events, &batches.Events{}).Sources(true)
	if err != nil {
		return engine.Result{}, err
	}
	sources = slices.DeleteFunc(sources, func(source *batches.Source) bool {
		return s.Events.Written != nil && !s.Events.Written[source.String()]
	})
	tables, names := make([]*changedTable, len(sources)), map[assets.Asset]*batches.Source{}
	for i, source := range sources {
		tables[i] = &changedTable{source: source, asset: s.Managed.Target.ForTable(source.Schema, source.Name), write: write}
		tables[i].write.Table, tables[i].write.Provenance = tableOf(tables[i].asset), &provenance.Record{Source: source.String()}
		taken := []assets.Asset{tables[i].asset}
		if write.Strategy.Properties().KeepsHistory {
			taken = append(taken, tables[i].asset.CurrentView())
		}
		for _, name := range taken {
			if other := names[name]; other != nil {
				return engine.Result{}, diagnostic.TableConflict.Errorf("the source tables %s and %s would both have the name %s", other, source, name).
					WithFix("put {schema} in the target, or add one of them to exclude_tables").WithoutRetry()
			}
			names[name] = source
		}
	}
	snapshots, failed, err := s.writeChanges(ctx, target, tables)
	if err != nil && failed != nil {
		failure := engine.AsFailure(err)
		failure.Message = failed.source.String() + ": " + failure.Message
		return s.finishWrite(failed.asset, failed.outcome, snapshots, locatedError{failure, err})
	} else if err != nil {
		return engine.Result{}, err
	}
	return s.finishEachTable(tables)
}

// writeChanges applies the script's query to the changes of each table, and commits all the rows at once.
// It gives the snapshots that the script read, and beside an error the table that caused it, if one did.
func (s *session) writeChanges(ctx context.Context, target *instance.Lake, tables []*changedTable) (snapshots map[string]int64, failed *changedTable, err error) {
	body, err := sqltext.SplitManaged(s.SQL)
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(s.partsDir())
	if tables, err = s.findPending(ctx, target.Writer(), tables); err != nil || len(tables) == 0 {
		return nil, nil, err
	}
	if len(tables) >= manyTables {
		defer s.useOneThread()()
	}
	// The setup runs once, and each table then gets a trigger_events of its own.
	s.Events = nil
	read, err := s.stage(ctx, body, func(context.Context, sqltext.Statement, map[string]int64) error { return nil })
	if err != nil {
		return nil, nil, err
	}
	tests, err := s.prepareTests(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, t := range tables {
		t.write.Provenance = s.provenanceAt(read.snapshots)
		if s.Managed.Target.IsForEachTable() {
			t.write.Provenance = cmp.Or(t.write.Provenance, &provenance.Record{})
			t.write.Provenance.Source, t.write.Provenance.TablePerPartition = t.source.String(), false
		}
	}
	for {
		if failed, err = s.stageAndCommit(ctx, target, tables, body.Query, tests); err == nil {
			return read.snapshots, nil, nil
		}
		// An SCD type 2 table would like each version, but a later copy must get it past one that it cannot have.
		_, isBadRow := diagnostic.As(err, diagnostic.InvalidData, diagnostic.ScriptError)
		if failed == nil || !isBadRow && !isValueError(err) || !s.Managed.Strategy.Properties().Keyed || !failed.source.SkipToCopy() {
			break
		}
		failed.staged = false
		s.note(fmt.Sprintf("%s lacks the versions from just before its new copy, since they could not be loaded", failed.asset))
	}
	if failed == nil || failed.outcome.Tests == nil {
		err = s.failureIn(body.Query, err)
	}
	if failed != nil && !failed.staged && isValueError(err) && s.Managed.Strategy.Properties().KeepsHistory {
		failure := engine.AsFailure(err)
		failure.Action = failed.write.Resync()
		failure.Fix = fmt.Sprintf("correct the row in the source, and then run %s, since history would keep the bad version too", failure.Action)
	}
	return read.snapshots, failed, err
}

// findPending gives the tables that lack some of their changes, and sorts those out. It gives the others their outcomes.
func (s *session) findPending(ctx context.Context, target *lake.Lake, tables []*changedTable) (pending []*changedTable, err error) {
	var sources []*batches.Source
	var writes []*lake.Write
	for _, t := range tables {
		if s.Attempt > 1 {
			if t.outcome, t.done, err = target.Written(ctx, s.conn, t.write); err != nil {
				return nil, err
			}
		}
		if !t.done {
			pending, sources, writes = append(pending, t), append(sources, t.source), append(writes, &t.write)
		}
	}
	err = batches.FindPending(ctx, target, sources, writes)
	for i := 0; i < len(pending) && err == nil; i++ {
		if len(writes[i].Objects) == 0 {
			err = s.leaveAsLoaded(ctx, target, pending[i])
		}
	}
	if err != nil {
		return nil, err
	}
	skipped, err := s.Events.Split(sources, s.Managed.Strategy, s.partsDir())
	s.noteSkipped(skipped)
	return slices.DeleteFunc(pending, func(t *changedTable) bool { return t.done }), err
}

func (s *session) leaveAsLoaded(ctx context.Context, target *lake.Lake, t *changedTable) (err error) {
	t.outcome, err = target.Unchanged(ctx, s.conn, t.write)
	t.outcome.AlreadyLoaded, t.done = true, err == nil
	return err
}

func (s *session) stageAndCommit(ctx context.Context, target *instance.Lake, tables []*changedTable, query sqltext.Statement, tests []lake.Test) (failed *changedTable, err error) {
	var written []*changedTable
	var writes []lake.Write
	for _, t := range tables {
		if !t.staged && !t.done {
			if err := s.stageTable(ctx, target.Writer(), t, query); err != nil {
				return t, err
			}
		}
		if t.done {
			continue
		}
		if s.Managed.Target.IsForEachTable() {
			t.write.Tests = testsOfEachTable(tests, len(writes) == 0)
		} else {
			t.write.Tests = slices.Clone(tests)
			s.referToOwnTable(target, &t.write)
		}
		written, writes = append(written, t), append(writes, t.write)
	}
	outcomes, err := target.Writer().WriteAll(ctx, s.conn, writes)
	cause, _ := errors.AsType[*lake.TableError](err)
	for i, t := range written {
		if t.outcome = outcomes[i]; cause != nil && cause.Table == t.write.Table {
			failed = t
		}
	}
	return failed, err
}

// testsOfEachTable gives a table the tests whose columns it has. A custom test names its own tables, so only the first table gets it.
func testsOfEachTable(all []lake.Test, isFirst bool) (tests []lake.Test) {
	for _, test := range all {
		if test.Optional = true; isFirst || test.Type != "custom" {
			tests = append(tests, test)
		}
	}
	return tests
}

func (s *session) stageTable(ctx context.Context, target *lake.Lake, t *changedTable, query sqltext.Statement) (err error) {
	t.write.Converts = nil
	t.staged, err = t.source.Stage(ctx, s.conn, batches.NewDestination(target, &t.write, query), s.Managed.Keys, func(query sqltext.Statement) (string, error) {
		table := stagingTable + "_" + rand.Text()
		// In a transaction DuckDB binds the query only once.
		return table, s.withRetry(ctx, func() error {
			return s.inTransaction(ctx, "BEGIN", "COMMIT", func(ctx context.Context) error {
				text, values, err := s.translateToRun(ctx, query)
				if err == nil {
					_, err = s.conn.ExecContext(ctx, "CREATE TEMP TABLE "+table+" AS "+text, values...)
				}
				return err
			})
		})
	})
	if err == nil && !t.staged {
		return s.leaveAsLoaded(ctx, target, t)
	}
	if record := t.write.Provenance; err == nil && s.Managed.Target.IsForEachTable() {
		record.Shape.Keys = provenance.ShapeOf(assets.Materialize{Keys: t.write.Keys}, nil).Keys
	}
	return err
}
