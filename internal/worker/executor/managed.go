package executor

import (
	"context"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// managedWrite describes the write that a materialize line asks for.
func (a *attempt) managedWrite(ctx context.Context, m assets.Materialize, args jobs.Args) (write *engine.Managed, err error) {
	write = &engine.Managed{
		Target: a.ownPartition().Resolve(m.Target), Strategy: m.Strategy, Keys: m.Keys, Reads: a.reads(),
		Rules: lake.Rules{
			OrderBy: m.OrderBy, Track: m.Track, CloseDeletes: m.CloseDeletes, OnSchemaChange: m.OnSchemaChange, Rebuild: a.FullRefresh, Force: a.Force,
		},
	}
	for _, declared := range a.script.Annotations.DataTests {
		test := engine.Test{DataTest: declared}
		if script := a.deployment.Scripts[declared.Script]; script != nil {
			test.SQL = a.deployment.Source(script)
		}
		write.Tests = append(write.Tests, test)
	}
	if len(a.batches) > 0 {
		return write, a.identifyEvent(ctx, write, args)
	}
	if write.Globs, err = a.followedGlobs(ctx, m.Strategy); err != nil {
		return nil, err
	}
	return write, a.identifyInput(ctx, write)
}

// reportWrite puts what is notable about a managed write in the run's note, and the details in its log.
func (a *attempt) reportWrite(result engine.Result) {
	var notes []string
	if write := result.Write; write != nil {
		// A script that is called for each record writes several times.
		sum := &a.outcome.Rows
		sum.Inserted, sum.Updated, sum.Deleted = sum.Inserted+write.Rows.Inserted, sum.Updated+write.Rows.Updated, sum.Deleted+write.Rows.Deleted
		a.outcome.CommitTime = max(a.outcome.CommitTime, write.CommitTime)
		a.outcome.NewTable = a.outcome.NewTable || write.Created && !a.script.Annotations.Materialize.Target.IsPattern()
		switch {
		case write.Changed || *sum != jobs.Rows{}:
		case write.AlreadyLoaded:
			notes = append(notes, "this input was already loaded, so nothing changed; --force loads it again")
		default:
			notes = append(notes, "no row changed")
		}
		for _, table := range result.Targets {
			if !write.Changed {
				a.outcome.Unchanged = append(a.outcome.Unchanged, events.Output{Asset: table, Snapshot: write.LastChange})
			}
		}
		for _, change := range describeDrift(result.Drift) {
			a.Log(change)
			notes = append(notes, change)
		}
	}
	for _, test := range result.Tests {
		if test.Warn && test.Violating > 0 {
			a.Log(fmt.Sprintf("%s:%d: warning: the data test %s", a.script.File, test.Line, test))
			notes = append(notes, fmt.Sprintf("warning: %s found %s", test.Test, test.Finding))
		}
	}
	a.outcome.Note = a.mask.Text(strings.Join(notes, "; "))
}

func describeDrift(drift lake.Drift) (changes []string) {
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
