package httpapi

import (
	"context"
	"maps"
	"net/http"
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

// cookieName has the workspace in it, because cookies do not tell ports apart.
func (s *Server) cookieName() string { return "millrace_" + s.Storage.Settings.Workspace }

// tokenOf takes a cookie only from the web UI, so that no other site can act with it.
func (s *Server) tokenOf(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	// A link that someone follows has no site, and could name a script to start.
	if cookie, err := r.Cookie(s.cookieName()); err == nil && r.Header.Get(pageHeader) != "" && !isFromAnotherSite(r) {
		return cookie.Value
	}
	return ""
}

// login keeps the token where the web UI's own scripts cannot read it, until the browser closes.
func (s *Server) login(w http.ResponseWriter, r *http.Request) error {
	login, err := readJSONWithin[api.Login](r, 4096, "send only the token")
	if err != nil {
		return err
	} else if isFromAnotherSite(r) {
		return errOtherSite
	}
	cookie := &http.Cookie{
		Name: s.cookieName(), Value: strings.TrimSpace(login.Token), Path: "/api/", HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
	}
	if cookie.Value == "" {
		cookie.MaxAge = -1
	} else {
		r.Header.Set("Authorization", "Bearer "+cookie.Value)
		admitted, err := s.admit(r)
		if err == nil {
			err = require(admitted.Context(), api.ScopeRead)
		}
		if err != nil {
			return err
		}
	}
	http.SetCookie(w, cookie)
	writeJSON(w, http.StatusOK, struct{}{})
	return nil
}

func (s *Server) identify(w http.ResponseWriter, r *http.Request) error {
	identity := api.Identity{Workspace: s.Storage.Settings.Workspace, Local: s.Host != nil, Open: s.isOpenTo(r)}
	for _, scope := range []api.Scope{api.ScopeRead, api.ScopeRun, api.ScopeDeploy} {
		if require(r.Context(), scope) == nil {
			identity.Scopes = append(identity.Scopes, scope)
		}
	}
	writeJSON(w, http.StatusOK, identity)
	return nil
}
