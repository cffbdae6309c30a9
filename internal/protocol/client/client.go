// Package client calls the HTTP API of a fleet or of a local host.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Options say where the server is.
type Options struct {
	URL   string
	Token string
	// Workspace is asked of the server if it is empty.
	Workspace string
	// Header is added to every request.
	Header http.Header
	// Retries is how often a failed call is made again.
	Retries int
	// Authorities, if set, are trusted in place of the system's.
	Authorities *x509.CertPool
}

// Client calls one server. It is not safe for concurrent use until its first call has returned.
type Client struct {
	options Options
	http    *retryablehttp.Client
}

// onceOnly marks the context of a call that must not arrive twice.
type onceOnly struct{}

// New returns a client. A URL with no scheme means http.
func New(options Options) *Client {
	if !strings.Contains(options.URL, "://") {
		options.URL = "http://" + options.URL
	}
	options.URL = strings.TrimRight(options.URL, "/")
	c := retryablehttp.NewClient()
	c.Logger, c.RetryMax, c.RetryWaitMin, c.RetryWaitMax = nil, options.Retries, 100*time.Millisecond, 2*time.Second
	c.CheckRetry, c.ErrorHandler = shouldRetry, retryablehttp.PassthroughErrorHandler
	if transport, ok := c.HTTPClient.Transport.(*http.Transport); ok && options.Authorities != nil {
		transport.TLSClientConfig = &tls.Config{RootCAs: options.Authorities}
	}
	return &Client{options: options, http: c}
}

func shouldRetry(ctx context.Context, response *http.Response, err error) (bool, error) {
	var network *net.OpError
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case errors.As(err, &network) && network.Op == "dial":
		return true, nil
	case ctx.Value(onceOnly{}) != nil:
		return false, nil
	case err != nil:
		return retryablehttp.DefaultRetryPolicy(ctx, response, err)
	}
	return response.StatusCode > http.StatusNotImplemented || response.StatusCode == http.StatusTooManyRequests, nil
}

// Close releases the connections.
func (c *Client) Close() { c.http.HTTPClient.CloseIdleConnections() }

// Open sends a request to a path of the server, and returns the body of a success.
func (c *Client) Open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	request, err := retryablehttp.NewRequestWithContext(ctx, method, c.options.URL+path, body)
	if err != nil {
		return nil, err
	}
	if file, isFile := body.(*os.File); isFile {
		// Told the size, the server can refuse a file before it is sent.
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			request.ContentLength = info.Size()
		}
	}
	maps.Copy(request.Header, c.options.Header)
	if c.options.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.options.Token)
	}
	response, err := c.http.Do(request)
	if cause := (*url.Error)(nil); errors.As(err, &cause) {
		unreachable := diagnostic.NoAnswer.Errorf("cannot reach %s: %w", c.options.URL, cause.Err)
		if errors.As(err, new(x509.UnknownAuthorityError)) {
			unreachable = unreachable.WithFix("name the authority that signed its certificate with --ca-cert")
		}
		return nil, unreachable
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	var refusal api.Refusal
	if json.Unmarshal(text, &refusal) != nil || refusal.Text == "" {
		refusal = api.Refusal{Text: fmt.Sprintf("%s answered %s: %.200s", c.options.URL, response.Status, bytes.TrimSpace(text))}
	}
	return nil, refusal.Err(response.StatusCode)
}

func exchange[T any](ctx context.Context, c *Client, method, path string, body any) (answer T, err error) {
	if _, isStream := body.(io.ReadSeeker); body != nil && !isStream {
		if body, err = json.Marshal(body); err != nil {
			return answer, err
		}
	}
	response, err := c.Open(ctx, method, path, body)
	if err != nil {
		return answer, err
	}
	defer response.Close()
	text, err := io.ReadAll(response)
	if err == nil {
		err = json.Unmarshal(text, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("read the answer of %s: %w", c.options.URL, err)
	}
	return answer, nil
}

// call is exchange on a route of the workspace.
func call[T any](ctx context.Context, c *Client, method, route string, body any) (answer T, err error) {
	if c.options.Workspace == "" {
		identity, err := exchange[api.Identity](ctx, c, http.MethodGet, "/api/workspace", nil)
		if err != nil {
			return answer, err
		}
		c.options.Workspace = identity.Workspace
	}
	return exchange[T](ctx, c, method, "/api/w/"+url.PathEscape(c.options.Workspace)+route, body)
}
