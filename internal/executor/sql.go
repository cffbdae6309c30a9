package executor

import (
	"context"
	"encoding/json"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func (a *attempt) runSQL(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	request := engine.Request{File: a.script.File, SQL: a.deployment.Source(a.script), Args: args, Partition: a.ownPartition()}
	if p := a.script.Annotations.Partitioned; p != nil && a.Partition == "" {
		return nil, &jobs.Failure{Line: p.Line, File: a.script.File, Message: "this run has no partition", Fix: "name one with --partition", Permanent: true}
	}
	if m := a.script.Annotations.Materialize; m != nil && !m.Manual {
		request.Managed = &engine.Managed{Target: request.Partition.Resolve(m.Target), Strategy: m.Strategy, Keys: m.Keys, Reads: a.reads()}
		if err := a.identifyInput(ctx, request.Managed); err != nil {
			return nil, err
		}
	}
	result, err := a.runEngine(ctx, request)
	if write := result.Write; write != nil {
		a.outcome.Rows = write.Rows
		switch {
		case write.Changed:
		case write.AlreadyLoaded:
			a.outcome.Note = "this input was already loaded, so nothing changed; --force loads it again"
		default:
			a.outcome.Note = "no row changed"
		}
		if !write.Changed {
			a.outcome.Seen = []jobs.Output{{Asset: request.Managed.Target, Snapshot: write.LastChange}}
		}
	}
	return result.Value, err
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
	request.RunID, request.Attempt = a.Run, a.Number
	request.Objects = engine.Objects{Endpoint: a.API.Address(), AccessKey: a.session.Token, Pinned: a.session.Objects.Pins()}
	request.Resource = a.session.Values.Resource
	result, err := a.Engines.Run(ctx, request)
	a.noteCommits(result.Commits)
	if err != nil {
		a.mu.Lock()
		a.unsure = true
		a.mu.Unlock()
	}
	return result, err
}
