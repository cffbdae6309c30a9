package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	apiKey    = "api_key"
	basic     = "basic_http"
	signature = "signature"
)

// ErrUnauthorized refuses a request that lacks its trigger's credentials.
var ErrUnauthorized = diagnostic.BadCredentials.New("the request is not authorised")

// Guard checks requests against the resource of a trigger.
type Guard struct {
	method string
	secret secret
}

// secret has the fields of the resources of all three methods.
type secret struct {
	Header   string         `json:"api_key_header"`
	Key      string         `json:"api_key_secret"`
	Username string         `json:"username"`
	Password string         `json:"password"`
	Provider string         `json:"signature_provider"`
	Signing  string         `json:"secret_key"`
	Custom   customProvider `json:"authentication_config"`
}

// NeedsGuard reports whether the route's requests are checked against its resource.
func (r Route) NeedsGuard() bool {
	return r.Authentication == apiKey || r.Authentication == basic || r.Authentication == signature
}

// NeedsBody reports whether the check of a request covers its body.
func (r Route) NeedsBody() bool { return r.Authentication == signature }

// Guard refuses a resource with an empty secret, which anyone could match.
func (r Route) Guard(resource triggers.Spec) (Guard, error) {
	g := Guard{method: r.Authentication}
	if err := triggers.DecodeResource(ResourceField, resource, &g.secret); err != nil {
		return g, err
	}
	var needs string
	switch s := g.secret; {
	case g.method == apiKey && (s.Header == "" || s.Key == ""):
		needs = "api_key_header and api_key_secret"
	case g.method == basic && (s.Username == "" || s.Password == ""):
		needs = "username and password"
	case g.method == signature && (s.Provider == "" || s.Signing == ""):
		needs = "signature_provider and secret_key"
	case g.method == signature:
		_, err := s.scheme()
		return g, err
	default:
		return g, nil
	}
	return g, triggers.BadResource(ResourceField, "it lacks a field that "+g.method+" needs", "give it "+needs)
}

// Challenge is the answer that a provider wants when it tests an address. It starts no run.
type Challenge struct {
	ContentType string
	Body        []byte
}

// Check takes the credential out of the headers, so that it is not stored.
func (g Guard) Check(r *http.Request, body []byte, now time.Time) (*Challenge, error) {
	switch g.method {
	case apiKey:
		given := r.Header.Get(g.secret.Header)
		if r.Header.Del(g.secret.Header); !constantTimeEqual(given, g.secret.Key) {
			return nil, fmt.Errorf("%w: the API key is missing or wrong", ErrUnauthorized)
		}
		return nil, nil
	case basic:
		username, password, _ := r.BasicAuth()
		if r.Header.Del("Authorization"); !constantTimeEqual(username+":"+password, g.secret.Username+":"+g.secret.Password) {
			return nil, fmt.Errorf("%w: the user name or the password is missing or wrong", ErrUnauthorized)
		}
		return nil, nil
	}
	scheme, err := g.secret.scheme()
	if err != nil {
		return nil, err
	}
	return scheme.check(g.secret.Signing, r.Header, body, now)
}

// AsksForPassword reports whether a refusal should make a browser prompt.
func (g Guard) AsksForPassword() bool { return g.method == basic }

// constantTimeEqual takes as long whatever the texts and their lengths.
func constantTimeEqual(a, b string) bool {
	first, second := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return hmac.Equal(first[:], second[:])
}
