package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkFolder refuses a folder that has no node, with the problems that may be the cause.
func checkFolder(d *deploy.Deployment, folder string) error {
	if err := d.CheckFolder(folder); err != nil {
		return diagnostic.InvalidArgument.Wrap(err).WithCause(diagnostic.List(d.ProblemsIn(folder)))
	}
	return nil
}

func (s *Server) listPipelines(r *http.Request) (any, error) {
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return nil, err
	}
	return append([]api.Folder{}, d.Folders()...), nil
}

func (s *Server) showPipeline(r *http.Request) (any, error) {
	d, err := s.current(r.Context())
	if err != nil {
		return nil, err
	}
	return Draw(r.Context(), d, s.Storage.Settings, r.URL.Query().Get("folder"))
}

// Draw describes one folder of a deployment.
func Draw(ctx context.Context, d *deploy.Deployment, s *settings.Settings, folder string) (api.Graph, error) {
	if err := checkFolder(d, folder); err != nil {
		return api.Graph{}, err
	}
	var tree strings.Builder
	if err := graphview.Tree(&tree, d, folder); err != nil {
		return api.Graph{}, err
	}
	nodes := d.NodesIn(folder)
	analysis, _, err := analyse(ctx, d, s, func(script *deploy.Script) bool { return slices.Contains(nodes, script) })
	if err != nil {
		return api.Graph{}, err
	}
	graph, err := json.Marshal(graphview.JSON(d, folder, analysis.Lineage))
	return api.Graph{Tree: tree.String(), Graph: graph, Problems: d.ProblemsIn(folder)}, err
}

// Document describes one folder of a deployment in Markdown.
func Document(ctx context.Context, d *deploy.Deployment, s *settings.Settings, folder string) (api.Docs, error) {
	if err := checkFolder(d, folder); err != nil {
		return api.Docs{}, err
	}
	analysis, err := Analyse(ctx, d, s)
	if err != nil {
		return api.Docs{}, err
	}
	markdown, err := graphview.Markdown(d, folder, analysis)
	return api.Docs{Folder: deploy.FolderPath(folder), Markdown: markdown}, err
}

func (s *Server) documentPipeline(r *http.Request) (any, error) {
	d, err := s.current(r.Context())
	if err != nil {
		return nil, err
	}
	return Document(r.Context(), d, s.Storage.Settings, r.URL.Query().Get("folder"))
}
