// Package outbound posts to the addresses in the settings: alerts' webhooks and the lineage server.
package outbound

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const mostRedirects = 5

// ErrRejected says that the receiver will never take this message.
var ErrRejected = errors.New("the message was rejected")

// Target is one receiver. Its URL may be a secret, so no error holds it.
type Target struct {
	url, token string
	client     *retryablehttp.Client
}

// New returns a target that is sent a bearer token, if there is one.
func New(address, token string) *Target {
	client := retryablehttp.NewClient()
	client.Logger, client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = nil, 4, 200*time.Millisecond, 5*time.Second
	client.HTTPClient.Timeout, client.ErrorHandler = 15*time.Second, retryablehttp.PassthroughErrorHandler
	client.HTTPClient.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		// Most redirects turn the request into a GET with no body, whose success would mean nothing.
		if next.Method != http.MethodPost || len(via) > mostRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return &Target{url: address, token: token, client: client}
}

// Post sends a value as JSON, and tries again for a few seconds.
func (t *Target) Post(ctx context.Context, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrRejected, err)
	}
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, t.url, body)
	if err != nil {
		return ErrRejected
	}
	if request.Header.Set("Content-Type", "application/json"); t.token != "" {
		request.Header.Set("Authorization", "Bearer "+t.token)
	}
	response, err := t.client.Do(request)
	if response == nil {
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		return fmt.Errorf("reach %s: %w", request.Host, err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 200))
	switch status := response.StatusCode; {
	case status < http.StatusMultipleChoices:
		return nil
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return fmt.Errorf("%s answered %s", request.Host, response.Status)
	}
	return fmt.Errorf("%w: %s answered %s: %q", ErrRejected, request.Host, response.Status, answer)
}

// Close releases the connections.
func (t *Target) Close() { t.client.HTTPClient.CloseIdleConnections() }
