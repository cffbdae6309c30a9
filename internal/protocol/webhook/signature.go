package webhook

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

// maxClockSkew is how far a signed time may be from the clock. It bounds the replay of a request that was overheard.
const maxClockSkew = 10 * time.Minute

// scheme is how one provider signs.
type scheme struct {
	hash   func() hash.Hash
	encode func([]byte) string
	// read gives the signatures on offer, what is signed ahead of the body, and the signed time, if the provider signs one.
	read      func(http.Header) (offered []string, preamble string, at *string)
	challenge func(key string, h http.Header, body []byte) *Challenge
}

type customProvider struct {
	Algorithm string `json:"algorithm"`
	Encoding  string `json:"encoding"`
	Header    string `json:"signature_header_name"`
	Prefix    string `json:"signature_prefix"`
}

func (s secret) scheme() (scheme, error) {
	usual := scheme{hash: sha256.New, encode: hex.EncodeToString}
	switch strings.ToLower(s.Provider) {
	case "github":
		usual.read = bodyOnly("X-Hub-Signature-256", "sha256=")
	case "slack":
		usual.read, usual.challenge = signedV0("X-Slack-Signature", "X-Slack-Request-Timestamp"), slackChallenge
	case "zoom":
		usual.read, usual.challenge = signedV0("X-Zm-Signature", "X-Zm-Request-Timestamp"), zoomChallenge
	case "stripe":
		usual.read = listed("Stripe-Signature", "v1")
	case "tiktok":
		usual.read = listed("Tiktok-Signature", "s")
	case "twitch":
		usual.read, usual.challenge = readTwitch, twitchChallenge
	case "custom":
		return s.Custom.scheme()
	default:
		return usual, triggers.BadResource(ResourceField, "its signature_provider is unknown", "use GitHub, Slack, Stripe, TikTok, Twitch, Zoom or Custom")
	}
	return usual, nil
}

func (c customProvider) scheme() (scheme, error) {
	s := scheme{
		hash: map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}[strings.ToLower(cmp.Or(c.Algorithm, "sha256"))],
		encode: map[string]func([]byte) string{
			"hex": hex.EncodeToString, "base64": base64.StdEncoding.EncodeToString, "base64uri": base64.URLEncoding.EncodeToString,
		}[strings.ToLower(cmp.Or(c.Encoding, "hex"))],
		read: bodyOnly(c.Header, c.Prefix),
	}
	if s.hash == nil || s.encode == nil || c.Header == "" {
		return s, triggers.BadResource(ResourceField, "its authentication_config is incomplete",
			"give it signature_header_name, an algorithm of sha1, sha256 or sha512, and an encoding of hex, base64 or base64uri")
	}
	return s, nil
}

func bodyOnly(header, prefix string) func(http.Header) ([]string, string, *string) {
	return func(h http.Header) ([]string, string, *string) {
		return []string{strings.TrimPrefix(h.Get(header), prefix)}, "", nil
	}
}

// signedV0 reads the scheme of Slack and Zoom, which sign v0:<time>:<body>.
func signedV0(header, timeHeader string) func(http.Header) ([]string, string, *string) {
	return func(h http.Header) ([]string, string, *string) {
		at := h.Get(timeHeader)
		return []string{strings.TrimPrefix(h.Get(header), "v0=")}, "v0:" + at + ":", &at
	}
}

// listed reads a header like t=1700000000,v1=abc. It has two signatures while a secret is being replaced.
func listed(header, key string) func(http.Header) ([]string, string, *string) {
	return func(h http.Header) (offered []string, _ string, _ *string) {
		var at string
		for pair := range strings.SplitSeq(h.Get(header), ",") {
			switch name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); name {
			case "t":
				at = value
			case key:
				offered = append(offered, value)
			}
		}
		return offered, at + ".", &at
	}
}

func readTwitch(h http.Header) ([]string, string, *string) {
	const family = "Twitch-Eventsub-Message-"
	at := h.Get(family + "Timestamp")
	return []string{strings.TrimPrefix(h.Get(family+"Signature"), "sha256=")}, h.Get(family+"Id") + at, &at
}

func (s scheme) check(key string, h http.Header, body []byte, now time.Time) (*Challenge, error) {
	offered, preamble, at := s.read(h)
	mac := hmac.New(s.hash, []byte(key))
	mac.Write([]byte(preamble))
	mac.Write(body)
	right := strings.TrimRight(s.encode(mac.Sum(nil)), "=")
	switch {
	case !slices.ContainsFunc(offered, func(one string) bool { return constantTimeEqual(strings.TrimRight(one, "="), right) }):
		return nil, fmt.Errorf("%w: the signature is missing or wrong", ErrUnauthorized)
	case at != nil && now.Sub(readTime(*at)).Abs() > maxClockSkew:
		return nil, fmt.Errorf("%w: it was signed more than %s from the server's time", ErrUnauthorized, maxClockSkew)
	case s.challenge == nil:
		return nil, nil
	}
	return s.challenge(key, h, body), nil
}

func readTime(text string) time.Time {
	if seconds, err := strconv.ParseInt(text, 10, 40); err == nil {
		return time.Unix(seconds, 0)
	}
	at, _ := time.Parse(time.RFC3339Nano, text)
	return at
}

// probe has the fields of every provider's test of an address.
type probe struct {
	Type, Event, Challenge string
	Payload                struct{ PlainToken string }
}

func readProbe(body []byte) (p probe) {
	_ = json.Unmarshal(body, &p) // Any other body is an event.
	return p
}

func slackChallenge(_ string, _ http.Header, body []byte) *Challenge {
	if p := readProbe(body); p.Type == "url_verification" {
		return &Challenge{ContentType: "text/plain", Body: []byte(p.Challenge)}
	}
	return nil
}

func twitchChallenge(_ string, h http.Header, body []byte) *Challenge {
	// The header is not signed, so the body must agree with it.
	if p := readProbe(body); p.Challenge != "" && h.Get("Twitch-Eventsub-Message-Type") == "webhook_callback_verification" {
		return &Challenge{ContentType: "text/plain", Body: []byte(p.Challenge)}
	}
	return nil
}

func zoomChallenge(key string, _ http.Header, body []byte) *Challenge {
	p := readProbe(body)
	if p.Event != "endpoint.url_validation" {
		return nil
	}
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(p.Payload.PlainToken))
	answer, _ := json.Marshal(map[string]string{"plainToken": p.Payload.PlainToken, "encryptedToken": hex.EncodeToString(mac.Sum(nil))})
	return &Challenge{ContentType: "application/json", Body: answer}
}
