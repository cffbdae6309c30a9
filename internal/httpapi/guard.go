package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/control/operations"
	"github.com/millrace/millrace/internal/httpapi/access"
	"github.com/millrace/millrace/internal/httpapi/peer"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// ProxyHeader carries a local host's token on a request that `pipeline dev` passes on for someone without one.
const ProxyHeader = "Millrace-Proxy"

// pageHeader marks a request of the web UI.
const pageHeader = "Millrace-Page"

var (
	errNotLoopback = diagnostic.PermissionDenied.New("without a token, this server answers only to localhost")
	errOtherSite   = diagnostic.PermissionDenied.New("a page of another site may not use this server")
)

type scopesKey struct{}

// IsLoopback reports whether a host, with or without a port, is this machine and no other.
func IsLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// RequireLoopback guards a handler that has no token from a name that was rebound to this machine.
func RequireLoopback(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !IsLoopback(r.Host) {
			WriteError(w, errNotLoopback)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isFromAnotherSite covers GET too, since that can start a script.
func isFromAnotherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err != nil || origin.String() != "" && origin.Host != r.Host
}

func (s *Server) isOwnToken(given string) bool {
	own, theirs := sha256.Sum256([]byte(s.Token)), sha256.Sum256([]byte(given))
	return s.Token != "" && subtle.ConstantTimeCompare(own[:], theirs[:]) == 1
}

func (s *Server) hasOwnToken(r *http.Request) bool { return s.isOwnToken(s.tokenOf(r)) }

// isOpenTo reports whether the request came through a listener that asks for no token.
func (s *Server) isOpenTo(r *http.Request) bool {
	return s.Token == "" || s.Host != nil && s.isOwnToken(r.Header.Get(ProxyHeader))
}

// scopesOf says what the sender of a request may do, and applies the rate limit.
func (s *Server) scopesOf(r *http.Request) (api.Scopes, error) {
	given := s.tokenOf(r)
	switch open := s.isOpenTo(r); {
	case open && !IsLoopback(r.Host):
		return nil, errNotLoopback
	case open && isFromAnotherSite(r):
		return nil, errOtherSite
	case open:
		return api.Scopes{api.ScopeAdmin}, s.limitRate(r, addressOf(r))
	case s.isOwnToken(given):
		// No flood keeps out the operator, or a local command.
		reservationOf(r.Context()).privileged = true
		return api.Scopes{api.ScopeAdmin}, nil
	}
	token, err := s.Tokens.Find(r.Context(), given)
	if errors.Is(err, access.ErrUnknown) {
		return nil, cmp.Or[error](s.limitRate(r, addressOf(r)),
			diagnostic.Unauthenticated.Wrap(err).WithFix("pass one with --token or MILLRACE_TOKEN, or as a bearer token"))
	} else if err != nil {
		return nil, diagnostic.Unavailable.Wrap(err)
	}
	return token.Scopes, s.limitRate(r, "the token "+token.Name)
}

// admit returns the request with its sender's scopes, for require.
func (s *Server) admit(r *http.Request) (*http.Request, error) {
	scopes, err := s.scopesOf(r)
	if err != nil {
		return r, err
	}
	if name, own := r.PathValue("workspace"), s.Storage.Settings.Workspace; name != "" && name != own {
		return r, diagnostic.NotFound.Errorf("this server runs the workspace %q, not %q", own, name)
	}
	ctx := context.WithValue(r.Context(), scopesKey{}, scopes)
	if s.Host != nil && !s.isOpenTo(r) {
		ctx = operations.AsLocalCommand(ctx)
	}
	return r.WithContext(ctx), nil
}

// require refuses a request that has none of the scopes.
func require(ctx context.Context, wanted ...api.Scope) error {
	if have, _ := ctx.Value(scopesKey{}).(api.Scopes); have.Allow(wanted...) {
		return nil
	}
	if wanted[0] == api.ScopeAdmin {
		return diagnostic.PermissionDenied.New("only the dispatcher's own token may do this")
	}
	return diagnostic.PermissionDenied.Errorf("the token lacks the scope %s", wanted[0]).WithFixf("use one from `millrace tokens create <name> --scope %s`", wanted[0])
}

// moveTokenToHeader serves senders that can be given nothing but an address.
func moveTokenToHeader(r *http.Request) {
	if query := r.URL.Query(); query.Has("token") {
		r.Header.Set("Authorization", "Bearer "+query.Get("token"))
		query.Del("token")
		r.URL.RawQuery = query.Encode()
	}
}

// dropCredentials keeps a request's credentials from being stored with it.
func dropCredentials(r *http.Request) {
	for _, name := range []string{"Authorization", "Cookie", ProxyHeader} {
		r.Header.Del(name)
	}
}

// RequireOwnToken guards a handler that is not part of the API.
func (s *Server) RequireOwnToken(next http.Handler) http.Handler {
	return s.handle(func(w http.ResponseWriter, r *http.Request) error {
		if !s.isOwnToken(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")) {
			return diagnostic.Unauthenticated.Wrap(access.ErrUnknown)
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

// NewHTTPServer gives the server that the API must be served by, since it can tell which user is connecting.
func NewHTTPServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, ConnContext: peer.ConnContext}
}

// RequireOwner guards a handler that asks for no token from this machine's other users.
func RequireOwner(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch err := peer.CheckRequest(r); {
		case errors.Is(err, peer.ErrOtherUser):
			WriteError(w, diagnostic.PermissionDenied.Wrap(err).WithFix("connect as that user, or share the workspace through a dispatcher with --token"))
		case err != nil:
			WriteError(w, diagnostic.Unavailable.Wrap(err))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isPrivate is true of a local host, and of a dispatcher without a token.
func (s *Server) isPrivate() bool { return s.Host != nil || s.Token == "" }

// KeepPrivate is RequireOwner for a server that is one user's. It covers the routes that take anyone on a fleet, such as HTTP triggers.
func (s *Server) KeepPrivate(next http.Handler) http.Handler {
	if !s.isPrivate() {
		return next
	}
	guarded := RequireOwner(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.hasOwnToken(r) || s.isOwnToken(r.Header.Get(ProxyHeader)) {
			next.ServeHTTP(w, r)
		} else {
			guarded.ServeHTTP(w, r)
		}
	})
}
