// Package mysqlclient reads a mysql resource, which describes a MySQL or MariaDB server.
package mysqlclient

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Resource is the value of a mysql resource.
type Resource struct {
	Host, User, Password, Database string
	Port                           json.Number
	// SSL is nil if TLS is to be used where the server offers it.
	SSL *bool
	// RootCertificate, if set, must have signed the server's.
	RootCertificate string `json:"root_certificate_pem"`
}

// ParseResource checks a resource's value, and fills in its defaults. Its error has the given code.
func ParseResource(value json.RawMessage, code diagnostic.Code) (*Resource, *diagnostic.Diagnostic) {
	r := &Resource{}
	if json.Unmarshal(value, r) != nil || r.Host == "" {
		return nil, code.New("the resource does not describe a MySQL database").WithFix("give it host, port, user, password and database, and ssl as true or false")
	}
	if r.RootCertificate != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(r.RootCertificate)) {
		return nil, code.New("root_certificate_pem holds no certificate").WithFix("paste the whole PEM text, with its BEGIN and END lines")
	}
	r.User, r.Port = cmp.Or(r.User, "root"), cmp.Or(r.Port, "3306")
	if r.SSL == nil && r.RootCertificate != "" {
		r.SSL = new(true)
	}
	return r, nil
}

// Address is the host and the port.
func (r *Resource) Address() string { return net.JoinHostPort(r.Host, r.Port.String()) }

// TLS is nil for a connection in plain text. With no root certificate it trusts any server, as MySQL's own clients do,
// since a server makes its own certificate unless it is given one.
func (r *Resource) TLS() *tls.Config {
	if r.SSL != nil && !*r.SSL {
		return nil
	}
	roots := x509.NewCertPool()
	return &tls.Config{ServerName: r.Host, RootCAs: roots, InsecureSkipVerify: !roots.AppendCertsFromPEM([]byte(r.RootCertificate))} //nolint:gosec // See above.
}

// ConnectionString is for DuckDB's mysql extension. rootFile holds the root certificate, if there is one.
// It names even an empty value, which the extension would otherwise take from the environment.
func (r *Resource) ConnectionString(rootFile string) string {
	mode := "required"
	switch {
	case r.SSL == nil:
		mode = "preferred"
	case !*r.SSL:
		mode, rootFile = "disabled", ""
	case rootFile != "":
		mode = "verify_identity"
	}
	host := r.Host
	if host == "localhost" && rootFile == "" {
		// MySQL's client library takes that name for its default Unix socket, whatever the port.
		host = "127.0.0.1"
	}
	text := "host=" + Quote(host) + " port=" + r.Port.String() + " user=" + Quote(r.User) + " password=" + Quote(r.Password) + " database=" + Quote(r.Database) + " ssl_mode=" + mode
	if rootFile != "" {
		text += " ssl_ca=" + Quote(rootFile)
	}
	return text
}

// Quote spells a value as a connection string has it.
func Quote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
}
