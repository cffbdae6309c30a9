package dbt

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/internal/worker/toolchain"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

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
		cached := filepath.Join(toolchain.FromEnvironment(nil).Folder("dbt"), fmt.Sprintf("%x.json", hash.Sum(nil)[:16]))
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
