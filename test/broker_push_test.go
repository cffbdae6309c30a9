package test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/oauth2/jws" //nolint:staticcheck // The library signs its own assertions with it, and it lets a test make faulty tokens.

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

const pushRoute = "/api/gcp/w/default/f/p/"

// googleSigner is a mock of Google's list of certificates, with that of googleKey.
type googleSigner struct {
	*httptest.Server
	asked atomic.Int64
}

func newGoogleSigner(t *testing.T) *googleSigner {
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, googleKey().Public(), googleKey()))})
	g := &googleSigner{}
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		g.asked.Add(1)
		_ = json.NewEncoder(w).Encode(map[string]string{"k1": string(certificate)})
	}))
	t.Cleanup(g.Close)
	return g
}

// oidcToken is the service account's, with some of its claims changed.
func oidcToken(key *rsa.PrivateKey, change func(*jws.Header, *jws.ClaimSet)) string {
	header := &jws.Header{Algorithm: "RS256", KeyID: "k1"}
	claims := &jws.ClaimSet{Iss: "https://accounts.google.com", Aud: "lake", PrivateClaims: jsonMap{"email": serviceAccount, "email_verified": true}}
	if change != nil {
		change(header, claims)
	}
	return must(jws.Encode(header, claims, key))
}

func pushBody(id string, m brokerMessage) []byte {
	return must(json.Marshal(jsonMap{"subscription": pubsubSubscription, "message": jsonMap{
		"data": []byte(m.payload), "attributes": jsonMap{"trace": "t1"}, "messageId": id, "orderingKey": m.key, "publishTime": time.Now().UTC(),
	}}))
}

func pushRequest(url, token string, body []byte) *http.Request {
	request := must(http.NewRequest(http.MethodPost, url, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return request
}

func pushTrigger(signer *googleSigner) brokerChannel {
	return brokerChannel{
		kind: "gcp", name: pubsubSubscription,
		file: jsonMap{
			"topic_id": "orders", "subscription_id": "lake", "delivery_type": "push", "subscription_mode": "existing",
			"delivery_config": jsonMap{"authenticate": true, "audience": "lake"},
		},
		// An existing push subscription connects to nothing but the signer.
		resource: jsonMap{"project_id": "shop", "client_email": serviceAccount, "auth_provider_x509_cert_url": signer.URL, "endpoint": signer.Listener.Addr().String()},
	}
}

// pushChannel does what Pub/Sub does, and pstest does not: it sends each message until the answer is a success.
func pushChannel(t *testing.T) brokerChannel {
	var mu sync.Mutex
	var bodies [][]byte
	var url string
	acknowledged, token := 0, oidcToken(googleKey(), nil)
	locked := func(do func()) {
		mu.Lock()
		defer mu.Unlock()
		do()
	}
	sendNext := func() (sent bool) {
		locked(func() {
			if url == "" || acknowledged == len(bodies) {
				return
			}
			if response, err := http.DefaultClient.Do(pushRequest(url, token, bodies[acknowledged]).WithContext(t.Context())); err == nil {
				if sent = response.Body.Close() == nil && response.StatusCode == http.StatusNoContent; sent {
					acknowledged++
				}
			} else {
				url = "" // The process is gone, and its port may soon be another's.
			}
		})
		return sent
	}
	go func() {
		for t.Context().Err() == nil {
			if !sendNext() {
				time.Sleep(20 * time.Millisecond)
			}
		}
	}()
	c := pushTrigger(newGoogleSigner(t))
	c.follow = func(server, trigger string) { locked(func() { url = server + pushRoute + trigger }) }
	c.publish = func(messages ...brokerMessage) {
		for _, m := range messages {
			locked(func() { bodies = append(bodies, pushBody(fmt.Sprint("m", len(bodies)), m)) })
		}
	}
	c.drained = func() (drained bool) {
		locked(func() { drained = acknowledged == len(bodies) })
		return drained
	}
	// There is no connection to cut. At worst, every answer is lost.
	c.disrupt = func(*devServer) { locked(func() { acknowledged = 0 }) }
	return c
}

func TestAPushNeedsGooglesTokenForTheRightAccountAndAudience(t *testing.T) {
	t.Parallel()
	signer := newGoogleSigner(t)
	c := pushTrigger(signer)
	pulled, server := pullChannel(t)
	const endpoint = "https://lake.example" + pushRoute + "made"
	w := newWorkspace(t, c.loaderFiles("events", "SELECT payload, id FROM trigger_events"))
	w.write(c.override(jsonMap{"delivery_config": jsonMap{"authenticate": true}}, nil).triggerFiles("by_url", "events"))
	w.write(c.override(jsonMap{"enabled": false}, nil).triggerFiles("off", "events"))
	w.write(c.override(nil, jsonMap{"client_email": nil}).triggerFiles("unset", "events"))
	w.write(pulled.triggerFiles("pulled", "events"))
	w.write(c.override(jsonMap{"subscription_id": "made", "subscription_mode": "create_update", "delivery_config": jsonMap{"authenticate": true, "endpoint": "$var:f/p/endpoint"}},
		pulled.resource).triggerFiles("made", "events"))
	w.write(files{"f/p/endpoint.variable.yaml": "value: " + endpoint})
	h := w.startDev()
	expect := func(status int, trigger, token string, body []byte) {
		t.Helper()
		if got, text := send(t, pushRequest(h.url+pushRoute+trigger, token, body)); got != status {
			t.Errorf("%s to %s: %d %s, want %d", body, trigger, got, text, status)
		}
	}
	message := func(id string) []byte { return pushBody(id, brokerMessage{payload: id}) }
	audience := func(name string) string {
		return oidcToken(googleKey(), func(_ *jws.Header, c *jws.ClaimSet) { c.Aud = name })
	}
	good := audience("lake")
	for name, token := range map[string]string{
		"none": "", "not a token": "a.b.c", "another audience": audience("other"), "another key": oidcToken(must(rsa.GenerateKey(rand.Reader, 2048)), nil),
		"unknown key":     oidcToken(googleKey(), func(h *jws.Header, _ *jws.ClaimSet) { h.KeyID = "k2" }),
		"no algorithm":    oidcToken(googleKey(), func(h *jws.Header, _ *jws.ClaimSet) { h.Algorithm = "none" }),
		"another issuer":  oidcToken(googleKey(), func(_ *jws.Header, c *jws.ClaimSet) { c.Iss = "https://issuer.example" }),
		"expired":         oidcToken(googleKey(), func(_ *jws.Header, c *jws.ClaimSet) { c.Iat, c.Exp = 1, time.Now().Add(-time.Hour).Unix() }),
		"another account": oidcToken(googleKey(), func(_ *jws.Header, c *jws.ClaimSet) { c.PrivateClaims["email"] = "other@shop.iam.example" }),
		"unverified":      oidcToken(googleKey(), func(_ *jws.Header, c *jws.ClaimSet) { c.PrivateClaims["email_verified"] = false }),
	} {
		expect(http.StatusUnauthorized, "events", token, message(name))
	}
	expect(http.StatusBadRequest, "events", good, []byte(`{"message": {"data": "not base64", "messageId": "x"}}`))
	if status, text := send(t, pushRequest(h.url+pushRoute+"events", good, make([]byte, 16<<20+1))); status != http.StatusBadRequest || !strings.Contains(text, "over 16 MiB") {
		t.Errorf("a push past the limit: %d %s", status, text)
	}
	expect(http.StatusNoContent, "events", good, message("first"))
	expect(http.StatusNoContent, "events", good, message("first"))
	unwrapped := pushRequest(h.url+pushRoute+"events", good, []byte("unwrapped"))
	unwrapped.Header.Set("X-Goog-Pubsub-Message-Id", "u")
	send(t, unwrapped)
	if asked := signer.asked.Load(); asked > 2 {
		t.Errorf("the certificates were read %d times", asked)
	}
	for _, trigger := range []string{"absent", "off", "pulled"} {
		expect(http.StatusNotFound, trigger, good, message(trigger))
	}
	expect(http.StatusServiceUnavailable, "unset", good, message("unset"))
	h.awaitOutput("f/p/unset.gcp_trigger.yaml: the resource in gcp_resource_path cannot be used: it has no client_email")
	expect(http.StatusUnauthorized, "by_url", audience(endpoint), message("another route"))
	expect(http.StatusNoContent, "by_url", audience("https://lake.example"+pushRoute+"by_url"), message("second"))

	h.awaitState("made", api.TriggerRunning)
	made := must(server.GServer.GetSubscription(t.Context(), &pubsubpb.GetSubscriptionRequest{Subscription: "projects/shop/subscriptions/made"})).PushConfig
	if made.PushEndpoint != endpoint || made.GetOidcToken().GetServiceAccountEmail() != serviceAccount {
		t.Errorf("the subscription pushes with %v", made)
	}
	w.ok("triggers", "pause", "made")
	expect(http.StatusServiceUnavailable, "made", audience(endpoint), message("third"))
	w.ok("triggers", "resume", "made")
	expect(http.StatusNoContent, "made", audience(endpoint), message("third"))
	h.awaitValue("SELECT string_agg(payload, ' ' ORDER BY rowid) FROM events", "first unwrapped second third")
}

func TestAFleetTakesAPushOnGooglesTokenOrOnOneOfItsOwn(t *testing.T) {
	c := pushTrigger(newGoogleSigner(t))
	f := newFleet(t, c.loaderFiles("events", "SELECT payload FROM trigger_events"))
	f.write(c.override(jsonMap{"delivery_config": nil}, nil).triggerFiles("plain", "events"))
	f.startAndDeploy()
	token := func(name, scope string) string { return "?token=" + f.ok("tokens", "create", name, "--scope", scope) }
	google, own := oidcToken(googleKey(), nil), token("own", "webhook:f/p/events")
	for i, c := range []struct {
		route, bearer string
		status        int
	}{
		{"plain", "", http.StatusUnauthorized}, {"plain", google, http.StatusUnauthorized}, {"plain" + token("reader", "read"), "", http.StatusForbidden},
		{"events" + own, "", http.StatusUnauthorized}, {"plain" + own, "", http.StatusNoContent}, {"events", google, http.StatusNoContent},
	} {
		id := fmt.Sprint(i)
		if status, text := send(t, pushRequest("http://"+f.address+"/api/gcp/w/prod/f/p/"+c.route, c.bearer, pushBody(id, brokerMessage{payload: id}))); status != c.status {
			t.Errorf("request %d: %d %s, want %d", i, status, text, c.status)
		}
	}
	f.await("events", "succeeded")
	testenv.Eventually(t, "both have landed", func() bool { return f.rows("FROM events ORDER BY ALL") == "4 5" })
}
