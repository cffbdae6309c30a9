package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/google/uuid"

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

// Maintain starts a maintenance run.
func (c *Client) Maintain(ctx context.Context, request api.MaintainRequest) (api.Accepted, error) {
	request.ID = uuid.NewString()
	return call[api.Accepted](ctx, c, http.MethodPost, "/lakes/maintain", request)
}

// Verify compares a lake, or every lake, with its storage.
func (c *Client) Verify(ctx context.Context, lake string) ([]api.Verified, error) {
	return call[[]api.Verified](ctx, c, http.MethodGet, "/lakes/verify?lake="+url.QueryEscape(lake), nil)
}

// AcceptLoss unblocks a table that lacks some of its commits.
func (c *Client) AcceptLoss(ctx context.Context, table string) (api.AcceptedLoss, error) {
	return call[api.AcceptedLoss](ctx, c, http.MethodPost, "/lakes/accept-loss", api.AcceptLossRequest{Table: table})
}
