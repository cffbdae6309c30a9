package webhook_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/webhook"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func sign(h func() hash.Hash, text string) []byte {
	mac := hmac.New(h, []byte("key"))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func signedBy(provider, body string) map[string]string {
	at := fmt.Sprint(noon.Unix())
	hex := func(text string) string { return fmt.Sprintf("%x", sign(sha256.New, text)) }
	return map[string]map[string]string{
		"GitHub": {"X-Hub-Signature-256": "sha256=" + hex(body)},
		"Slack":  {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": "v0=" + hex("v0:"+at+":"+body)},
		"Zoom":   {"x-zm-request-timestamp": at, "x-zm-signature": "v0=" + hex("v0:"+at+":"+body)},
		"Stripe": {"Stripe-Signature": "t=" + at + ",v1=older,v1=" + hex(at+"."+body)},
		"TikTok": {"TikTok-Signature": "t=" + at + ",s=" + hex(at+"."+body)},
		"Twitch": {
			"Twitch-Eventsub-Message-Id": "7", "Twitch-Eventsub-Message-Timestamp": "2026-03-01T12:00:00.5Z", "Twitch-Eventsub-Message-Type": "webhook_callback_verification",
			"Twitch-Eventsub-Message-Signature": "sha256=" + hex("72026-03-01T12:00:00.5Z"+body),
		},
		"Custom": {"X-Sig": "mac " + base64.StdEncoding.EncodeToString(sign(sha512.New, body))},
	}[provider]
}

func check(t *testing.T, provider string, headers map[string]string, body string, now time.Time) (*webhook.Challenge, error) {
	t.Helper()
	guard, err := webhook.Route{Authentication: "signature"}.Guard(fmt.Appendf(nil, `{"signature_provider": %q, "secret_key": "key",
		"authentication_config": {"algorithm": "sha512", "encoding": "base64", "signature_header_name": "X-Sig", "signature_prefix": "mac "}}`, provider))
	if err != nil {
		t.Fatal(err)
	}
	r := httptest.NewRequest(http.MethodPost, "/", nil)
	for name, value := range headers {
		r.Header.Set(name, value)
	}
	return guard.Check(r, []byte(body), now)
}

func TestEachProvidersSignatureCoversItsBodyAndTime(t *testing.T) {
	for provider, signsTime := range map[string]bool{"GitHub": false, "Custom": false, "Slack": true, "Zoom": true, "Stripe": true, "TikTok": true, "Twitch": true} {
		headers := signedBy(provider, "{}")
		if challenge, err := check(t, provider, headers, "{}", noon); err != nil || challenge != nil {
			t.Errorf("%s: a good request gave %v, %v", provider, challenge, err)
		}
		_, altered := check(t, provider, headers, "{ }", noon)
		_, unsigned := check(t, provider, nil, "{}", noon)
		_, late := check(t, provider, headers, "{}", noon.Add(time.Hour))
		if !errors.Is(altered, webhook.ErrUnauthorized) || !errors.Is(unsigned, webhook.ErrUnauthorized) || (late != nil) != signsTime {
			t.Errorf("%s: altered %v, unsigned %v, late %v", provider, altered, unsigned, late)
		}
	}
}

func TestAProvidersTestOfTheAddressIsAnswered(t *testing.T) {
	for _, c := range [][3]string{
		{"Slack", `{"type": "url_verification", "challenge": "abc"}`, "abc"},
		{"Twitch", `{"challenge": "abc"}`, "abc"},
		{"Zoom", `{"event": "endpoint.url_validation", "payload": {"plainToken": "abc"}}`, fmt.Sprintf(`{"encryptedToken":"%x","plainToken":"abc"}`, sign(sha256.New, "abc"))},
	} {
		if challenge, err := check(t, c[0], signedBy(c[0], c[1]), c[1], noon); err != nil || challenge == nil || string(challenge.Body) != c[2] {
			t.Errorf("%s got %+v, %v", c[0], challenge, err)
		}
	}
}

func TestFaultsOfATriggerFileAreNamed(t *testing.T) {
	for fields, want := range map[string]string{
		`"route_path": ""`: "route_path is missing", `"route_path": "a//b"`: "cannot be part", `"route_path": "*rest/b"`: "cannot be part", `"route_path": "a/.."`: "cannot be part",
		`"http_method": "fetch"`: "http_method", `"request_type": "later"`: "request_type", `"wrap_body": "yes"`: "true or false", `"is_static_website": true`: "no static files",
		`"authentication_method": ""`: "authentication_method is missing", `"authentication_method": "api_key"`: "authentication_resource_path is missing",
	} {
		_, err := webhook.Parse([]byte(`{"route_path": "a", "http_method": "get", "authentication_method": "none", ` + fields + `}`))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", fields, err, want)
		}
	}
	if old, err := webhook.Parse([]byte(`{"route_path": "/a/", "http_method": "GET", "is_async": true, "requires_auth": true}`)); err != nil ||
		old.RequestType != webhook.Async || old.Authentication != webhook.ByToken || old.Path != "a" {
		t.Errorf("an older file gave %+v, %v", old, err)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte("\xef\xbb\xbf {\"a\": 1}"), "application/json", "wrap_body=true&include_query=q&q=%ff")
	f.Add([]byte("a=1&a=%C3%A9"), "application/x-www-form-urlencoded", "include_header=content-type")
	f.Add([]byte(""), "", "payload=WzFd")
	f.Fuzz(func(t *testing.T, body []byte, contentType, query string) {
		request, _ := http.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
		request.URL, request.Header = &url.URL{RawQuery: query}, http.Header{"Content-Type": {contentType}}
		call, err := webhook.Read(request, nil)
		if err != nil || !bytes.Equal(call.Payload, body) {
			t.Fatalf("%q is kept (%v)", call.Payload, err)
		}
		if err := call.TakePayloadParameter(); errors.Is(err, webhook.ErrMalformed) {
			return
		}
		record, err := call.Record("source", "id", time.Time{})
		stored, unread := webhook.CallOf(record)
		args, _ := stored.Args()
		if _, unsent := json.Marshal(args); errors.Join(err, unread, unsent) != nil {
			t.Fatal(err, unread, unsent)
		}
	})
}

// FuzzRoute holds that a route which is accepted takes its own path, with any text for each parameter.
func FuzzRoute(f *testing.F) {
	f.Add("orders/:id/*rest", "a/b %2F")
	f.Fuzz(func(t *testing.T, path, text string) {
		file, _ := json.Marshal(map[string]string{"route_path": path, "http_method": "get", "authentication_method": "none"})
		route, err := webhook.Parse(file)
		if err != nil || text == "" {
			return
		}
		segments := strings.Split(route.Path, "/")
		for i, segment := range segments {
			if segments[i] = url.PathEscape(segment); segment[0] == ':' || segment[0] == '*' {
				segments[i] = url.PathEscape(text)
			}
		}
		match, _, fits := route.Match("w", strings.Join(segments, "/"))
		for _, value := range match.Params {
			fits = fits && value == text
		}
		if !fits {
			t.Fatalf("%q gives %+v", segments, match)
		}
	})
}

// FuzzSignatureHeaders holds that no change to the headers of a signed request vouches for another body.
func FuzzSignatureHeaders(f *testing.F) {
	providers := []string{"GitHub", "Slack", "Zoom", "Stripe", "TikTok", "Twitch", "Custom"}
	for i, provider := range providers {
		for name, value := range signedBy(provider, "signed") {
			f.Add(uint8(i), name, value)
		}
	}
	f.Fuzz(func(t *testing.T, index uint8, name, value string) {
		provider := providers[int(index)%len(providers)]
		headers := signedBy(provider, "signed")
		headers[name] = value
		if _, err := check(t, provider, headers, "another", noon); !errors.Is(err, webhook.ErrUnauthorized) {
			t.Fatalf("%v gives %v", headers, err)
		}
	})
}
