package executor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// catalogTimeout bounds the look at the catalogs after an attempt.
const catalogTimeout = 30 * time.Second

// gatherOutputs completes the outcome with what was written but not yet noted.
func (a *attempt) gatherOutputs(ctx context.Context, succeeded bool) {
	a.outcome.Versions = a.session.Objects.Pending()
	count := func(writes []assets.Asset, counts func(assets.Asset) bool) {
		for _, asset := range writes {
			if counts(asset) {
				a.noteOutput(events.Output{Asset: a.inPartition(asset)})
			}
		}
	}
	if a.unreportedCommits {
		ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
		defer cancel()
		commits, err := a.Engines.CommitsOf(ctx, a.Run, a.QueuedAt)
		a.noteCommits(commits)
		if err != nil {
			a.Logger.Warn("the run's commits cannot be read, so its inferred tables count as written", zap.String("run", a.Run), zap.Error(err))
			count(a.script.Writes, func(asset assets.Asset) bool { return asset.Kind == assets.Lake })
		}
	}
	if succeeded {
		count(a.assumedWrites, isInPostgres)
		count(a.script.Writes, func(asset assets.Asset) bool {
			// A PostgreSQL script may have run on another database than the one that was foreseen.
			return asset.Kind == assets.Relation || isInPostgres(asset) && a.script.Language != deploy.PostgreSQL
		})
	}
}

// isInPostgres reports whether the asset is a Postgres table, whose changes Millrace cannot observe.
func isInPostgres(asset assets.Asset) bool {
	return asset.Kind == assets.DataTable || asset.Kind == assets.Resource && strings.Contains(asset.Path, "?table=")
}

func (a *attempt) inPartition(asset assets.Asset) assets.Asset {
	if filled, err := assets.Parse(strings.ReplaceAll(asset.String(), assets.PartitionToken, a.Partition)); err == nil && asset.IsPattern() {
		return filled
	}
	return asset
}

func (a *attempt) assumeWrite(write assets.Asset) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Contains(a.assumedWrites, write) {
		a.assumedWrites = append(a.assumedWrites, write)
	}
}

// commits gives the attempt's latest commit to each table.
func (a *attempt) commits() []events.Output {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.outcome.Outputs), func(o events.Output) bool { return o.Snapshot == 0 })
}

// requiredSnapshots adds the attempt's own commits to the assignment's required snapshots, so that a later commit cannot hide the loss of an earlier one.
func (a *attempt) requiredSnapshots() map[string][]jobs.Snapshot {
	required := map[string][]jobs.Snapshot{}
	maps.Copy(required, a.RequiredSnapshots)
	for _, commit := range a.commits() {
		name, _, _ := commit.Asset.Table()
		required[name] = append(slices.Clip(required[name]), jobs.Snapshot{ID: commit.Snapshot, Run: a.Run})
	}
	return required
}

func (a *attempt) noteCommits(commits []engine.Commit) {
	for _, commit := range commits {
		a.noteOutput(events.Output{Asset: commit.Table, Snapshot: commit.Snapshot})
	}
}

func (a *attempt) noteOutput(output events.Output) {
	a.mu.Lock()
	defer a.mu.Unlock()
	outputs := a.outcome.Outputs
	if i := slices.IndexFunc(outputs, func(o events.Output) bool { return o.Asset == output.Asset }); i >= 0 {
		known := &outputs[i]
		known.Snapshot, known.Source, known.Rows = max(known.Snapshot, output.Snapshot), cmp.Or(output.Source, known.Source), known.Rows.Plus(output.Rows)
	} else {
		a.outcome.Outputs = append(a.outcome.Outputs, output)
	}
}
