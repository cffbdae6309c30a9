package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/columns"
	"github.com/millrace/millrace/internal/deploy"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/graphview"
	"github.com/millrace/millrace/internal/settings"
	"github.com/millrace/millrace/pkg/assets"
)

// catalogPatience keeps a catalog that is out of reach from holding up a check.
const catalogPatience = 5 * time.Second

// Analyse binds a deployment's queries against the lakes' schemas. Its problems include the deployment's own.
func Analyse(ctx context.Context, d *deploy.Deployment, s *settings.Settings) (columns.Analysis, error) {
	analysis, _, err := analyse(ctx, d, s, func(*deploy.Script) bool { return true })
	return analysis, err
}

// analyse binds the chosen nodes and their ancestors. It also gives the schemas that are stored.
func analyse(ctx context.Context, d *deploy.Deployment, s *settings.Settings, chosen func(*deploy.Script) bool) (columns.Analysis, columns.Schemas, error) {
	reading, cancel := context.WithTimeout(ctx, catalogPatience)
	defer cancel()
	stored, unread := engine.Schemas(reading, s)
	analysis, err := columns.AnalyseSome(ctx, d, stored, chosen)
	analysis.Problems = slices.SortedFunc(slices.Values(slices.Concat(d.Problems, analysis.Problems)), assets.CompareProblems)
	if unread != nil {
		analysis.Problems = append(analysis.Problems, assets.Problem{
			Severity: assets.Warning, Message: "queries were not checked against the stored tables: " + unread.Error(), Fix: "run `millrace doctor`",
		})
	}
	return analysis, stored, err
}

// checkFolder refuses a folder that has no node, with the problems that may be the cause.
func checkFolder(d *deploy.Deployment, folder string) error {
	if err := d.CheckFolder(folder); err != nil {
		return refuse(http.StatusBadRequest, err, d.ProblemsIn(folder)...)
	}
	return nil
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
	return Document(r.Context(), d, s.Site.Settings, r.URL.Query().Get("folder"))
}

func (s *Server) listMetrics(r *http.Request) (any, error) {
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return nil, err
	}
	return d.Metrics(), nil
}

func (s *Server) queryMetrics(r *http.Request) (any, error) {
	request, err := readJSON[api.MetricsRequest](r)
	if err != nil {
		return nil, err
	}
	d, err := s.deploymentFor(r.Context(), request.Files)
	if err != nil {
		return nil, err
	}
	table, err := lakeTable(request.Table)
	if err != nil {
		return nil, err
	}
	all := d.Metrics()
	i := slices.IndexFunc(all, func(m deploy.Metrics) bool { return m.Table == table })
	if i < 0 {
		return nil, badRequest(fmt.Errorf("%s has no measures\n  fix: `millrace metrics list` shows the tables that do", table))
	}
	// A faulty definition must not reach the SQL.
	if err := checkRunnable(d, slices.DeleteFunc(d.NodesIn(""), func(s *deploy.Script) bool { return !slices.Contains(s.Writes, table) })...); err != nil {
		return nil, err
	}
	sql, err := all[i].Query(request.Measures, request.By, request.Where)
	if err != nil {
		return nil, badRequest(err)
	}
	query := api.QueryRequest{SQL: sql, Limit: request.Limit, Format: request.Format}
	return s.runQuery(r, d, s.requestFor(d, query), query)
}
