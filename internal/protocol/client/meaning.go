package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace/millrace/internal/protocol/api"
)

// Docs describes a deployed folder.
func (c *Client) Docs(ctx context.Context, folder string) (api.Docs, error) {
	return call[api.Docs](ctx, c, http.MethodGet, "/pipelines/docs?folder="+url.QueryEscape(folder), nil)
}

// Metrics lists the declared measures and dimensions.
func (c *Client) Metrics(ctx context.Context) ([]api.Metrics, error) {
	return call[[]api.Metrics](ctx, c, http.MethodGet, "/metrics", nil)
}

// QueryMetrics computes declared measures.
func (c *Client) QueryMetrics(ctx context.Context, request api.MetricsRequest) (api.QueryResult, error) {
	return call[api.QueryResult](ctx, c, http.MethodPost, "/metrics/query", request)
}
