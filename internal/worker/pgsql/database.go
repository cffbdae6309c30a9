package pgsql

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	connectTimeout = 15 * time.Second
	cancelTimeout  = 2 * time.Second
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

func (r *Resource) url() string {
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

// configure also keeps the worker's own password and options from reaching the resource's server.
func (r *Resource) configure(config *pgconn.Config) error {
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

var roleLine = regexp.MustCompile(`(?m)^-- role (\S+)\s*$`)

func connect(ctx context.Context, request Request, statements []sqltext.Statement) (*session, error) {
	address := request.URL
	if request.Resource != nil {
		address = request.Resource.url()
	}
	parsed, err := pgclient.Parse(address)
	if err == nil && request.Resource != nil {
		err = request.Resource.configure(&parsed.Config)
	}
	if err != nil {
		return nil, err
	}
	s, config, settings := &session{}, &parsed.Config, map[string]string{}
	config.ConnectTimeout = connectTimeout
	config.RuntimeParams["timezone"], config.RuntimeParams["datestyle"] = "UTC", "ISO"
	if request.Schema != "" {
		settings["search_path"] = sqltext.QuoteName(request.Schema)
	}
	if len(statements) > 0 {
		if role := roleLine.FindStringSubmatch(request.SQL[:statements[0].Offset]); role != nil {
			settings["role"] = role[1]
		}
	}
	if request.Log != nil {
		config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
			if s.isOwnNotice(notice) {
				return
			}
			_, _ = request.Log.Write([]byte(strings.TrimSpace(notice.Severity+": "+notice.Message+"\n"+notice.Detail) + "\n"))
		}
	}
	// Closing the socket alone would leave the server working on the statement.
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: cancelTimeout}
	}
	var accepted bool
	if s.conn, accepted, err = pgclient.ConnectWith(ctx, config, settings); err != nil {
		return nil, err
	}
	if err := s.start(ctx, settings, accepted); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}
