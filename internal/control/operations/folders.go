package operations

import (
	"context"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Pipelines lists the folders that hold nodes.
func (s *Service) Pipelines(ctx context.Context) ([]api.Folder, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	return append([]api.Folder{}, d.Folders()...), nil
}

// Graph draws a deployed folder.
func (s *Service) Graph(ctx context.Context, folder string) (api.Graph, error) {
	d, err := s.Current(ctx)
	if err != nil {
		return api.Graph{}, err
	}
	return analysis.Draw(ctx, d, s.Storage.Settings, folder)
}

// Docs describes a deployed folder in Markdown.
func (s *Service) Docs(ctx context.Context, folder string) (api.Docs, error) {
	d, err := s.Current(ctx)
	if err != nil {
		return api.Docs{}, err
	}
	return analysis.Document(ctx, d, s.Storage.Settings, folder)
}

// Map describes a folder for the web UI. To be quick it binds no query; Problems does.
func (s *Service) Map(ctx context.Context, folder string) (graphview.Map, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return graphview.Map{}, err
	}
	return graphview.Draw(d, folder), nil
}

// Problems lists a folder's errors and warnings, with those that binding its queries finds.
func (s *Service) Problems(ctx context.Context, folder string) ([]diagnostic.Diagnostic, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	bound, err := analysis.All(ctx, d, s.Storage.Settings)
	return append([]diagnostic.Diagnostic{}, deploy.ProblemsIn(bound.Problems, folder)...), err
}
