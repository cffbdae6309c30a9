// Package adapter holds what the brokers' adapters have in common.
package adapter

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Unreachable is the fault of a server that does not answer, or has stopped answering.
func Unreachable(server string, cause error) error {
	return diagnostic.TriggerError.Errorf("cannot reach %s: %v", server, cause).
		WithFix("check that the server is running, and that its address and TLS settings are right")
}

// Refused is the fault of credentials that a server does not accept.
func Refused(field, server string, cause error) error {
	return diagnostic.TriggerError.Errorf("%s refused the credentials: %v", server, cause).WithField(field).
		WithFix("correct the credentials in the resource that " + field + " names, or give that account access")
}

// Port is a number, or the text that a variable makes of one.
type Port uint16

// UnmarshalJSON implements json.Unmarshaler.
func (p *Port) UnmarshalJSON(data []byte) error {
	if text, err := strconv.Unquote(string(data)); err == nil {
		if number, err := strconv.ParseUint(text, 10, 16); err == nil {
			*p = Port(number)
			return nil
		}
	}
	return json.Unmarshal(data, (*uint16)(p))
}

// Or gives the port as text, or the usual one if there is none.
func (p Port) Or(usual int) string {
	if p == 0 {
		return strconv.Itoa(usual)
	}
	return strconv.Itoa(int(p))
}

// IsVariable reports whether a value is known only on connecting, when the file is checked again with it.
func IsVariable(value string) bool { return strings.HasPrefix(value, "$var:") }

// NeedsResync stops a trigger whose position may not hold in the log that the broker now has. position names the broker's own.
func NeedsResync(trigger, cause, position string) *diagnostic.Diagnostic {
	return diagnostic.NeedsResync.New(cause).
		WithFixf("run %s to go on from %s, or %s to read from the start", diagnostic.Resync.On(trigger), position, diagnostic.ResyncFromStart.On(trigger))
}

// DialTimeout bounds opening a connection, and signing in on it.
const DialTimeout = 10 * time.Second

// TLS trusts the authority given in PEM, or the system's if that is empty. field names the resource.
func TLS(field, authority string) (*tls.Config, error) {
	return trusting(field, authority, func() (*x509.CertPool, error) { return x509.NewCertPool(), nil })
}

// TLSWithSystemRoots trusts the system's authorities in any case.
func TLSWithSystemRoots(field, authority string) (*tls.Config, error) {
	return trusting(field, authority, x509.SystemCertPool)
}

func trusting(field, authority string, others func() (*x509.CertPool, error)) (config *tls.Config, err error) {
	if config = (&tls.Config{MinVersion: tls.VersionTLS12}); strings.TrimSpace(authority) == "" {
		return config, nil
	}
	if config.RootCAs, err = others(); err != nil {
		return nil, err
	}
	if !config.RootCAs.AppendCertsFromPEM([]byte(authority)) {
		return nil, triggers.BadResource(field, "its certificate authority is not in PEM", "paste the whole certificate, from its BEGIN line to its END line")
	}
	return config, nil
}

// WebClient gives up on a request after DialTimeout.
func WebClient(config *tls.Config) *http.Client {
	return &http.Client{Timeout: DialTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, IdleConnTimeout: time.Minute}}
}
