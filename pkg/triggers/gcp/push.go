package gcp

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// largestPush holds Pub/Sub's largest message in base64.
	largestPush  = 16 << 20
	googleIssuer = "https://accounts.google.com"
	clockSkew    = time.Minute
	// Google's certificates are read again after an hour, and after a minute if a token names an unknown one.
	certsTTL   = time.Hour
	certsRetry = time.Minute
)

// Accept wraps these. Any other error of its is the server's, and is worth a retry.
var (
	ErrUnauthenticated = errors.New("the push request's token is not accepted")
	ErrMalformed       = errors.New("the request is not a Pub/Sub message")
)

// Accept turns a push request into a record. A reply of success is the acknowledgement, so it must follow the hand-off.
func (b *Broker) Accept(r *http.Request) (triggers.Record, error) {
	if b.trigger.Push.Authenticate {
		if err := b.verify(r); err != nil {
			return triggers.Record{}, err
		}
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, largestPush+1))
	if err != nil {
		return triggers.Record{}, err
	}
	if len(body) > largestPush {
		return triggers.Record{}, fmt.Errorf("%w: it is over %d MiB", ErrMalformed, largestPush>>20)
	}
	var envelope struct {
		Message message `json:"message"`
	}
	// A subscription that unwraps payloads puts the rest in headers.
	if id := r.Header.Get("X-Goog-Pubsub-Message-Id"); id != "" {
		published, _ := time.Parse(time.RFC3339Nano, r.Header.Get("X-Goog-Pubsub-Publish-Time"))
		envelope.Message = message{Data: body, ID: id, Published: published, OrderingKey: r.Header.Get("X-Goog-Pubsub-Ordering-Key")}
	} else if json.Unmarshal(body, &envelope) != nil || envelope.Message.ID == "" {
		return triggers.Record{}, fmt.Errorf(`%w: expected {"message": {"data": <base64>, "messageId": <text>}}`, ErrMalformed)
	}
	record, headers := b.record(envelope.Message), map[string]string{}
	for name := range r.Header {
		if name != "Authorization" && name != "Proxy-Authorization" && name != "Cookie" {
			headers[strings.ToLower(name)] = r.Header.Get(name)
		}
	}
	record.Extras["headers"] = headers
	return record, nil
}

// verify checks the OIDC token. Anyone can have Google sign one for any audience, so the account in it matters most.
func (b *Broker) verify(r *http.Request) error {
	refuse := func(why string) error { return fmt.Errorf("%w: %s", ErrUnauthenticated, why) }
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	parsed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.RS256})
	if !strings.EqualFold(scheme, "Bearer") || err != nil {
		return refuse("it is missing, or is not an OIDC token")
	}
	certificate, err := b.certs.find(r.Context(), parsed.Signatures[0].Header.KeyID)
	if err != nil {
		return err
	} else if certificate == nil {
		return refuse("Google did not sign it")
	}
	verified, err := oidc.NewVerifier(googleIssuer, &oidc.StaticKeySet{PublicKeys: []crypto.PublicKey{certificate.PublicKey}},
		&oidc.Config{SkipClientIDCheck: true, Now: func() time.Time { return time.Now().Add(-clockSkew) }}).Verify(r.Context(), token)
	var claims struct {
		Email    string `json:"email"`
		Verified bool   `json:"email_verified"`
	}
	switch {
	case errors.As(err, new(*oidc.TokenExpiredError)):
		return refuse("it has expired")
	case err != nil:
		return refuse("Google did not sign it")
	case verified.Claims(&claims) != nil || !claims.Verified || !strings.EqualFold(claims.Email, b.trigger.Push.Account):
		return refuse("it is another service account's")
	case len(verified.Audience) != 1 || !b.isAudience(verified.Audience[0], r):
		return refuse("it is for another audience")
	}
	return nil
}

// isAudience falls back on Pub/Sub's default, the endpoint. Behind a proxy only the end of that URL is known.
func (b *Broker) isAudience(audience string, r *http.Request) bool {
	if want := cmp.Or(b.trigger.Push.Audience, b.trigger.Push.Endpoint); want != "" {
		return audience == want
	}
	endpoint, err := url.Parse(audience)
	return err == nil && strings.HasSuffix(endpoint.Path, r.URL.Path)
}

// signingCerts are the certificates with which Google signs tokens. oidc.RemoteKeySet cannot stand in: a service account's
// key names them in X.509 form, and it would fetch them again for every forged token.
type signingCerts struct {
	url string
	web *http.Client

	mu    sync.Mutex
	byID  map[string]*x509.Certificate
	asked time.Time
	err   error
}

// find is nil for an id that Google does not have.
func (s *signingCerts) find(ctx context.Context, id string) (*x509.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if age := time.Since(s.asked); age > certsTTL || age > certsRetry && (s.byID[id] == nil || s.err != nil) {
		// The answer is for later requests too, so this one's end must not cut it short.
		s.err, s.asked = s.read(context.WithoutCancel(ctx)), time.Now()
	}
	if s.byID[id] == nil && s.err != nil {
		return nil, fmt.Errorf("read Google's certificates: %w", s.err)
	}
	return s.byID[id], nil
}

func (s *signingCerts) read(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return err
	}
	response, err := s.web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var texts map[string]string
	if response.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&texts) != nil {
		return fmt.Errorf("%s answered %s, with no certificates", s.url, response.Status)
	}
	s.byID = map[string]*x509.Certificate{}
	for id, text := range texts {
		if block, _ := pem.Decode([]byte(text)); block != nil {
			s.byID[id], _ = x509.ParseCertificate(block.Bytes)
		}
	}
	return nil
}
