package pgclient

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/url"

	"github.com/jackc/pgx/v5/pgconn"
)

// Resource is the value of a postgresql resource.
type Resource struct {
	Host, User, Password, DBName, SSLMode, Options string
	Port                                           json.Number
	RootCertificate                                string `json:"root_certificate_pem"`
}

// ParseResource returns false for a value that describes no database.
func ParseResource(value json.RawMessage) (*Resource, bool) {
	r := &Resource{}
	return r, json.Unmarshal(value, r) == nil && r.Host != "" && r.DBName != ""
}

// URL leaves out the password, which Configure sets.
func (r *Resource) URL() string {
	query := url.Values{"sslmode": {cmp.Or(r.SSLMode, "prefer")}}
	if r.SSLMode == "require" && r.RootCertificate != "" {
		query.Set("sslmode", "verify-ca") // As in libpq, a certificate that is given is used.
	}
	address := url.URL{
		Scheme: "postgres", User: url.User(cmp.Or(r.User, "postgres")), Host: net.JoinHostPort(r.Host, cmp.Or(r.Port.String(), "5432")),
		Path: "/" + r.DBName, RawQuery: query.Encode(),
	}
	return address.String()
}

// Configure sets what URL leaves out. It also keeps the process's own password and options from reaching the resource's server.
func (r *Resource) Configure(config *pgconn.Config) error {
	config.Password = r.Password
	clear(config.RuntimeParams)
	if r.Options != "" {
		config.RuntimeParams["options"] = r.Options
	}
	if r.RootCertificate == "" {
		return nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(r.RootCertificate)) {
		return errors.New("root_certificate_pem holds no certificate")
	}
	if config.TLSConfig != nil {
		config.TLSConfig.RootCAs = roots
	}
	return nil
}
