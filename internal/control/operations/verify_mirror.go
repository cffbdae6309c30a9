package operations

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// catchUpSeconds is how long a check waits for a mirror to apply the changes that its source had.
	catchUpSeconds = 120
	catchUpPoll    = 200 * time.Millisecond
)

// checkEachTable gives a check for each source table of a script with {table}.
func (v *verifier) checkEachTable(ctx context.Context, script *deploy.Script) (checks []api.TableCheck) {
	for _, table := range v.sources[script.Path] {
		check := api.TableCheck{Asset: table.Asset, Script: script.Path}
		switch {
		case ctx.Err() != nil || table.Asset == assets.Asset{}:
			continue
		case !table.Copied || v.tables.LastChange[table.Asset] == 0:
			conclude(&check, errors.New("it has not been made"))
		default:
			conclude(&check, v.checkMirror(ctx, script, &check, &table))
		}
		checks = append(checks, check)
	}
	if len(checks) == 0 {
		return []api.TableCheck{{Asset: script.Managed().Target, Script: script.Path, Result: api.Unchecked, Reason: "its trigger has found no table yet"}}
	}
	return checks
}

// checkMirror compares a CDC table with its source. table is set for one of a script with {table}.
//
// Rows may differ only because changes are in flight. So on a difference it waits until the table has applied what the first
// copy saw, and takes a second. A row that has one version in both was that all the while, and the table must have it.
func (v *verifier) checkMirror(ctx context.Context, script *deploy.Script, check *api.TableCheck, table *staleness.SourceTable) error {
	d := v.deployment
	own := slices.DeleteFunc(slices.Clone(d.Triggers), func(t deploy.Trigger) bool { return t.Script != script.Path || kinds.All[t.Kind].CDC == nil })
	made, known := v.tables.Made[check.Asset][""]
	switch {
	case len(own) == 0:
		return errors.New("no trigger file names its source")
	case script.Volatile:
		return errNoVersion
	case known && !madeBy(script, made):
		return errors.New("its script has been edited, and its source has not been copied again yet")
	}
	trigger := own[max(slices.IndexFunc(own, func(t deploy.Trigger) bool { return t.Enabled }), 0)]
	check.Action = diagnostic.Resync.On(trigger.Name)
	request := verificationOf(d, script, "")
	source, err := sources.OpenMirror(ctx, v.Values, d, trigger)
	if err == nil && table != nil {
		check.Action, request.Managed.Target, request.Managed.Keys = table.Resync(), table.Asset, table.Key
		err = source.NarrowTo(table.Table)
	}
	for _, listed := range v.sources[script.Path] {
		if err == nil && (table == nil || listed.String() == table.String()) {
			err = source.LeaveOut(listed.Table)
		}
	}
	if err != nil {
		return err
	}
	dir, err := v.engines.NewTempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	lakeName, _, _ := check.Asset.Table()
	request.Args = deploystore.WithDefaults(d, script.Path, nil)
	// copyAndCompare reads the table as it was just before the copy.
	copyAndCompare := func() (position uint64, result engine.Result, err error) {
		chain, err := v.chainOf(ctx, lakeName)
		if err != nil {
			return 0, result, err
		}
		copied, err := source.Copy(ctx, dir)
		if err != nil {
			return 0, result, fmt.Errorf("its source cannot be read: %w", err)
		}
		last := request.Verification
		request.Verification = &engine.Verification{Snapshot: chain.Newest.ID, Since: last.Snapshot, KeepsRemoved: copied.KeepsRemoved, Copies: append(last.Copies, copied.Parts)}
		result, err = v.compare(ctx, d, request, v.Storage.Open(nil))
		return copied.Position, result, err
	}
	position, result, err := copyAndCompare()
	if err == nil && result.Difference.Found() {
		if err = v.awaitChanges(ctx, trigger, source, position); err == nil {
			_, result, err = copyAndCompare()
		}
	}
	if recordDifference(check, result.Difference); result.InFlight > 0 && check.Reason == "" {
		check.Reason = fmt.Sprintf("keys left out because they changed during the check: %d", result.InFlight)
	}
	return err
}

// awaitChanges returns once a trigger's table has all that it will get of the source's commits before a position.
func (v *verifier) awaitChanges(ctx context.Context, t deploy.Trigger, source *sources.Mirror, position uint64) error {
	// waiting counts the batches that were in the inbox when the stream had passed the position, and after is that point of the log.
	waiting, after := int64(-1), uint64(0)
	for deadline := time.Now().Add(catchUpSeconds * time.Second); time.Now().Before(deadline); time.Sleep(catchUpPoll) {
		reply, err := v.call(ctx, leader.Call{Triggers: true})
		if err != nil {
			return err
		}
		state, reason := stateOf(v.deployment, t, reply.Triggers)
		batches := reply.Triggers.Files[t.Name].Batches
		// A source gives a reason while it copies, which a position does not show.
		passed := reply.Triggers.Positions[t.Source] >= position && (state != api.TriggerRunning || reason == "")
		switch {
		case state == api.TriggerNeedsResync, passed && batches == 0:
			return nil
		case state != api.TriggerRunning && state != api.TriggerConnecting && state != api.TriggerBackpressure:
			if unread, err := source.HasUnread(ctx); err != nil || unread || batches > 0 {
				return fmt.Errorf("it may have changes yet to apply, and its trigger is %s", strings.TrimSuffix(string(state)+": "+reason, ": "))
			}
			return nil
		case passed && waiting < 0:
			waiting = batches
			overview, err := v.syncHistory(ctx, leader.Watch{})
			if err != nil {
				return err
			}
			after = overview.Position
		case passed:
			if loaded, err := v.batchesLoaded(ctx, t.Script, after); err != nil || loaded >= waiting {
				return err
			}
		}
	}
	return fmt.Errorf("it has not caught up with its source within %d seconds", catchUpSeconds)
}

// batchesLoaded counts the batches of a script's runs that have succeeded after a position of the log.
func (v *verifier) batchesLoaded(ctx context.Context, script string, after uint64) (count int64, err error) {
	runs, err := v.History.Changed(ctx, "", after)
	for _, run := range runs {
		if run.Script == script && run.Status == jobs.StatusSucceeded {
			count += int64(len(run.Batches()))
		}
	}
	return count, err
}
