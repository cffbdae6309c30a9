package mqtt

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"net"
	"strings"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// server is what a resource says.
type server struct {
	address string
	credentials
	// tls is nil for a plain connection.
	tls *tls.Config
}

type credentials struct {
	User     string `json:"username"`
	Password string `json:"password"`
}

type security struct {
	Enabled   bool   `json:"enabled"`
	Authority string `json:"ca_certificate"`
	Bundle    string `json:"pkcs12_client_certificate"`
	Password  string `json:"pkcs12_certificate_password"`
}

// UnmarshalJSON also takes a bare true or false.
func (s *security) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &s.Enabled) == nil {
		return nil
	}
	type fields security
	return json.Unmarshal(data, (*fields)(s))
}

func readServer(resource triggers.Spec) (s server, err error) {
	var r struct {
		Broker      string       `json:"broker"`
		Host        string       `json:"host"`
		Port        adapter.Port `json:"port"`
		TLS         security     `json:"tls"`
		Credentials credentials  `json:"credentials"`
		credentials
	}
	if err := triggers.DecodeResource(ResourceField, resource, &r); err != nil {
		return s, err
	}
	host := cmp.Or(r.Broker, r.Host)
	if host == "" || strings.ContainsAny(host, "/@") {
		return s, triggers.BadResource(ResourceField, "its broker is missing, or is a URL", "give broker a name alone, such as mqtt.example.com")
	}
	s = server{address: net.JoinHostPort(host, r.Port.Or(1883)), credentials: cmp.Or(r.Credentials, r.credentials)}
	if !r.TLS.Enabled {
		return s, nil
	}
	if s.tls, err = adapter.TLS(ResourceField, r.TLS.Authority); err != nil {
		return s, err
	}
	s.address = net.JoinHostPort(host, r.Port.Or(8883))
	if r.TLS.Bundle != "" {
		certificate, err := r.TLS.certificate()
		if err != nil {
			return s, triggers.BadResource(ResourceField, "its pkcs12_client_certificate cannot be read: "+err.Error(), "give the file in base64, with its pkcs12_certificate_password")
		}
		s.tls.Certificates = []tls.Certificate{certificate}
	}
	return s, nil
}

func (s security) certificate() (tls.Certificate, error) {
	bundle, err := base64.StdEncoding.DecodeString(s.Bundle)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, leaf, chain, err := pkcs12.DecodeChain(bundle, s.Password)
	if err != nil {
		return tls.Certificate{}, err
	}
	certificate := tls.Certificate{PrivateKey: key, Certificate: [][]byte{leaf.Raw}}
	for _, link := range chain {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
	}
	return certificate, nil
}

func (s server) String() string { return "the MQTT broker at " + s.address }

func (s server) dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: adapter.DialTimeout}
	if s.tls == nil {
		return dialer.DialContext(ctx, "tcp", s.address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: s.tls}).DialContext(ctx, "tcp", s.address)
}

func (s server) unreachable(err error) error { return adapter.Unreachable(s.String(), err) }
