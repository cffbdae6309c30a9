package outbound

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestARedirectThatDropsTheMessageIsNoDelivery(t *testing.T) {
	received := make(chan string, 2)
	mux := http.NewServeMux()
	mux.Handle("/moved", http.RedirectHandler("/", http.StatusMovedPermanently))
	mux.Handle("/kept", http.RedirectHandler("/", http.StatusPermanentRedirect))
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	if err := New(server.URL+"/moved", "").Post(t.Context(), 1); !errors.Is(err, ErrRejected) {
		t.Errorf("a 301 gave %v", err)
	}
	if err := New(server.URL+"/kept", "").Post(t.Context(), 2); err != nil || <-received != "2" {
		t.Errorf("a 308 gave %v, or lost the body", err)
	}
}
