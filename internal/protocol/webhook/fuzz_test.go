package webhook_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/webhook"
)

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
