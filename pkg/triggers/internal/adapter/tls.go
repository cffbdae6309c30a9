package adapter

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

// DialTimeout bounds opening a connection, and signing in on it.
const DialTimeout = 10 * time.Second

// TLS trusts the authority given in PEM, or the system's if that is empty. field names the resource.
func TLS(field, authority string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if strings.TrimSpace(authority) != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(authority)) {
			return nil, triggers.BadResource(field, "its certificate authority is not in PEM", "paste the whole certificate, from its BEGIN line to its END line")
		}
	}
	return config, nil
}
