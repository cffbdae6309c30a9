package httpapi

import (
	"net/http"
	"strings"

	"github.com/millrace/millrace/internal/protocol/api"
)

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
