package storage_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/oauth2/jws" //nolint:staticcheck // It checks what its sibling jwt signs.

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
)

// google stands before the emulator, and adds what that lacks: signing in, busy moments, and blocks kept in part.
type google struct {
	bucket                  settings.Storage
	key                     *rsa.PrivateKey
	signIns, requests, cuts atomic.Int32
}

func newKey() *rsa.PrivateKey { return testenv.Must(rsa.GenerateKey(rand.Reader, 2048)) }

func newGoogle(t *testing.T, bucket settings.Storage) *google {
	const token = "a-test-token"
	g := &google{bucket: bucket, key: newKey()}
	emulator := httputil.NewSingleHostReverseProxy(testenv.Must(url.Parse(bucket.Endpoint)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token" && jws.Verify(r.FormValue("assertion"), &g.key.PublicKey) != nil:
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		case r.URL.Path == "/token":
			g.signIns.Add(1)
			fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, token)
		case r.Header.Get("Authorization") != "Bearer "+token:
			w.WriteHeader(http.StatusUnauthorized)
		case g.requests.Add(1)%3 == 0:
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusTooManyRequests)
		case strings.HasPrefix(r.Header.Get("Content-Range"), "bytes 0-"):
			const kept = 256 << 10
			g.cuts.Add(1)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(testenv.Must(io.ReadAll(r.Body))[:kept])), kept
			r.Header.Set("Content-Range", fmt.Sprintf("bytes 0-%d/*", kept-1))
			fallthrough
		default:
			emulator.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	g.bucket.Endpoint = server.URL
	return g
}

// account gives the bucket's settings for a service account that signs with key.
func (g *google) account(key *rsa.PrivateKey) settings.Storage {
	bucket := g.bucket
	bucket.Credentials = string(testenv.Must(json.Marshal(map[string]string{
		"type": "service_account", "client_email": "loader@example.test", "token_uri": bucket.Endpoint + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testenv.Must(x509.MarshalPKCS8PrivateKey(key))})),
	})))
	return bucket
}

func TestAServiceAccountSignsInOnceAndItsUploadOutlastsPassingFaults(t *testing.T) {
	g := newGoogle(t, testenv.GCS(t))
	store := open(t, g.account(g.key))
	testenv.Must(put(t, store, "large", bytes.NewReader(large)))
	if !bytes.Equal(testenv.Must(storage.ReadAll(t.Context(), store, "large")), large) {
		t.Error("the object came back changed")
	}
	if g.signIns.Load() != 1 || g.cuts.Load() != 1 {
		t.Errorf("%d sign-ins, and %d blocks cut short", g.signIns.Load(), g.cuts.Load())
	}
	expectSetupError(t, open(t, g.bucket), "PRIVATE KEY", "HTTP 401", "check the credentials")
}
