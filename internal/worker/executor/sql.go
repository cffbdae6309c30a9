package executor

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func (a *attempt) runSQL(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	if err := a.checkKeyInPaths(); err != nil {
		return nil, err
	}
	request := engine.Request{File: a.script.File, SQL: a.deployment.Source(a.script), Args: args, Partition: a.ownPartition(), Events: a.eventsTable()}
	m := a.script.Annotations.Materialize
	if m == nil || m.Manual {
		result, err := a.runEngine(ctx, request)
		if err == nil && m != nil && m.Target.Kind == assets.Lake {
			// The script may have written its table in a way that leaves no trace of the run.
			a.noteOutput(events.Output{Asset: request.Partition.Resolve(m.Target)})
		}
		return result.Value, err
	}
	var err error
	if request.Managed, err = a.managedWrite(ctx, *m, args); err != nil {
		return nil, err
	}
	result, err := a.runEngine(ctx, request)
	if a.reportWrite(result); err != nil && result.Value != nil {
		a.outcome.Result = a.mask.JSON(result.Value) // It says what each test found.
	}
	return result.Value, err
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
	request.RunID, request.Attempt, request.Requires = a.Run, a.Number, a.required()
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
