package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// oauthClient is what a resource says of OAUTHBEARER: a token, or how to get one by the client credentials grant.
type oauthClient struct {
	Token         string            `json:"token"`
	TokenEndpoint string            `json:"token_endpoint_url"`
	ClientID      string            `json:"client_id"`
	ClientSecret  string            `json:"client_secret"`
	Scope         string            `json:"scope"`
	Audience      string            `json:"audience"`
	Extensions    map[string]string `json:"extensions"`
}

func (s security) oauth() (sasl.Mechanism, error) {
	if s.Token != "" && s.TokenEndpoint == "" {
		return oauth.Auth{Token: s.Token, Extensions: s.Extensions}.AsMechanism(), nil
	}
	endpoint, err := url.Parse(s.TokenEndpoint)
	if err != nil || endpoint.Host == "" || s.ClientID == "" || s.ClientSecret == "" {
		return nil, triggers.BadResource(ResourceField, "OAUTHBEARER has no way to get a token", "give token_endpoint_url, client_id and client_secret, or a token")
	}
	// The brokers and the issuer seldom have the same authority.
	trusted, err := adapter.TLSWithSystemRoots(ResourceField, s.Authority)
	if err != nil {
		return nil, err
	}
	source := &tokenSource{
		issuer: "the token endpoint at " + endpoint.Host, web: adapter.WebClient(trusted),
		grant: clientcredentials.Config{ClientID: s.ClientID, ClientSecret: s.ClientSecret, TokenURL: s.TokenEndpoint, Scopes: strings.Fields(s.Scope)},
	}
	if s.Audience != "" {
		source.grant.EndpointParams = url.Values{"audience": {s.Audience}}
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := source.get(ctx)
		return oauth.Auth{Token: token, Extensions: s.Extensions}, err
	}), nil
}

// tokenSource gets a new token once half of the last one's life is over. A session ends with its token, and is renewed shortly before.
type tokenSource struct {
	issuer string
	web    *http.Client
	grant  clientcredentials.Config

	mu      sync.Mutex
	token   string
	renewAt time.Time
}

func (s *tokenSource) get(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.renewAt) {
		return s.token, nil
	}
	defer s.web.CloseIdleConnections()
	token, err := s.grant.Token(context.WithValue(ctx, oauth2.HTTPClient, s.web))
	// The answer's body is left out, since it may repeat the request.
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.Response.StatusCode < http.StatusInternalServerError {
		return "", diagnostic.TriggerError.Errorf("%s refused the credentials: %s", s.issuer, cmp.Or(refusal.ErrorCode, refusal.Response.Status)).WithField(ResourceField).
			WithFix("correct the credentials in the resource: token_endpoint_url, client_id, client_secret and scope")
	} else if ok {
		return "", adapter.Unreachable(s.issuer, fmt.Errorf("it answered %s", refusal.Response.Status))
	} else if err != nil {
		return "", adapter.Unreachable(s.issuer, err)
	}
	// A token that does not tell its life is used once.
	s.token, s.renewAt = token.AccessToken, time.Now().Add(time.Until(token.Expiry)/2)
	return s.token, nil
}
