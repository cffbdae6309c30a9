package engine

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

// reservedNames cannot name an attached database.
var reservedNames = []string{"main", "memory", "system", "temp"}

// location says where a lake's catalog and files are.
type location struct {
	settings.Lake
	storage settings.Storage
}

func locate(s *settings.Settings, name string) (location, error) {
	config, err := s.Lake(name)
	if err != nil {
		return location{}, err
	}
	storage, err := s.Storage(config.Storage)
	return location{Lake: config, storage: storage}, err
}

func (l location) onPostgres() bool { return settings.IsPostgres(l.Catalog) }

func (l location) inFolder() bool { return l.storage.Path != "" }

// behindGateway is true of the storages that an engine reaches through a gateway.
func (l location) behindGateway() bool { return l.storage.Service != settings.S3 }

// dataPath ends in a slash.
func (l location) dataPath() string {
	if l.inFolder() {
		return filepath.Join(l.storage.Path, l.Path) + "/"
	}
	return l.storage.URL(l.Path)
}

func (l location) extensions() []string {
	names := []string{extensions.DuckLake, extensions.SQLite}
	if l.onPostgres() {
		names[1] = extensions.Postgres
	}
	if !l.inFolder() {
		names = append(names, extensions.HTTPFS)
	}
	return names
}

// attachSQL overrides the data path that the catalog has, so a lake can be moved.
func (l location) attachSQL(alias, dataPath string, options ...string) string {
	target, catalogOption := "ducklake:sqlite:", fmt.Sprintf("META_BUSY_TIMEOUT %d", busyTimeout.Milliseconds())
	if l.onPostgres() {
		target, catalogOption = "ducklake:postgres:", "METADATA_SCHEMA 'public'"
	}
	options = append([]string{"DATA_PATH " + sqltext.QuoteString(dataPath), "OVERRIDE_DATA_PATH true", catalogOption}, options...)
	return fmt.Sprintf("ATTACH %s AS %s (%s)", sqltext.QuoteString(target+l.Catalog), alias, strings.Join(options, ", "))
}

// AttachSQL gives the statements with which a stock DuckDB reads a lake. They
// hold the catalog's password and the storage's key, if the settings do.
func AttachSQL(s *settings.Settings, lake string) (string, error) {
	lake = cmp.Or(lake, settings.DefaultLake)
	l, err := locate(s, lake)
	if err != nil {
		return "", err
	}
	statements := l.secretSQL("millrace_" + lake)
	alias := "lake"
	if !slices.Contains(reservedNames, strings.ToLower(lake)) {
		alias = sqltext.QuoteName(lake)
	}
	statements = append(statements, l.attachSQL(alias, l.dataPath(), "READ_ONLY"), "USE "+alias)
	return strings.Join(statements, ";\n") + ";\n", nil
}

// secretSQL gives a stock DuckDB its way to the lake's files.
func (l location) secretSQL(name string) []string {
	storage := l.storage
	switch {
	case l.inFolder():
		return nil
	case storage.Service == settings.Azure && storage.SecretKey == "":
		domain := strings.TrimPrefix(storage.ServiceURL(), "https://"+storage.Account+".")
		return []string{fmt.Sprintf("CREATE OR REPLACE SECRET %s (TYPE azure, PROVIDER credential_chain, ACCOUNT_NAME %s, ENDPOINT %s, SCOPE %s)",
			sqltext.QuoteName(name), sqltext.QuoteString(storage.Account), sqltext.QuoteString(domain), sqltext.QuoteString(l.dataPath()))}
	case storage.Service == settings.Azure:
		scheme, _, _ := strings.Cut(storage.ServiceURL(), ":")
		connection := fmt.Sprintf("DefaultEndpointsProtocol=%s;AccountName=%s;AccountKey=%s;BlobEndpoint=%s",
			scheme, storage.Account, storage.SecretKey, storage.ServiceURL())
		return []string{fmt.Sprintf("CREATE OR REPLACE SECRET %s (TYPE azure, CONNECTION_STRING %s, SCOPE %s)",
			sqltext.QuoteName(name), sqltext.QuoteString(connection), sqltext.QuoteString(l.dataPath()))}
	case storage.Service == settings.GCS && storage.AccessKey == "" && storage.Credentials != "":
		return []string{"/* DuckDB reads gs:// only with an HMAC key: create a secret of TYPE gcs first, or add hmac_key and hmac_secret to the storage's settings */"}
	}
	return []string{s3Secret{name: name, scope: l.dataPath(), storage: storage, key: configuredKey(storage)}.createSQL()}
}

// s3Secret tells DuckDB how to reach the paths that begin with scope.
type s3Secret struct {
	name, scope string
	storage     settings.Storage
	// key is empty for DuckDB's own search for credentials.
	key aws.Credentials
}

func (s s3Secret) createSQL() string {
	options := []string{"TYPE s3"}
	add := func(name, value string) {
		if value != "" {
			options = append(options, name+" "+sqltext.QuoteString(value))
		}
	}
	if s.storage.Service == settings.GCS {
		options[0] = "TYPE gcs"
	} else if s.key.AccessKeyID == "" {
		options = append(options, "PROVIDER credential_chain")
	}
	add("KEY_ID", s.key.AccessKeyID)
	add("SECRET", s.key.SecretAccessKey)
	add("SESSION_TOKEN", s.key.SessionToken)
	add("REGION", regionOf(s.storage))
	if endpoint, err := url.Parse(s.storage.Endpoint); err == nil && endpoint.Host != "" {
		add("ENDPOINT", endpoint.Host+strings.TrimSuffix(endpoint.Path, "/"))
		options = append(options, "URL_STYLE 'path'", fmt.Sprintf("USE_SSL %t", endpoint.Scheme != "http"))
	}
	add("SCOPE", s.scope)
	return fmt.Sprintf("CREATE OR REPLACE SECRET %s (%s)", sqltext.QuoteName(s.name), strings.Join(options, ", "))
}

func configuredKey(storage settings.Storage) aws.Credentials {
	return aws.Credentials{AccessKeyID: storage.AccessKey, SecretAccessKey: storage.SecretKey}
}

func regionOf(storage settings.Storage) string {
	return cmp.Or(storage.Region, "us-east-1")
}
