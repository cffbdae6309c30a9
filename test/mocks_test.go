package test

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

// serve starts a stand-in, with the tests' private authority if it is secure.
func serve(t *testing.T, secure bool, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	if secure {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{testenv.TLSIdentity().Pair}}
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.URL
}

// forwardTo keeps a request's Host, which its signature covers.
func forwardTo(endpoint string) http.HandlerFunc {
	return httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: must(url.Parse(endpoint)).Host}).ServeHTTP
}

func serveCSV(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "n.csv", time.Time{}, strings.NewReader("n\n7\n"))
}

// query is DuckDB's way to wait at the gate. Its one row has n = 7.
func (g *gate) query(t *testing.T) string {
	return "FROM read_csv('" + serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		g.Config.Handler.ServeHTTP(w, r)
		serveCSV(w, r)
	}) + "/n.csv')"
}
