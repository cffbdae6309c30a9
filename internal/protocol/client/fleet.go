package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
)

// Workers says who serves which tag.
func (c *Client) Workers(ctx context.Context) (leader.Fleet, error) {
	return call[leader.Fleet](ctx, c, http.MethodGet, "/workers", nil)
}

// Reseal has every secret sealed with the newest key.
func (c *Client) Reseal(ctx context.Context) (api.Resealed, error) {
	return call[api.Resealed](ctx, c, http.MethodPost, "/secrets/reseal", nil)
}

// RollBack undoes the last deploy. A repeat would undo the one before, so it is sent once.
func (c *Client) RollBack(ctx context.Context, request api.DeployRequest) (api.Deployed, error) {
	request.Rollback = true
	return c.Deploy(once(ctx), request)
}

// Tokens lists the stored API tokens.
func (c *Client) Tokens(ctx context.Context) (api.Tokens, error) {
	return call[api.Tokens](ctx, c, http.MethodGet, "/tokens", nil)
}

// CreateToken makes an API token.
func (c *Client) CreateToken(ctx context.Context, token api.Token) (api.NewToken, error) {
	return call[api.NewToken](once(ctx), c, http.MethodPost, "/tokens", token)
}

// RevokeToken ends an API token.
func (c *Client) RevokeToken(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/tokens/"+url.PathEscape(name), nil)
	return err
}
