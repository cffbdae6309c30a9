package httpapi

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (s *Server) listTokens(ctx context.Context) (api.Tokens, error) {
	all, err := s.Tokens.All(ctx)
	tokens := slices.AppendSeq([]api.Token{}, maps.Values(all))
	slices.SortFunc(tokens, func(a, b api.Token) int { return strings.Compare(a.Name, b.Name) })
	return api.Tokens{Tokens: tokens}, err
}

func (s *Server) createToken(ctx context.Context, token api.Token) (any, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	for i, scope := range token.Scopes {
		if name := scope.Script(); name != "" && scope.Check() == nil {
			script, err := d.FindScript("", name)
			if err != nil {
				return nil, diagnostic.NotFound.Wrap(err)
			}
			token.Scopes[i] = api.Scope(strings.TrimSuffix(string(scope), name) + script.Path)
		}
	}
	token.CreatedAt = time.Now().UTC()
	text, err := s.Tokens.Create(ctx, token)
	return api.NewToken{Token: token, Text: text}, err
}

func (s *Server) revokeToken(ctx context.Context, name string) (any, error) {
	return struct{}{}, s.Tokens.Revoke(ctx, name)
}
