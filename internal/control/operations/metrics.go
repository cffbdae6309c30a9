package operations

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Metrics lists the declared measures and dimensions.
func (s *Service) Metrics(ctx context.Context) ([]api.Metrics, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	return d.Metrics(), nil
}

// QueryMetrics computes declared measures.
func (s *Service) QueryMetrics(ctx context.Context, request api.MetricsRequest) (api.QueryResult, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return api.QueryResult{}, err
	}
	table, err := lakeTable(request.Table)
	if err != nil {
		return api.QueryResult{}, err
	}
	all := d.Metrics()
	i := slices.IndexFunc(all, func(m api.Metrics) bool { return m.Table == table })
	if i < 0 {
		return api.QueryResult{}, diagnostic.InvalidArgument.Errorf("%s has no measures", table).WithFix("`millrace metrics list` shows the tables that do")
	}
	// A faulty definition must not reach the SQL.
	if err := checkRunnable(d, slices.DeleteFunc(d.NodesIn(""), func(s *deploy.Script) bool { return !slices.Contains(s.Writes, table) })...); err != nil {
		return api.QueryResult{}, err
	}
	sql, err := deploy.MetricsQuery(all[i], request.Measures, request.By, request.Where)
	if err != nil {
		return api.QueryResult{}, diagnostic.InvalidArgument.Wrap(err)
	}
	query := api.QueryRequest{SQL: sql, Limit: request.Limit, Format: request.Format}
	return s.runQuery(ctx, d, s.requestFor(d, query), query)
}
