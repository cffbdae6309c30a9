package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"
)

const (
	gcsScope       = "https://www.googleapis.com/auth/devstorage.read_write"
	googleTokenURL = "https://oauth2.googleapis.com/token"
	tokenTimeout   = 30 * time.Second
	// longestFault is how much of an error's reply is read.
	longestFault = 4 << 10
)

// gcsClient sends requests as a service account, and again after a passing fault.
type gcsClient struct {
	http *retryablehttp.Client
	// tokens is nil without credentials.
	tokens oauth2.TokenSource
}

// noRetries is the key of a context in which a request is sent once.
type noRetries struct{}

func newRetryingClient() *retryablehttp.Client {
	return &retryablehttp.Client{
		HTTPClient: newHTTPClient(), RetryMax: retries, RetryWaitMin: shortestPause, RetryWaitMax: longestPause,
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
	}
}

func newGCSClient(credentials string) (*gcsClient, error) {
	c := &gcsClient{http: newRetryingClient()}
	if credentials == "" {
		return c, nil
	}
	var key struct {
		Email      string `json:"client_email"`
		PrivateKey string `json:"private_key"`
		ID         string `json:"private_key_id"`
		TokenURL   string `json:"token_uri"`
	}
	if json.Unmarshal([]byte(credentials), &key) != nil {
		return nil, errors.New("its credentials are not JSON")
	}
	account := jwt.Config{
		Email: key.Email, PrivateKey: []byte(key.PrivateKey), PrivateKeyID: key.ID,
		TokenURL: cmp.Or(key.TokenURL, googleTokenURL), Scopes: []string{gcsScope},
	}
	client := c.http.StandardClient()
	client.Timeout, client.CheckRedirect = tokenTimeout, c.http.HTTPClient.CheckRedirect
	c.tokens = account.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, client))
	return c, nil
}

// token waits no longer than ctx, which the token source knows nothing of.
func (c *gcsClient) token(ctx context.Context) (*oauth2.Token, error) {
	var token *oauth2.Token
	done := make(chan error, 1)
	go func() {
		var err error
		token, err = c.tokens.Token()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.Response.StatusCode < http.StatusInternalServerError {
			return nil, &replyError{http.StatusUnauthorized, fmt.Sprintf("the service account got no token: %.200s", refusal.Body)}
		} else if err != nil && strings.Contains(err.Error(), "cannot fetch token") { // The library keeps no cause but this text.
			return nil, &replyError{http.StatusServiceUnavailable, "the token server is unavailable: " + err.Error()}
		} else if err != nil {
			return nil, fmt.Errorf("sign in with the service account's key: %w", err)
		}
		return token, nil
	}
}

// send returns a *replyError for any reply but a success, or the 308 of an unfinished upload.
func (c *gcsClient) send(ctx context.Context, method, address string, header http.Header, body []byte) (*http.Response, error) {
	var content any
	if len(body) > 0 {
		content = body
	}
	request, err := retryablehttp.NewRequestWithContext(ctx, method, address, content)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	if c.tokens != nil {
		token, err := c.token(ctx)
		if err != nil {
			return nil, err
		}
		token.SetAuthHeader(request.Request)
	}
	response, err := c.http.Do(request)
	if err != nil {
		if response != nil {
			_ = response.Body.Close()
		}
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices || response.StatusCode == statusUnfinished && method == http.MethodPut {
		return response, nil
	}
	defer response.Body.Close()
	var fault struct{ Error struct{ Message string } }
	_ = json.NewDecoder(io.LimitReader(response.Body, longestFault)).Decode(&fault) // The status says enough.
	cause := cmp.Or(fault.Error.Message, http.StatusText(response.StatusCode))
	return nil, &replyError{response.StatusCode, fmt.Sprintf("%s (HTTP %d)", cause, response.StatusCode)}
}

// reply is what is left of a response once its body has been read.
type reply struct {
	status int
	header http.Header
}

// call decodes the JSON of a success into result, unless that is nil.
func (c *gcsClient) call(ctx context.Context, method, address string, header http.Header, body []byte, result any) (reply, error) {
	response, err := c.send(ctx, method, address, header, body)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err == nil && result != nil && response.StatusCode != statusUnfinished {
		err = json.Unmarshal(content, result)
	}
	return reply{response.StatusCode, response.Header}, err
}
