package operations

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	previewRows = 200
	// saveTries is how often a save is put on top of a deployment that has just come.
	saveTries = 5
)

// sourceOf gives a script's file as it is now: on disk locally, and as deployed on a fleet. It is nil if there is none.
func (s *Service) sourceOf(d *deploy.Deployment, file string) ([]byte, error) {
	if err := workspace.CheckEditable(file); err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	if s.Host == nil {
		return d.Files[file], nil
	}
	return workspace.ReadFile(s.Host.Root(), file)
}

// OpenDraft gives a script's text and version, for editing.
func (s *Service) OpenDraft(ctx context.Context, file string) (api.Draft, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return api.Draft{}, err
	}
	content, err := s.sourceOf(d, file)
	if err != nil {
		return api.Draft{}, err
	} else if content == nil {
		return api.Draft{}, diagnostic.NotFound.Errorf("there is no file %s", file)
	}
	text, err := workspace.EditableText(content)
	if err != nil {
		return api.Draft{}, diagnostic.Conflict.Errorf("%s: %w", file, err)
	}
	return api.Draft{File: file, Text: text, Version: workspace.Version(content)}, nil
}

// withFile compiles a deployment with one file replaced. Its script is nil if another file has that path.
func (s *Service) withFile(d *deploy.Deployment, file string, content []byte) (*deploy.Deployment, *deploy.Script) {
	files := map[string][]byte{}
	maps.Copy(files, d.Files)
	files[file] = content
	changed := deploy.Compile(files, s.Storage.Settings)
	path, _ := workspace.CutScriptSuffix(file)
	if script := changed.Scripts[path]; script != nil && script.File == file {
		return changed, script
	}
	return changed, nil
}

// compileDraft compiles the current deployment with the draft in it, and stores nothing.
func (s *Service) compileDraft(ctx context.Context, draft api.Draft) (*deploy.Deployment, *deploy.Script, error) {
	if err := workspace.CheckEditable(draft.File); err != nil {
		return nil, nil, diagnostic.InvalidArgument.Wrap(err)
	}
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, nil, err
	}
	d, script := s.withFile(d, draft.File, []byte(draft.Text))
	return d, script, nil
}

// problemsWith binds the one script's query.
func (s *Service) problemsWith(ctx context.Context, d *deploy.Deployment, script *deploy.Script) ([]diagnostic.Diagnostic, error) {
	bound, _, err := analysis.Some(ctx, d, s.Storage.Settings, func(other *deploy.Script) bool { return other == script })
	return append([]diagnostic.Diagnostic{}, bound.Problems...), err
}

// CheckDraft draws a folder as it would be with the draft, and binds the draft's query.
func (s *Service) CheckDraft(ctx context.Context, draft api.Draft) (graphview.Map, error) {
	d, script, err := s.compileDraft(ctx, draft)
	if err != nil {
		return graphview.Map{}, err
	}
	drawn := graphview.Draw(analysis.WithTables(ctx, d, s.Storage.Settings), draft.Folder)
	drawn.Problems, err = s.problemsWith(ctx, d, script)
	return drawn, err
}

// PreviewDraft gives the first rows of a DuckDB draft, and writes nothing.
func (s *Service) PreviewDraft(ctx context.Context, draft api.Draft) (api.QueryResult, error) {
	release, err := s.AwaitCheckSlot(ctx)
	if err != nil {
		return api.QueryResult{}, err
	}
	d, script, err := s.compileDraft(ctx, draft)
	if release(); err != nil {
		return api.QueryResult{}, err
	} else if script == nil || script.Language != deploy.DuckDB {
		return api.QueryResult{}, diagnostic.InvalidArgument.New("only a DuckDB script has a preview")
	}
	if len(draft.Text) > deploy.MaxScriptBytes {
		return api.QueryResult{}, TooLarge("the script", deploy.MaxScriptBytes, "keep its data in an object, and read that")
	}
	request := engine.Request{File: draft.File, SQL: d.Source(script), Args: deploystore.WithDefaults(d, script.Path, draft.Args), ReadOnly: true}
	if request.Prelude = d.Prelude(script, request.SQL); script.UsesTriggerEvents {
		request.Events = &batches.Events{Value: values.View{Store: s.Values, Deployment: d}.RegisteredType(ctx, script.Path, nil).Type}
	}
	if p := script.Annotations.Partitioned; p != nil {
		if draft.Partition == "" && !p.IsDynamic() {
			draft.Partition = p.KeyAt(time.Now())
		}
		if err := p.CheckKey(draft.Partition); err != nil {
			return api.QueryResult{}, diagnostic.InvalidArgument.Wrap(err).WithFix("name the partition to preview")
		}
		request.Partition = &engine.Partition{Key: draft.Partition, Scheme: *p}
	}
	return s.runQuery(ctx, d, request, api.QueryRequest{Limit: previewRows, Format: api.AsCells})
}

// SaveDraft stores and deploys a draft. It never replaces a version that the editor has not seen.
func (s *Service) SaveDraft(ctx context.Context, draft api.Draft) (saved api.Saved, err error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	for range saveTries {
		if saved, err = s.trySave(ctx, &draft); !errors.Is(err, planner.ErrDeployedSince) {
			break
		}
	}
	return saved, err
}

func (s *Service) trySave(ctx context.Context, draft *api.Draft) (api.Saved, error) {
	current, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return api.Saved{}, err
	}
	old, err := s.sourceOf(current, draft.File)
	if err != nil {
		return api.Saved{}, err
	}
	if workspace.Version(old) != draft.Version {
		return api.Saved{}, diagnostic.PreconditionFailed.Errorf("%s has changed since it was opened, so nothing was saved", draft.File)
	}
	path, _ := workspace.CutScriptSuffix(draft.File)
	if twin := current.Scripts[path]; old == nil && twin != nil && twin.File != draft.File {
		return api.Saved{}, diagnostic.Conflict.Errorf("%s has that name already", twin.File).WithFix("choose another")
	}
	content := workspace.RestoreLineEnds(old, draft.Text)
	d, script := s.withFile(current, draft.File, content)
	problems, err := s.problemsWith(ctx, d, script)
	switch {
	case err != nil:
	case s.Host != nil:
		if _, _, err := s.install(ctx, d, installOptions{dryRun: true}); err != nil {
			return api.Saved{}, err
		}
		// The check took a while, so the version is compared again.
		if err = workspace.Replace(s.Host.Root(), draft.File, draft.Version, content); errors.Is(err, workspace.ErrChanged) {
			return api.Saved{}, diagnostic.PreconditionFailed.Wrap(err)
		}
		draft.Version = workspace.Version(content)
	case slices.ContainsFunc(problems, diagnostic.Diagnostic.IsError):
		err = diagnostic.Unprocessable.New("the workspace would have errors, so nothing was deployed").WithCause(diagnostic.List(problems))
	}
	if err == nil {
		_, _, err = s.install(ctx, d, installOptions{ifCurrent: current.ID})
	}
	return api.Saved{Version: workspace.Version(content), Script: path, Problems: problems}, err
}
