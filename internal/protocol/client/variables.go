package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace/millrace/internal/protocol/api"
)

// SetVariable stores a variable.
func (c *Client) SetVariable(ctx context.Context, path string, variable api.Variable) (api.VariableSet, error) {
	return call[api.VariableSet](ctx, c, http.MethodPut, "/variables/"+url.PathEscape(path), variable)
}
