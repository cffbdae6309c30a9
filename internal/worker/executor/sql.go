package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/incremental"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

func (a *attempt) runSQL(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	if err := a.checkKeyInPaths(); err != nil {
		return nil, err
	}
	if a.script.TestsOf != "" {
		return a.runDeferredTests(ctx, args)
	}
	request := engine.Request{File: a.script.File, SQL: a.deployment.Source(a.script), Args: args, Partition: a.ownPartition(), Events: a.eventsTable()}
	if found, err := a.keepOwnTable(request.Events); err != nil {
		return nil, err
	} else if !found {
		a.Log("the batch has only changes of tables that the script does not follow")
		return nil, nil
	}
	if err := a.typeEvents(ctx, request.Events); err != nil {
		return nil, err
	}
	m := a.script.Annotations.Materialize
	if m == nil || m.Manual {
		result, err := a.runEngine(ctx, request)
		if result.Notes != nil {
			a.reportWrite(result)
		}
		if err == nil && m != nil && m.Target.Kind == assets.Lake {
			// The script may have written its table in a way that leaves no trace of the run.
			a.noteOutput(events.Output{Asset: request.Partition.Resolve(m.Target)})
		}
		return result.Value, err
	}
	err := a.checkEdits(ctx)
	if err != nil {
		return nil, err
	}
	if request.Managed, err = a.managedWrite(ctx, *m, args); err != nil {
		return nil, err
	}
	return a.loadManaged(ctx, request)
}

func (a *attempt) runManaged(ctx context.Context, request engine.Request) (engine.Result, error) {
	result, err := a.runEngine(ctx, request)
	if a.reportWrite(result); err != nil && result.Value != nil {
		a.outcome.Result = a.mask.JSON(result.Value) // It says what each test found.
	}
	return result, err
}

// checkKeyInPaths refuses a key that would make the script read another partition's objects.
func (a *attempt) checkKeyInPaths() error {
	for _, read := range a.script.Reads {
		if read.Kind != assets.Object || a.ownPartition() == nil || !strings.Contains(read.Path, assets.PartitionToken) {
			continue
		}
		_, key := read.WithPartition(a.Partition).Object()
		err := storage.CheckKey(key)
		if err == nil && strings.ContainsAny(a.Partition, `*?[\`) {
			err = errors.New("DuckDB would read it as a pattern")
		}
		if err != nil {
			return diagnostic.ScriptError.Errorf("the partition %q cannot be part of %s: %v", a.Partition, read, err).WithFix("choose a plainer key").WithoutRetry()
		}
	}
	return nil
}

// ownPartition is nil for a script that only passes its partition on.
func (a *attempt) ownPartition() *engine.Partition {
	if p := a.script.Annotations.Partitioned; p != nil {
		return &engine.Partition{Key: a.Partition, Scheme: *p}
	}
	return nil
}

// reads are the assets that the script reads in this run's partition.
func (a *attempt) reads() []assets.Asset {
	reads := make([]assets.Asset, len(a.script.Reads))
	for i, read := range a.script.Reads {
		reads[i] = a.ownPartition().Resolve(read)
	}
	return reads
}

// runEngine runs a script or an inline call under the run's name, and notes its commits.
func (a *attempt) runEngine(ctx context.Context, request engine.Request) (engine.Result, error) {
	request.RunID, request.Attempt, request.Requires = a.Run, a.Number, a.requiredSnapshots()
	request.Objects = engine.Objects{Endpoint: a.API.Address(), AccessKey: a.session.Token, Pinned: a.session.Objects.Pins()}
	request.Resource, request.Prelude = a.session.Values.Resource, a.deployment.Prelude(a.script, request.SQL)
	result, err := a.Engines.Run(ctx, request)
	a.noteCommits(result.Commits)
	for _, note := range result.Notes {
		a.Log(note)
	}
	if err != nil {
		a.mu.Lock()
		a.unreportedCommits = true
		a.mu.Unlock()
	}
	return result, err
}

// managedWrite describes the write that a materialize line asks for.
func (a *attempt) managedWrite(ctx context.Context, m assets.Materialize, args jobs.Args) (write *engine.Managed, err error) {
	write = &engine.Managed{
		Target: a.ownPartition().Resolve(m.Target), Strategy: m.Strategy, Keys: m.Keys, Reads: a.reads(),
		Follows: a.script.Triggers, Quarantine: a.quarantine(m.Quarantine), Grouped: len(a.Group) > 0,
		Rules: lake.Rules{
			OrderBy: m.OrderBy, Track: m.Track, CloseDeletes: m.CloseDeletes, OnSchemaChange: m.OnSchemaChange, Rebuild: a.FullRefresh, Force: a.Force,
		},
	}
	write.Refresh = incremental.Options{Obstacle: a.script.RefreshObstacle, WhateverTheCost: m.Refresh == "incremental"}
	if a.FullRefresh || a.Force {
		write.Refresh.Rebuild = "the run has --force or --full-refresh"
	}
	if p := a.script.Annotations.Partitioned; p != nil && !p.IsDynamic() && !a.script.NeedsEvent {
		// A script that does not name its partition would fill past ones with today's rows.
		source := a.deployment.Source(a.script)
		write.Rules.CanBackfill = strings.Contains(source, assets.PartitionToken) || strings.Contains(source, "$partition")
	}
	write.Rules.Keep = a.keep()
	if write.Provenance = a.deployment.Provenance(a.script, a.Partition, a.Args); a.ownPartition() == nil {
		write.Provenance.Partition = ""
	}
	write.Provenance.Streamed = len(a.Batches()) > 0
	write.Tests = a.engineTests(a.deployment.TestsInWrite(a.script))
	if len(a.batches) > 0 {
		return write, a.identifyEvent(ctx, write, args)
	}
	inputs := a.deployment.InputsOf(a.script)
	if inputs.Problem != nil {
		return nil, inputs.Problem // The deployment may be from an earlier release.
	}
	if err = a.chooseObjects(ctx, inputs, write); err == nil {
		err = a.identifyInput(ctx, inputs, write)
	}
	if err != nil {
		return nil, err
	}
	err = a.recordObjects(ctx, write)
	write.MaySkipQuery = a.maySkipQuery(write)
	for i, glob := range write.Globs {
		if glob.Whole && !glob.Partial && !glob.Paired {
			write.Globs[i].Objects = nil // DuckDB lists it.
		}
	}
	return write, err
}

func (a *attempt) engineTests(declared []assets.DataTest) []engine.Test {
	tests := make([]engine.Test, len(declared))
	for i, test := range declared {
		if tests[i].DataTest = test; a.deployment.Scripts[test.Script] != nil {
			tests[i].SQL = a.deployment.Source(a.deployment.Scripts[test.Script])
		}
	}
	return tests
}

// summaryNotes is how many of the notes on files a run's summary has.
const summaryNotes = 5

// reportWrite puts what is notable about a managed write, and about the files that were read, in the run's note, and the details in its log.
func (a *attempt) reportWrite(result engine.Result) {
	var notes []string
	a.outcome.Ungroupable = result.Ungroupable
	tables := result.Tables
	if result.Write != nil {
		tables = []engine.TableWrite{{WriteOutcome: *result.Write, Targets: result.Targets, Drift: result.Drift}}
	}
	var findings []string
	for _, table := range tables {
		findings = append(findings, a.reportTable(table)...)
	}
	switch {
	case len(tables) == 0, a.outcome.Rows != jobs.Rows{}, slices.ContainsFunc(tables, func(t engine.TableWrite) bool { return t.Changed }):
	case !slices.ContainsFunc(tables, func(t engine.TableWrite) bool { return !t.AlreadyLoaded }):
		notes = append(notes, "this input was already loaded, so nothing changed; --force loads it again")
	default:
		notes = append(notes, "no row changed")
	}
	if write := result.Write; write != nil {
		if write.Refresh.Mode == engine.Incremental {
			notes = append(notes, "incremental")
		}
		notes = append(notes, a.reportQuarantine(result)...)
	}
	if len(tables) > 0 {
		if deferred := a.deployment.DescribeDeferredTests(a.script); deferred != "" {
			notes = append(notes, deferred)
		}
	}
	if len(result.Tables) > 0 {
		findings = firstNotes(findings)
	}
	notes = slices.Concat(notes, findings, a.reportWarnings("", result.Tests), firstNotes(result.Notes))
	a.outcome.Note = a.mask.Text(strings.Join(notes, "; "))
}

func firstNotes(notes []string) []string {
	if more := len(notes) - summaryNotes; more > 0 {
		return append(notes[:summaryNotes:summaryNotes], fmt.Sprintf("and %d more in the log", more))
	}
	return notes
}

// reportTable adds one table's write to the run's outcome, and gives its notes.
func (a *attempt) reportTable(write engine.TableWrite) (notes []string) {
	// A script that is called for each record writes several times.
	a.outcome.Rows, a.outcome.GroupRows = a.outcome.Rows.Plus(write.Rows), write.GroupRows
	a.outcome.CommitTime = max(a.outcome.CommitTime, write.CommitTime)
	a.outcome.NewTable = a.outcome.NewTable || write.Created && !a.script.Annotations.Materialize.Target.IsPattern()
	for i, table := range write.Targets {
		output := events.Output{Asset: table, Source: write.Source}
		if i == 0 && write.Source != "" && write.Changed {
			output.Rows = write.Rows
		}
		if write.Changed {
			a.noteOutput(output)
		} else {
			output.Snapshot = write.LastChange
			a.outcome.Unchanged = append(a.outcome.Unchanged, output)
		}
	}
	prefix := ""
	if write.Source != "" {
		prefix = write.Source + ": "
	}
	for _, change := range describeSchemaChanges(write.Drift) {
		a.Log(prefix + change)
		notes = append(notes, prefix+change)
	}
	return append(notes, a.reportWarnings(prefix, write.Tests)...)
}

func (a *attempt) reportWarnings(prefix string, tests []lake.TestOutcome) (notes []string) {
	for _, test := range tests {
		if test.Warn && test.Violating > 0 {
			a.Log(fmt.Sprintf("%s:%d: warning: %sthe data test %s", a.script.File, test.Line, prefix, test))
			notes = append(notes, fmt.Sprintf("warning: %s%s found %s", prefix, test.Test, test.Finding))
		}
	}
	return notes
}

func describeSchemaChanges(drift lake.Drift) (changes []string) {
	describe := func(what string, columns []string) {
		if len(columns) > 0 {
			changes = append(changes, what+": "+strings.Join(columns, ", "))
		}
	}
	describe("columns added", drift.Added)
	describe("columns dropped", drift.Removed)
	describe("columns of a new type", drift.Retyped)
	describe("columns ignored", drift.Ignored)
	describe("columns missing from the batch, and so NULL", drift.Filled)
	return changes
}
