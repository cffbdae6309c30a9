// Package web serves the web UI. Its source is in web/, and scripts/bundle-web.sh makes the bundle that is embedded here.
package web

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"mime"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

//go:embed bundle
var bundle embed.FS

// policy lets a page load and reach nothing but this server. The editor adds its styles with the nonce.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-%s'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

const shell = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Millrace</title>
<link rel="icon" href="/static/icon.svg">
<link rel="stylesheet" href="/static/main.css" nonce="%s">
<script type="module" src="/static/main.js"></script>
<div id="app"></div>
<noscript>The web UI needs JavaScript.</noscript>
</html>
`

// Register adds the web UI. Its files hold no data, so they need no token: its calls to the API do.
func Register(mux *http.ServeMux) {
	mux.Handle("GET /{$}", http.RedirectHandler("/pipeline/", http.StatusFound))
	mux.HandleFunc("GET /pipeline/", func(w http.ResponseWriter, _ *http.Request) {
		nonce := rand.Text()
		header := w.Header()
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy", fmt.Sprintf(policy, nonce))
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		fmt.Fprintf(w, shell, nonce)
	})
	mux.HandleFunc("GET /static/{name}", serveStatic)
}

// compressed holds each file that has been asked for, by name.
var compressed sync.Map

func serveStatic(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	content, err := bundle.ReadFile("bundle/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", mime.TypeByExtension(path.Ext(name)))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-cache")
	header.Set("Vary", "Accept-Encoding")
	header.Set("ETag", fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(content)))
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		packed, known := compressed.Load(name)
		if !known {
			var buffer bytes.Buffer
			writer := gzip.NewWriter(&buffer)
			_, _ = writer.Write(content) // A buffer takes all.
			_ = writer.Close()
			packed = buffer.Bytes()
			compressed.Store(name, packed)
		}
		content = packed.([]byte)
		header.Set("Content-Encoding", "gzip")
	}
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
