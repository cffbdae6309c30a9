package executor

import (
	"context"
	"encoding/json"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
)

func (a *attempt) runMaintenance(ctx context.Context) (result json.RawMessage, err error) {
	job := maintenance.Job{Lakes: a.lakes(), Leader: a.Leader, RequiredSnapshots: a.RequiredSnapshots}
	job.HasWriter = func(script string, table assets.Asset) bool {
		return a.deployment.Writes(script, table) || a.deployment.WriterOf(table) != nil
	}
	job.InEngine = func(ctx context.Context, task maintenance.Task) (api.Maintained, error) {
		done, err := a.Engines.Run(ctx, engine.Request{RunID: a.Run, Attempt: a.Number, Maintenance: &task, Requires: a.RequiredSnapshots})
		return done.Maintained, err
	}
	result, a.outcome.Note, err = job.Run(ctx, a.Args, a.QueuedAt)
	return result, err
}

func (e *Executor) lakes() *ownership.Lakes {
	return &ownership.Lakes{Settings: e.Storage.Settings, Stores: e.Storage.Stores, Catalogs: e.Engines}
}
