package executor

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/worker/dbt"
	"github.com/millrace/millrace/pkg/jobs"
)

// runDBT builds a project against its warehouse. The run's arguments are dbt's vars.
func (a *attempt) runDBT(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	warehouse, err := a.Storage.Settings.Warehouse(a.script.DBT.Warehouse)
	if err != nil {
		return nil, err
	}
	a.mask.Add(secrets.InURL(warehouse.URL)...)
	env := map[string]string{}
	for name, written := range a.script.DBT.Env {
		quoted, _ := json.Marshal(written)
		value, err := a.session.Values.Resolve(ctx, quoted)
		if err != nil {
			return nil, fmt.Errorf("env %s: %w", name, err)
		}
		if json.Unmarshal(value, &written) != nil {
			written = string(value)
		}
		env[name] = written
	}
	delete(args, "trigger")
	return dbt.Build(ctx, a.Runners, dbt.Request{
		Deployment: a.deployment, Script: a.script, URL: warehouse.URL, Vars: args, Env: env, FullRefresh: a.FullRefresh, Log: a.log, Mask: &a.mask,
	})
}
