package instance

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	noIdleLimit    = "-c idle_in_transaction_session_timeout=0"
	connectTimeout = 30 * time.Second
)

// URLWithEnvironment adds to a Postgres URL what the user's environment has for it, such as its password and its certificates.
func (duck *Instance) URLWithEnvironment(database string) (string, error) {
	found, err := duck.Ask(Question{Database: database})
	for _, password := range found.Passwords {
		duck.addPassword(password)
	}
	return found.Database, err
}

// catalogURL is how this engine reaches a lake's Postgres catalog.
func (duck *Instance) catalogURL(lake, configured string) (catalog string, err error) {
	if catalog, err = duck.URLWithEnvironment(configured); err == nil {
		catalog, err = withoutIdleLimit(catalog)
	}
	if err != nil {
		return "", fmt.Errorf("lake %s: %w", lake, err)
	}
	if duck.Confined {
		return confine.HidePasswords(duck.Dir, lake, catalog)
	}
	return catalog, nil
}

// withoutIdleLimit turns off a server's limit on idle transactions, since the catalog's is idle for as long as a
// query reads the lake. A URL stays as it is if it has options of its own, or leads to a pooler that takes none.
func withoutIdleLimit(catalog string) (string, error) {
	if parsed, err := url.Parse(catalog); err == nil && parsed.Query().Has("options") {
		return catalog, nil
	}
	config, err := pgclient.Parse(catalog)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	conn, accepted, err := pgclient.ConnectWith(ctx, &config.Config, map[string]string{"options": noIdleLimit})
	if err != nil {
		return "", err
	}
	_ = conn.Close(ctx) // It has done nothing.
	if !accepted {
		return catalog, nil
	}
	return pgclient.WithParameter(catalog, "options", noIdleLimit), nil
}

// ResourceURL leads to the database of a postgresql resource. It takes nothing from the PG* variables or the home folder,
// whose passwords and certificates are meant for other servers.
func (duck *Instance) ResourceURL(path string) (string, error) {
	found, err := duck.Ask(Question{Resource: path})
	if err != nil {
		return "", err
	}
	var resource struct {
		Host, User, Password, DBName, SSLMode string
		Port                                  json.Number
		RootCertificate                       string `json:"root_certificate_pem"`
	}
	if json.Unmarshal(found.Resource, &resource) != nil || resource.Host == "" {
		return "", diagnostic.ScriptError.Errorf("the resource %s does not describe a PostgreSQL database", path).WithFix("give it host, port, user, password and dbname")
	}
	duck.addPassword(resource.Password)
	address := url.URL{
		Scheme: "postgres",
		User:   url.UserPassword(cmp.Or(resource.User, "postgres"), resource.Password),
		Host:   net.JoinHostPort(resource.Host, cmp.Or(resource.Port.String(), "5432")),
		Path:   "/" + resource.DBName,
	}
	mode, root := cmp.Or(resource.SSLMode, "prefer"), []byte(resource.RootCertificate)
	database := pgclient.WithParameter(address.String(), "sslmode", mode)
	var file string
	switch {
	case len(root) > 0 && !x509.NewCertPool().AppendCertsFromPEM(root):
		return "", diagnostic.ScriptError.Errorf("root_certificate_pem of the resource %s holds no certificate", path).
			WithFix("paste the whole PEM text, with its BEGIN and END lines")
	// Under prefer and allow, libpq would check the certificate, and go on in plain text if the check failed.
	case len(root) > 0 && mode != "prefer" && mode != "allow":
		file = filepath.Join(duck.Dir, fmt.Sprintf("root-%x.pem", sha256.Sum256(root)))
		err = os.WriteFile(file, root, 0o600)
	case strings.HasPrefix(mode, "verify-"):
		file, err = CABundle(duck.Dir)
	default:
		return database, nil
	}
	return pgclient.WithParameter(database, "sslrootcert", file), err
}

// shortestMasked keeps a password such as "app" from blotting out ordinary words.
// It is still masked within a connection string.
const shortestMasked = 6

var passwordInSource = regexp.MustCompile(`(://[^\s:/@]*:)[^\s@]+(@)|([?&\s](?:ssl)?password=)(?:"(?:[^"\\]|\\.)*"|[^\s&"']+)`)

func (duck *Instance) addPassword(password string) {
	if len(password) >= shortestMasked && !slices.Contains(duck.passwords, password) {
		duck.passwords = append(duck.passwords, password)
	}
}

// MaskPasswords hides in a message every password that the engine has been given.
func (duck *Instance) MaskPasswords(message string) string {
	message = passwordInSource.ReplaceAllString(message, "${1}${3}"+engine.Mask+"${2}")
	for _, password := range duck.passwords {
		message = strings.ReplaceAll(message, password, engine.Mask)
	}
	return message
}
