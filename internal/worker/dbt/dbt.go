// Package dbt has dbt parse and build the projects of a workspace. It runs as a Python script does.
package dbt

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/cachedir"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

//go:embed driver.py
var driver []byte

const driverFile = "millrace_dbt.py"

var packages = []string{"dbt-core==1.11.16", "dbt-postgres==1.11.0"}

// invocation is some dbt commands on one project, which end with the first that fails.
type invocation struct {
	files    map[string][]byte
	project  *workspace.DBTProject
	commands [][]string
	// output is the connection, as profiles.yml has it.
	output map[string]any
	env    map[string]string
	log    io.Writer
	mask   *secrets.Mask
}

// report is the driver's result.
type report struct {
	Graph    workspace.DBTGraph `json:"graph"`
	Statuses map[string]string  `json:"statuses"`
	// Failure names a file from the project's folder.
	Failure *jobs.Failure `json:"failure"`
}

func (in invocation) run(ctx context.Context, runners *runner.Runners) (r report, err error) {
	p := in.project
	output := map[string]any{"type": "postgres", "schema": p.Schema, "threads": p.Threads}
	maps.Copy(output, in.output)
	commands, commandErr := json.Marshal(in.commands)
	profile, err := json.Marshal(map[string]any{"target": p.Target, "outputs": map[string]any{p.Target: output}})
	if err = errors.Join(err, commandErr); err != nil {
		return r, err
	}
	env := map[string]string{"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}
	maps.Copy(env, in.env)
	result, err := runners.Run(ctx, runner.Request{
		Deployment: &deploy.Deployment{Files: map[string][]byte{driverFile: driver}},
		Script:     &deploy.Script{File: driverFile, Language: deploy.Python, Packages: packages},
		Args:       jobs.Args{"commands": commands, "profile": profile}, Env: env, Log: in.log, Mask: in.mask, Mounts: in,
	})
	if failure, ok := errors.AsType[*jobs.Failure](err); ok {
		// The place is in the driver, which is none of the user's files.
		failure.File, failure.Line = "", 0
	}
	if err == nil {
		err = json.Unmarshal(result, &r)
	}
	if r.Failure != nil && r.Failure.File != "" {
		r.Failure.File = path.Join(p.Folder, r.Failure.File)
	}
	return r, err
}

// Restore copies the project into the working folder.
func (in invocation) Restore(_ context.Context, home string) error {
	for _, file := range in.project.Files(in.files) {
		name := strings.TrimPrefix(file, in.project.Folder+"/")
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the deployment names a file outside the workspace: %s", file)
		}
		name = filepath.Join(home, "project", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, in.files[file], 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// Save saves nothing: what dbt makes is in the warehouse.
func (invocation) Save(context.Context, string) error { return nil }

func varsFlag(vars jobs.Args) []string {
	if len(vars) == 0 {
		return nil
	}
	return []string{"--vars", string(encode(vars))}
}

// AddGraphs puts beside each project's files what its manifest says, so that compiling them needs no dbt.
// A project's fault goes there too. Each result is cached by the project's content.
func AddGraphs(ctx context.Context, files map[string][]byte, progress io.Writer) error {
	projects := workspace.DBTProjects(files)
	if len(projects) == 0 {
		return nil
	}
	runners := runner.New(runner.Config{Slots: 1, Progress: progress})
	defer runners.Close()
	for _, project := range projects {
		hash := sha256.New()
		fmt.Fprintf(hash, "%q %q", packages, driver)
		for _, file := range project.Files(files) {
			fmt.Fprintf(hash, "%q %d %s", file, len(files[file]), files[file])
		}
		cached := filepath.Join(cachedir.Root(), "dbt", fmt.Sprintf("%x.json", hash.Sum(nil)[:16]))
		text, err := os.ReadFile(cached)
		if err != nil || !json.Valid(text) {
			fmt.Fprintf(progress, "Parsing the dbt project %s\n", project.Folder)
			graph := parse(ctx, runners, files, project)
			if text, err = json.Marshal(graph); err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			// Without the cache the next command is only slower.
			if graph.Failure == nil && os.MkdirAll(filepath.Dir(cached), 0o755) == nil {
				_ = os.WriteFile(cached, text, 0o644)
			}
		}
		files[project.GraphFile()] = text
	}
	return nil
}

// parse opens no connection, so it needs no warehouse.
func parse(ctx context.Context, runners *runner.Runners, files map[string][]byte, project *workspace.DBTProject) workspace.DBTGraph {
	r, err := invocation{
		files: files, project: project, commands: [][]string{append([]string{"parse"}, varsFlag(project.Vars)...)}, env: project.Env,
		output: map[string]any{"host": "warehouse.invalid", "port": 5432, "user": "dbt", "password": "", "dbname": "warehouse"},
	}.run(ctx, runners)
	if err != nil {
		r.Failure = jobs.NewFailure(diagnostic.ScriptError.New(err.Error()))
	}
	r.Graph.Failure = r.Failure
	return r.Graph
}
