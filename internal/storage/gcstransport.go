package storage

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/hashicorp/go-retryablehttp"
)

// noRetries is the key of a context in which a request is sent once.
type noRetries struct{}

// newRetryingTransport sends a request again after a transient fault.
func newRetryingTransport() http.RoundTripper {
	return &retryablehttp.RoundTripper{Client: &retryablehttp.Client{
		HTTPClient: newHTTPClient(), RetryMax: retries, RetryWaitMin: minBackoff, RetryWaitMax: maxBackoff,
		Backoff: retryablehttp.DefaultBackoff, ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(ctx context.Context, response *http.Response, err error) (bool, error) {
			if ctx.Value(noRetries{}) != nil {
				return false, nil
			}
			if err == nil && response.StatusCode == http.StatusRequestTimeout {
				return true, nil
			}
			return retryablehttp.DefaultRetryPolicy(ctx, response, err)
		},
	}}
}

// gcsTransport adds to Google's client the endpoint, the access token and retries.
type gcsTransport struct {
	endpoint string
	// identity is nil for an emulator.
	identity *googleIdentity
	next     http.RoundTripper
}

func newGCSTransport(p remote) (t gcsTransport, err error) {
	t = gcsTransport{endpoint: p.ServiceURL(), next: newRetryingTransport()}
	if p.Credentials != "" {
		t.identity, err = newGoogleIdentity(p)
	}
	return t, err
}

func (t gcsTransport) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	r = r.Clone(r.Context())
	// The server names the host of a resumable upload, but an emulator seldom knows its own, and the token must go to no other.
	if r.URL, err = url.Parse(t.endpoint + r.URL.RequestURI()); err != nil {
		return nil, err
	}
	r.Host = ""
	if r.URL.Query().Get("alt") == "media" {
		// Without this, an object that is stored compressed would be sent unpacked, and whole. The client refuses to set it.
		r.Header.Set("Accept-Encoding", "gzip")
	}
	if t.identity != nil {
		if err := t.identity.authorize(r); err != nil {
			return nil, err
		}
	}
	for chunkSize := r.ContentLength; ; {
		response, err := t.next.RoundTrip(r)
		if err != nil || response.Header.Get("X-Http-Status-Code-Override") != "308" {
			return response, err
		}
		// The API may keep only the start of an upload's chunk, which the client ignores. The rest is sent here.
		var first, last, lastKept int64
		var total string
		_, _ = fmt.Sscanf(r.Header.Get("Content-Range"), "bytes %d-%d/%s", &first, &last, &total)
		_, _ = fmt.Sscanf(response.Header.Get("Range"), "bytes=0-%d", &lastKept)
		if last > 0 && lastKept == last {
			return response, nil
		}
		_ = response.Body.Close()
		if lastKept <= first || lastKept > last {
			return nil, fmt.Errorf("the server has the range %q of an upload, after a chunk at %d", response.Header.Get("Range"), first)
		}
		r = r.Clone(r.Context())
		r.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", lastKept+1, last, total))
		if r.Body, err = r.GetBody(); err == nil {
			_, err = io.CopyN(io.Discard, r.Body, chunkSize-(last-lastKept))
		}
		if r.ContentLength = last - lastKept; err != nil {
			return nil, err
		}
	}
}
