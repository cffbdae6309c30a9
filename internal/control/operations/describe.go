package operations

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// testedWithin is how many of a script's runs are searched for the outcome of its tests.
const testedWithin = 30

// Asset describes an asset: its producers and consumers, columns, lineage and tests.
func (s *Service) Asset(ctx context.Context, uri string) (*api.Asset, error) {
	asset, err := assets.Parse(uri)
	if err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	d = analysis.WithTables(ctx, d, s.Storage.Settings)
	described := &api.Asset{
		Asset: asset, SQL: sqlName(asset), Producers: []string{}, Consumers: []string{}, Tests: []string{}, Measures: []assets.Metric{}, Dimensions: []assets.Metric{},
		Upstream: map[string][]assets.Column{}, Downstream: map[string][]assets.Column{},
	}
	is := func(other assets.Asset) bool { return other.Matches(asset) }
	for _, node := range d.NodesIn("") {
		if slices.ContainsFunc(node.Writes, is) {
			described.Producers = append(described.Producers, node.Path)
		} else if slices.ContainsFunc(slices.Concat(node.Reads, node.Triggers), is) {
			described.Consumers = append(described.Consumers, node.Path)
		}
	}
	for _, metrics := range d.Metrics() {
		if metrics.Table == asset {
			described.Measures, described.Dimensions = metrics.Measures, metrics.Dimensions
		}
	}
	if err := s.addColumns(ctx, d, described); err != nil {
		return nil, err
	}
	if _, err := s.syncHistory(ctx, leader.Watch{}); err != nil {
		return nil, err
	}
	return described, s.addTests(ctx, d, described)
}

func sqlName(asset assets.Asset) string {
	switch _, key := asset.Object(); {
	case asset.IsPattern():
	case asset.Kind == assets.Lake:
		if name, schema, table := asset.Table(); table != "" {
			return "ducklake." + sqltext.QuoteName(name, schema, table)
		}
	case asset.Kind == assets.Object && slices.Contains([]string{".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet"}, path.Ext(strings.TrimSuffix(key, ".gz"))):
		return sqltext.QuoteString(asset.String())
	}
	return ""
}

func (s *Service) addColumns(ctx context.Context, d *deploy.Deployment, a *api.Asset) error {
	bound, stored, err := analysis.Some(ctx, d, s.Storage.Settings, func(script *deploy.Script) bool {
		return slices.Contains(a.Producers, script.Path) || slices.Contains(a.Consumers, script.Path)
	})
	if a.Exists = stored[a.Asset] != nil; a.Exists {
		a.Columns = stored[a.Asset]
	} else {
		a.Columns = append([]lake.Column{}, bound.Schemas[a.Asset]...)
	}
	for _, script := range a.Producers {
		for _, column := range bound.Lineage[script] {
			a.Upstream[column.Name] = append(a.Upstream[column.Name], column.From...)
		}
	}
	for _, script := range a.Consumers {
		outputs := d.Scripts[script].Writes
		if m := d.Scripts[script].Annotations.Materialize; m != nil {
			outputs = []assets.Asset{m.Target}
		}
		for _, column := range bound.Lineage[script] {
			for _, from := range column.From {
				if from.Asset == a.Asset && len(outputs) == 1 {
					a.Downstream[from.Name] = append(a.Downstream[from.Name], assets.Column{Asset: outputs[0], Name: column.Name})
				}
			}
		}
	}
	return err
}

func (s *Service) addTests(ctx context.Context, d *deploy.Deployment, a *api.Asset) error {
	for _, producer := range a.Producers {
		annotations := d.Scripts[producer].Annotations
		if annotations.Partitioned != nil && a.Partitioned == "" {
			a.Partitioned = producer
		}
		if len(annotations.DataTests) == 0 || a.TestedBy != nil {
			continue
		}
		for _, test := range annotations.DataTests {
			a.Tests = append(a.Tests, lake.Test{DataTest: test}.Name())
		}
		var err error
		a.TestedBy, err = s.lastTested(ctx, producer)
		if node := d.TestsNode(d.Scripts[producer]); node != nil && err == nil {
			a.DeferredTestedBy, err = s.lastTested(ctx, node.Path)
		}
		if err != nil {
			return fmt.Errorf("find the last tests of %s: %w", a.Asset, err)
		}
	}
	return nil
}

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
	return graphview.Draw(analysis.WithTables(ctx, d, s.Storage.Settings), folder), nil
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

// lastTested gives a script's latest run that has the outcomes of tests, or nil.
func (s *Service) lastTested(ctx context.Context, script string) (*jobs.Run, error) {
	runs, err := s.History.List(ctx, history.Filter{Script: script, Exact: true, Limit: testedWithin})
	if i := slices.IndexFunc(runs, func(run jobs.Run) bool { return bytes.Contains(run.Result, []byte(`"data_tests"`)) }); i >= 0 {
		return &runs[i], err
	}
	return nil, err
}
