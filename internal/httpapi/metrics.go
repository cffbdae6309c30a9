package httpapi

import (
	"net/http"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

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
	i := slices.IndexFunc(all, func(m api.Metrics) bool { return m.Table == table })
	if i < 0 {
		return nil, diagnostic.InvalidArgument.Errorf("%s has no measures", table).WithFix("`millrace metrics list` shows the tables that do")
	}
	// A faulty definition must not reach the SQL.
	if err := checkRunnable(d, slices.DeleteFunc(d.NodesIn(""), func(s *deploy.Script) bool { return !slices.Contains(s.Writes, table) })...); err != nil {
		return nil, err
	}
	sql, err := deploy.MetricsQuery(all[i], request.Measures, request.By, request.Where)
	if err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	query := api.QueryRequest{SQL: sql, Limit: request.Limit, Format: request.Format}
	return s.runQuery(r, d, s.requestFor(d, query), query)
}
