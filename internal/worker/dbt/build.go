package dbt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Request is one build of a project.
type Request struct {
	Deployment *deploy.Deployment
	Script     *deploy.Script
	// URL is the warehouse's.
	URL string
	// Vars are the run's arguments. They fill the descriptor's placeholders, and win over its variables.
	Vars        jobs.Args
	Env         map[string]string
	FullRefresh bool
	Log         io.Writer
	Mask        *secrets.Mask
}

// Build runs `dbt build`, and returns the status of each of its nodes.
func Build(ctx context.Context, runners *runner.Runners, request Request) (json.RawMessage, error) {
	p := request.Script.DBT
	config, err := pgconn.ParseConfig(request.URL)
	address, addressErr := url.Parse(request.URL)
	if errors.Join(err, addressErr) != nil {
		return nil, diagnostic.ScriptError.New("the url of the warehouse " + p.Warehouse + " cannot be read").WithFix("write it like postgres://user:password@host/database").WithoutRetry()
	}
	// dbt takes a profile for a template, and a variable's value for text. It also hides these variables in its log.
	env := map[string]string{"DBT_ENV_SECRET_PASSWORD": config.Password, "MILLRACE_DBT_USER": config.User, "MILLRACE_DBT_DATABASE": cmp.Or(config.Database, config.User)}
	output := map[string]any{
		"host": config.Host, "port": config.Port, "password": "{{ env_var('DBT_ENV_SECRET_PASSWORD') }}",
		"user": "{{ env_var('MILLRACE_DBT_USER') }}", "dbname": "{{ env_var('MILLRACE_DBT_DATABASE') }}",
	}
	if config.Password == "" {
		delete(env, "DBT_ENV_SECRET_PASSWORD")
		output["password"] = ""
	}
	for _, option := range []string{"sslmode", "sslrootcert", "sslcert", "sslkey"} {
		if value := address.Query().Get(option); value != "" {
			output[option] = value
		}
	}
	fill := &interpolator{args: request.Vars}
	for name, value := range request.Env {
		// A variable's value is not the descriptor's text.
		if env[name] = value; value == p.Env[name] {
			env[name] = fill.text("env."+name, value, false)
		}
	}
	commands := buildCommands(p, fill, request.FullRefresh)
	if fill.fault != nil {
		fill.fault.File = request.Script.File
		return nil, fill.fault
	}
	r, err := invocation{files: request.Deployment.Files, project: p, commands: commands, output: output, env: env, log: request.Log, mask: request.Mask}.run(ctx, runners)
	if err != nil {
		return nil, err
	}
	if r.Failure != nil {
		return nil, r.Failure
	}
	return json.Marshal(r.Statuses)
}

func buildCommands(p *workspace.DBTProject, fill *interpolator, fullRefresh bool) [][]string {
	flags := slices.Concat(varsFlag(fill.vars(p.Vars)), fill.selection("select", p.Select...), fill.selection("exclude", p.Exclude...), fill.selection("selector", p.Selector))
	build := append([]string{"build"}, flags...)
	if fullRefresh || p.FullRefresh {
		build = append(build, "--full-refresh")
	}
	if p.Tests != "" {
		build = append(build, "--exclude-resource-type", "test", "--exclude-resource-type", "unit_test")
	}
	if p.Tests == "after_all" {
		return [][]string{build, append([]string{"test"}, flags...)}
	}
	return [][]string{build}
}
