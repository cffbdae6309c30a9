package httpapi

import (
	"errors"
	"net/http"
	"time"

	"github.com/millrace/millrace/internal/httpapi/peer"
	"github.com/millrace/millrace/pkg/diagnostic"
)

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
