package catalogs

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// busyTimeout is how long SQLite waits for a writer that does not take Millrace's lock.
const busyTimeout = 10 * time.Second

// ReservedNames cannot name an attached database.
var ReservedNames = []string{"main", "memory", "system", "temp"}

// Location says where a lake's catalog and files are.
type Location struct {
	settings.Lake
	storage settings.Storage
}

// Locate finds a lake in the settings.
func Locate(s *settings.Settings, name string) (Location, error) {
	config, err := s.Lake(name)
	if err != nil {
		return Location{}, err
	}
	storage, err := s.Storage(config.Storage)
	return Location{Lake: config, storage: storage}, err
}

// OnPostgres is false for a catalog in SQLite.
func (l Location) OnPostgres() bool { return settings.IsPostgres(l.Catalog) }

// InFolder is false for a lake in a bucket.
func (l Location) InFolder() bool { return l.storage.Path != "" }

// BehindGateway is true of the storages that an engine reaches through an S3 gateway: Azure and GCS.
func (l Location) BehindGateway() bool { return l.storage.Service != settings.S3 }

// DataPath ends in a slash.
func (l Location) DataPath() string {
	if l.InFolder() {
		return filepath.Join(l.storage.Path, l.Path) + "/"
	}
	return l.storage.URL(l.Path)
}

// Extensions are those that DuckDB needs to attach the lake.
func (l Location) Extensions() []string {
	names := []string{extensions.DuckLake, extensions.SQLite}
	if l.OnPostgres() {
		names[1] = extensions.Postgres
	}
	if !l.InFolder() {
		names = append(names, extensions.HTTPFS)
	}
	return names
}

// AttachSQL overrides the data path that the catalog has, so a lake can be moved.
func (l Location) AttachSQL(alias, dataPath string, options ...string) string {
	target, catalogOption := "ducklake:sqlite:", fmt.Sprintf("META_BUSY_TIMEOUT %d", busyTimeout.Milliseconds())
	if l.OnPostgres() {
		target, catalogOption = "ducklake:postgres:", "METADATA_SCHEMA 'public'"
	}
	options = append([]string{"DATA_PATH " + sqltext.QuoteString(dataPath), "OVERRIDE_DATA_PATH true", catalogOption}, options...)
	return fmt.Sprintf("ATTACH %s AS %s (%s)", sqltext.QuoteString(target+l.Catalog), alias, strings.Join(options, ", "))
}

// AttachSQL gives the statements with which a stock DuckDB reads a lake. They
// hold the catalog's password and the storage's key, if the settings do.
func AttachSQL(s *settings.Settings, lake string) (string, error) {
	lake = cmp.Or(lake, settings.DefaultLake)
	l, err := Locate(s, lake)
	if err != nil {
		return "", err
	}
	statements := l.secretSQL("millrace_" + lake)
	alias := "lake"
	if !slices.Contains(ReservedNames, strings.ToLower(lake)) {
		alias = sqltext.QuoteName(lake)
	}
	statements = append(statements, l.AttachSQL(alias, l.DataPath(), "READ_ONLY"), "USE "+alias)
	return strings.Join(statements, ";\n") + ";\n", nil
}

// secretSQL gives a stock DuckDB its way to the lake's files.
func (l Location) secretSQL(name string) []string {
	storage := l.storage
	switch {
	case l.InFolder():
		return nil
	case storage.Service == settings.Azure && storage.SecretKey == "":
		domain := strings.TrimPrefix(storage.ServiceURL(), "https://"+storage.Account+".")
		return []string{fmt.Sprintf("CREATE OR REPLACE SECRET %s (TYPE azure, PROVIDER credential_chain, ACCOUNT_NAME %s, ENDPOINT %s, SCOPE %s)",
			sqltext.QuoteName(name), sqltext.QuoteString(storage.Account), sqltext.QuoteString(domain), sqltext.QuoteString(l.DataPath()))}
	case storage.Service == settings.Azure:
		scheme, _, _ := strings.Cut(storage.ServiceURL(), ":")
		connection := fmt.Sprintf("DefaultEndpointsProtocol=%s;AccountName=%s;AccountKey=%s;BlobEndpoint=%s",
			scheme, storage.Account, storage.SecretKey, storage.ServiceURL())
		return []string{fmt.Sprintf("CREATE OR REPLACE SECRET %s (TYPE azure, CONNECTION_STRING %s, SCOPE %s)",
			sqltext.QuoteName(name), sqltext.QuoteString(connection), sqltext.QuoteString(l.DataPath()))}
	case storage.Service == settings.GCS && storage.AccessKey == "" && storage.Credentials != "":
		return []string{"/* DuckDB reads gs:// only with an HMAC key: create a secret of TYPE gcs first, or add hmac_key and hmac_secret to the storage's settings */"}
	}
	return []string{S3Secret{Name: name, Scope: l.DataPath(), Storage: storage, Key: ConfiguredKey(storage)}.CreateSQL()}
}

// S3Secret tells DuckDB how to reach the paths that begin with scope.
type S3Secret struct {
	Name, Scope string
	Storage     settings.Storage
	// Key is empty for DuckDB's own search for credentials.
	Key aws.Credentials
}

// CreateSQL gives the statement that makes or replaces the secret.
func (s S3Secret) CreateSQL() string {
	options := []string{"TYPE s3"}
	add := func(name, value string) {
		if value != "" {
			options = append(options, name+" "+sqltext.QuoteString(value))
		}
	}
	if s.Storage.Service == settings.GCS {
		options[0] = "TYPE gcs"
	} else if s.Key.AccessKeyID == "" {
		options = append(options, "PROVIDER credential_chain")
	}
	add("KEY_ID", s.Key.AccessKeyID)
	add("SECRET", s.Key.SecretAccessKey)
	add("SESSION_TOKEN", s.Key.SessionToken)
	add("REGION", cmp.Or(s.Storage.Region, "us-east-1"))
	if endpoint, err := url.Parse(s.Storage.Endpoint); err == nil && endpoint.Host != "" {
		add("ENDPOINT", endpoint.Host+strings.TrimSuffix(endpoint.Path, "/"))
		options = append(options, "URL_STYLE 'path'", fmt.Sprintf("USE_SSL %t", endpoint.Scheme != "http"))
	}
	add("SCOPE", s.Scope)
	return fmt.Sprintf("CREATE OR REPLACE SECRET %s (%s)", sqltext.QuoteName(s.Name), strings.Join(options, ", "))
}

// ConfiguredKey is the key in the settings, which may be empty.
func ConfiguredKey(storage settings.Storage) aws.Credentials {
	return aws.Credentials{AccessKeyID: storage.AccessKey, SecretAccessKey: storage.SecretKey}
}
