package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// shadow is the table that a loader's full refresh builds on this machine, where no reader sees it.
type shadow struct {
	dir    string
	writes int
	// last is the latest request that wrote it. The one that publishes it has the same script and arguments.
	last engine.Request
}

// keep is what the run must not lose, if it is a full refresh.
func (a *attempt) keep() jobs.Keep {
	switch strategy := a.script.Managed().Strategy.Properties(); {
	case a.Refresh != nil:
		return a.Refresh.Keep
	case !a.FullRefresh || strategy.Replaces:
	case len(a.followedGlobs()) > 0:
		return jobs.KeepRows // Objects that it has loaded may have been deleted since.
	case strategy.Keyed && a.script.Volatile:
		// The clock is a cursor too, in a query that merges the last few days of its source.
		if tokens, _ := sqltext.Tokenize(a.deployment.Source(a.script)); tokens.IsVolatile() {
			return jobs.KeepUndeletedRows
		}
	}
	return ""
}

// runPages loads each page of a full refresh into a shadow table, and then publishes that in one commit.
func (a *attempt) runPages(ctx context.Context) (result json.RawMessage, err error) {
	if a.script.Managed() == nil {
		return nil, diagnostic.ScriptError.New("a full refresh waits for this script, which has no managed table to rebuild").WithFix("put its materialize line back").WithoutRetry()
	}
	whole := a.Inputs
	defer func() { a.Inputs, a.shadow = whole, nil }()
	pages, err := a.placedObjects(ctx)
	if err != nil {
		return nil, err
	}
	if whole.Refresh.Keep == jobs.KeepUndeletedRows && len(pages) > 0 && a.beganWithPlaced() {
		guarded := *whole.Refresh
		guarded.Keep, whole.Refresh = jobs.KeepRows, &guarded
	}
	// If the target's name holds {partition}, each partition is a table of its own.
	var tables []string
	byTable := map[string][]jobs.Page{}
	for _, page := range append(pages, whole.Pages()...) {
		table := ""
		if a.script.Managed().Target.IsPattern() {
			table = page.Partition
		}
		if byTable[table] = append(byTable[table], page); len(byTable[table]) == 1 {
			tables = append(tables, table)
		}
	}
	for i := 0; i < len(tables) && err == nil; i++ {
		result, err = a.refreshTable(ctx, whole, byTable[tables[i]])
	}
	// The shadow table ends with the attempt, so the next starts from the first record.
	a.outcome.Done, a.outcome.RecordFailed = 0, false
	return result, err
}

func (a *attempt) refreshTable(ctx context.Context, whole jobs.Inputs, pages []jobs.Page) (json.RawMessage, error) {
	return a.rebuild(ctx, whole.Force, whole.Refresh.Keep, func() error {
		for i, page := range pages {
			if err := a.loadPage(ctx, whole, page); err != nil {
				failure := a.failure(err)
				failure.Message = fmt.Sprintf("page %d of %d of the full refresh: %s", i+1, len(pages), failure.Message)
				return failure
			}
		}
		return nil
	})
}

// rebuild publishes the shadow table that load writes.
func (a *attempt) rebuild(ctx context.Context, force bool, keep jobs.Keep, load func() error) (json.RawMessage, error) {
	var result engine.Result
	a.shadow = &shadow{dir: filepath.Join(a.BatchDir, a.String()+"-shadow")}
	err := a.Engines.WithShadow(ctx, a.shadow.dir, func() (err error) {
		if err := load(); err != nil {
			return err
		}
		request := a.shadow.last
		if request.Managed == nil {
			return nil // The batches hold no record.
		}
		request.Events, request.Managed.Shadow = nil, &engine.Shadow{Dir: a.shadow.dir, Publish: true}
		request.Managed.Rules.Force, request.Managed.Rules.Keep = force, keep
		request.Managed.Input, request.Managed.Versions = "", ""
		result, err = a.runManaged(ctx, request)
		return err
	})
	return result.Value, err
}

func (a *attempt) loadPage(ctx context.Context, whole jobs.Inputs, page jobs.Page) error {
	a.Inputs, a.batches, a.calls = page.Inputs(), nil, nil
	if a.Args == nil {
		a.Args = whole.Args
	}
	a.session.Objects.Unpin()
	_, err := a.runInput(ctx)
	return err
}

// writeShadow turns a managed write into one of the shadow table.
func (a *attempt) writeShadow(ctx context.Context, request engine.Request) (engine.Result, error) {
	a.shadow.writes++
	request.Managed.Shadow = &engine.Shadow{Dir: a.shadow.dir, Page: fmt.Sprintf("%s.%d", a.Run, a.shadow.writes)}
	a.shadow.last = request
	return a.runEngine(ctx, request)
}

// placedObjects gives a page for each object of the script's globs that the refresh would lack: an extractor lands again only what scripts wrote.
func (a *attempt) placedObjects(ctx context.Context) (pages []jobs.Page, err error) {
	if a.script.Managed().Strategy.Properties().Replaces || a.ownPartition() != nil {
		return nil, nil
	}
	listed := map[assets.Asset]bool{}
	for _, page := range a.Pages() {
		listed[page.Version.Asset] = true
	}
	for _, pattern := range a.followedGlobs() {
		glob, err := a.globOf(ctx, pattern, false)
		if err != nil {
			return nil, err
		}
		for _, object := range glob.Objects {
			// A replay has among its pages what reached the inbox since the last refresh by an extractor.
			lacking := !object.ByScript()
			if a.Refresh.Keep == jobs.KeepInputs {
				lacking = !object.ViaInbox || !object.ByScript() && object.At.Before(a.supersededUntil(object.Asset))
			}
			if lacking && !listed[object.Asset] {
				listed[object.Asset], pages = true, append(pages, jobs.Page{Version: object.Version})
			}
		}
	}
	slices.SortStableFunc(pages, func(a, b jobs.Page) int { return a.Version.At.Compare(b.Version.At) })
	return pages, nil
}

// beganWithPlaced reports whether the oldest object of a glob is no script's. The table's first load then says nothing of an extractor.
func (a *attempt) beganWithPlaced() bool {
	return slices.ContainsFunc(a.followedGlobs(), func(pattern assets.Asset) bool {
		objects := a.listed[pattern]
		return len(objects) > 0 && !slices.MinFunc(objects, func(a, b leader.Object) int { return a.At.Compare(b.At) }).ByScript()
	})
}

// followedGlobs are the globs that the script both reads and is triggered by, in this run's partition.
func (a *attempt) followedGlobs() (patterns []assets.Asset) {
	for _, read := range a.script.Reads {
		if a.follows(read) {
			patterns = append(patterns, a.ownPartition().Resolve(read))
		}
	}
	return patterns
}

// supersededUntil is the time before which a run's write to some objects holds rows that a full refresh has landed again. It is zero for
// a replace, which reads what is there, and for a partition, whose objects a refresh of others leaves valid.
func (a *attempt) supersededUntil(objects assets.Asset) (until time.Time) {
	if m := a.script.Managed(); m == nil || m.Strategy.Properties().Replaces || a.ownPartition() != nil {
		return until
	}
	for glob, at := range a.Superseded {
		if glob.Overlaps(objects) && at.After(until) {
			until = at
		}
	}
	return until
}
