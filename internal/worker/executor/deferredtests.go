package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// runDeferredTests runs the tests of a script that read tables built from its own.
//
// Its table may have moved on since they caught up, as it always has under a stream. So a
// violation counts only if it is also there in the snapshots from which they were built.
func (a *attempt) runDeferredTests(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	owner := a.deployment.Scripts[a.script.TestsOf]
	table := a.ownPartition().Resolve(owner.Managed().Target)
	defaults := deploystore.WithDefaults(a.deployment, owner.Path, args)
	request := engine.Request{
		File: a.script.File, SQL: a.deployment.Source(owner), Args: defaults, Partition: a.ownPartition(), DeferredTests: &engine.DeferredTests{},
		Managed: &engine.Managed{Target: table, Strategy: owner.Managed().Strategy, Tests: a.engineTests(a.script.Annotations.DataTests)},
	}
	if absent, err := a.firstAbsent(ctx, append(slices.Clip(a.script.Awaits), table)); err != nil || absent != "" {
		a.outcome.Note = "nothing was tested, since " + absent + " does not exist yet"
		return nil, err
	}
	result, err := a.runEngine(ctx, request)
	behind := false
	if slices.ContainsFunc(result.Tests, func(test lake.TestOutcome) bool { return test.Violating > 0 }) {
		snapshots, unread := a.caughtUpSnapshots(ctx, table)
		if unread != nil {
			return nil, unread
		}
		if behind = snapshots != nil; behind {
			request.DeferredTests.Snapshots = snapshots
			result, err = a.runEngine(ctx, request)
		}
	}
	if a.reportWrite(result); err != nil && result.Value != nil {
		a.outcome.Result = a.mask.JSON(result.Value)
	} else if behind {
		a.outcome.Note = strings.TrimPrefix(fmt.Sprintf("%s; the latest change of %s is tested once the tables built from it have caught up", a.outcome.Note, table), "; ")
	}
	return result.Value, err
}

// firstAbsent names a lake's table that does not exist, if there is one.
func (a *attempt) firstAbsent(ctx context.Context, tables []assets.Asset) (string, error) {
	for _, table := range tables {
		table = a.ownPartition().Resolve(table)
		if name, _, _ := table.Table(); table.Kind == assets.Lake {
			if existing, err := a.Engines.Tables(ctx, name); err != nil || !slices.Contains(existing, table) {
				return table.String(), err
			}
		}
	}
	return "", nil
}

// caughtUpSnapshots gives a snapshot of each awaited table, and the oldest one of the tested table from which they were built.
// It gives nil if the tested table has not changed since, or if that is not known.
func (a *attempt) caughtUpSnapshots(ctx context.Context, tested assets.Asset) (map[assets.Asset]int64, error) {
	snapshots := map[assets.Asset]int64{}
	visited := map[string]bool{}
	var trace func(table assets.Asset, upTo int64) (int64, error)
	trace = func(table assets.Asset, upTo int64) (int64, error) {
		made, err := a.provenanceAt(ctx, table, upTo)
		if visited[made.Run] {
			return made.Snapshot, err
		}
		visited[made.Run] = true
		for input, snapshot := range made.Tables {
			switch {
			case err != nil:
			case input == tested || input.Path == tested.Path+"_current":
				snapshots[tested] = min(cmp.Or(snapshots[tested], snapshot), snapshot)
			case slices.ContainsFunc(a.script.Triggers, input.Overlaps):
				_, err = trace(input, snapshot)
			}
		}
		return made.Snapshot, err
	}
	for _, table := range a.script.Awaits {
		table = a.ownPartition().Resolve(table)
		if snapshot, err := trace(table, math.MaxInt64); err != nil {
			return nil, err
		} else if snapshot > 0 {
			snapshots[table] = snapshot
		}
	}
	name, schema, table := tested.Table()
	behind := false
	err := a.Engines.ReadCatalog(ctx, name, func(c *catalog.Catalog) error {
		chain, err := c.Chain(ctx, nil)
		if err != nil || snapshots[tested] < max(chain.Oldest, 1) {
			return err
		}
		version, err := c.Version(ctx, catalog.Table{Schema: schema, Name: table}, chain.Newest.ID)
		behind = version > snapshots[tested]
		return err
	})
	if !behind {
		return nil, err
	}
	return snapshots, err
}

// provenanceAt says what the rows that a table had in a snapshot were made from. It is zero if that is not known.
func (a *attempt) provenanceAt(ctx context.Context, table assets.Asset, upTo int64) (made provenance.Stored, err error) {
	name, schema, tableName := table.Table()
	if table.Kind == assets.Lake {
		err = a.Engines.ReadCatalog(ctx, name, func(c *catalog.Catalog) (err error) {
			stored := catalog.Table{Schema: schema, Name: tableName}
			// A later run that left the same rows shows that they follow from its inputs too.
			if version, err := c.Version(ctx, stored, math.MaxInt64); err != nil {
				return err
			} else if version <= upTo {
				upTo = math.MaxInt64
			}
			made, err = c.ProvenanceAt(ctx, stored, upTo)
			return err
		})
	}
	return made, err
}
