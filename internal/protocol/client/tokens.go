package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace/millrace/internal/protocol/api"
)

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
