package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/protocol/api"
)

// Snapshots lists the commits that changed a table, newest first.
func (c *Client) Snapshots(ctx context.Context, table string) ([]catalog.Snapshot, error) {
	return call[[]catalog.Snapshot](ctx, c, http.MethodGet, "/lakes/snapshots?table="+url.QueryEscape(table), nil)
}

// Restore gives a table the rows that it had before a run, and starts the cascade.
func (c *Client) Restore(ctx context.Context, request api.RestoreRequest) (api.Restored, error) {
	return call[api.Restored](once(ctx), c, http.MethodPost, "/lakes/restore", request)
}
