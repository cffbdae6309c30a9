package httpapi

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/httpapi/access"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (s *Server) listTokens(r *http.Request) (any, error) {
	all, err := s.Tokens.All(r.Context())
	tokens := slices.AppendSeq([]api.Token{}, maps.Values(all))
	slices.SortFunc(tokens, func(a, b api.Token) int { return strings.Compare(a.Name, b.Name) })
	return api.Tokens{Tokens: tokens}, err
}

func (s *Server) createToken(r *http.Request) (any, error) {
	token, err := readJSON[api.Token](r)
	if err != nil {
		return nil, err
	}
	d, err := s.currentOrEmpty(r.Context())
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
	text, err := s.Tokens.Create(r.Context(), token)
	if errors.Is(err, access.ErrInvalid) {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	return api.NewToken{Token: token, Text: text}, err
}

func (s *Server) revokeToken(r *http.Request) (any, error) {
	err := s.Tokens.Revoke(r.Context(), r.PathValue("name"))
	if errors.Is(err, access.ErrNoToken) {
		return nil, diagnostic.NotFound.Wrap(err)
	}
	return struct{}{}, err
}
