package server

import (
	"errors"
	"net"
	"net/http"
	"net/url"
)

// IsLoopback reports whether a host, with or without a port, is this machine and no other.
func IsLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// RequireLoopback guards a handler that has no token from pages in the user's
// browser, which could otherwise post to it or rebind a name to it.
func RequireLoopback(next http.Handler) http.Handler {
	sameOrigin := http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !IsLoopback(r.Host) {
			WriteError(w, refuse(http.StatusForbidden, errors.New("without a token, this server answers only to localhost")))
			return
		}
		sameOrigin.ServeHTTP(w, r)
	})
}
