package httpapi

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	previewRows = 200
	// saveTries is how often a save is put on top of a deployment that has just come.
	saveTries = 5
)

// sourceOf gives a script's file as it is now: on disk locally, and as deployed on a fleet. It is nil if there is none.
func (s *Server) sourceOf(d *deploy.Deployment, file string) ([]byte, error) {
	if err := workspace.CheckEditable(file); err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	if s.Host == nil {
		return d.Files[file], nil
	}
	return workspace.ReadOne(s.Host.Root(), file)
}

func (s *Server) openDraft(r *http.Request) (any, error) {
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return nil, err
	}
	file := r.URL.Query().Get("file")
	content, err := s.sourceOf(d, file)
	if err != nil {
		return nil, err
	} else if content == nil {
		return nil, diagnostic.NotFound.Errorf("there is no file %s", file)
	}
	text, err := workspace.ForEditing(content)
	if err != nil {
		return nil, diagnostic.Conflict.Errorf("%s: %w", file, err)
	}
	return api.Draft{File: file, Text: text, Version: workspace.Version(content)}, nil
}

// withFile compiles a deployment with one file replaced. Its script is nil if another file has that path.
func (s *Server) withFile(d *deploy.Deployment, file string, content []byte) (*deploy.Deployment, *deploy.Script) {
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

// tryDraft compiles the draft of a request, and stores nothing.
func (s *Server) tryDraft(r *http.Request) (api.Draft, *deploy.Deployment, *deploy.Script, error) {
	draft, err := readJSON[api.Draft](r)
	if err != nil {
		return draft, nil, nil, err
	} else if err := workspace.CheckEditable(draft.File); err != nil {
		return draft, nil, nil, diagnostic.InvalidArgument.Wrap(err)
	}
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return draft, nil, nil, err
	}
	d, script := s.withFile(d, draft.File, []byte(draft.Text))
	return draft, d, script, nil
}

// problemsWith binds the one script's query.
func (s *Server) problemsWith(ctx context.Context, d *deploy.Deployment, script *deploy.Script) ([]diagnostic.Diagnostic, error) {
	analysis, _, err := analyse(ctx, d, s.Storage.Settings, func(other *deploy.Script) bool { return other == script })
	return append([]diagnostic.Diagnostic{}, analysis.Problems...), err
}

func (s *Server) checkDraft(r *http.Request) (any, error) {
	draft, d, script, err := s.tryDraft(r)
	if err != nil {
		return nil, err
	}
	drawn := graphview.Draw(d, draft.Folder)
	drawn.Problems, err = s.problemsWith(r.Context(), d, script)
	return drawn, err
}

func (s *Server) previewDraft(r *http.Request) (any, error) {
	release, err := ticketOf(r.Context()).awaitCheck()
	if err != nil {
		return nil, err
	}
	draft, d, script, err := s.tryDraft(r)
	if release(); err != nil {
		return nil, err
	} else if script == nil || script.Language != deploy.DuckDB {
		return nil, diagnostic.InvalidArgument.New("only a DuckDB script has a preview")
	}
	if len(draft.Text) > deploy.MaxScriptBytes {
		return nil, tooLarge("the script", deploy.MaxScriptBytes, "keep its data in an object, and read that")
	}
	request := engine.Request{File: draft.File, SQL: d.Source(script), Args: withDefaults(d, script.Path, draft.Args), ReadOnly: true}
	if request.Prelude = d.Prelude(script, request.SQL); script.NamesEvents {
		request.Events = &engine.Events{}
	}
	if p := script.Annotations.Partitioned; p != nil {
		if draft.Partition == "" && !p.IsDynamic() {
			draft.Partition = p.KeyAt(time.Now())
		}
		if err := p.CheckKey(draft.Partition); err != nil {
			return nil, diagnostic.InvalidArgument.Wrap(err).WithFix("name the partition to preview")
		}
		request.Partition = &engine.Partition{Key: draft.Partition, Scheme: *p}
	}
	return s.runQuery(r, d, request, api.QueryRequest{Limit: previewRows, Format: api.AsCells})
}

// saveDraft never replaces a version that the editor has not seen.
func (s *Server) saveDraft(r *http.Request) (saved any, err error) {
	draft, err := readJSON[api.Draft](r)
	if err != nil {
		return nil, err
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	for range saveTries {
		if saved, err = s.trySave(r.Context(), &draft); !errors.Is(err, planner.ErrDeployedSince) {
			break
		}
	}
	return saved, err
}

func (s *Server) trySave(ctx context.Context, draft *api.Draft) (any, error) {
	current, err := s.currentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	old, err := s.sourceOf(current, draft.File)
	if err != nil {
		return nil, err
	}
	if workspace.Version(old) != draft.Version {
		return nil, diagnostic.PreconditionFailed.Errorf("%s has changed since it was opened, so nothing was saved", draft.File)
	}
	path, _ := workspace.CutScriptSuffix(draft.File)
	if twin := current.Scripts[path]; old == nil && twin != nil && twin.File != draft.File {
		return nil, diagnostic.Conflict.Errorf("%s has that name already", twin.File).WithFix("choose another")
	}
	content := workspace.InStyleOf(old, draft.Text)
	d, script := s.withFile(current, draft.File, content)
	problems, err := s.problemsWith(ctx, d, script)
	switch {
	case err != nil:
	case s.Host != nil:
		// The check took a while, so the version is compared again.
		if err = workspace.Replace(s.Host.Root(), draft.File, draft.Version, content); errors.Is(err, workspace.ErrChanged) {
			return nil, diagnostic.PreconditionFailed.Wrap(err)
		}
		draft.Version = workspace.Version(content)
	case slices.ContainsFunc(problems, diagnostic.Diagnostic.IsError):
		err = diagnostic.Unprocessable.New("the workspace would have errors, so nothing was deployed").WithCause(diagnostic.List(problems))
	}
	if err == nil {
		_, _, err = s.install(ctx, d, installing{force: s.Host != nil, over: current.ID})
	}
	return api.Saved{Version: workspace.Version(content), Script: path, Problems: problems}, err
}
