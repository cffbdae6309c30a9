package instance

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// Confine has DuckDB refuse every file and address but the lakes' and the run's S3 endpoint. That cannot
// be undone, and no lake can be attached afterwards, so an engine that lacks one serves only this run.
func (duck *Instance) Confine() error {
	if duck.TableFunctions != nil {
		return nil
	}
	allowed := []string{engine.ObjectScheme, filepath.Join(duck.Dir, "spill") + "/"}
	for _, name := range slices.Sorted(maps.Keys(duck.Settings.Lakes)) {
		l, err := duck.Lake(name)
		if err != nil {
			duck.unreached[name], duck.Spent = err, true
			continue
		}
		allowed = append(allowed, l.DataPath, l.Where.DataPath())
	}
	if err := duck.Load(extensions.HTTPFS); err != nil {
		return duck.OrSpent(err)
	}
	// No extension can be loaded later. Without this one only workbooks fail, and their query reports why.
	_ = duck.Load(extensions.Excel)
	for i, prefix := range allowed {
		allowed[i] = sqltext.QuoteString(prefix)
	}
	err := duck.Exec("SET allowed_directories = ["+strings.Join(allowed, ", ")+"]", "SET enable_external_access = false")
	if err == nil {
		duck.TableFunctions, err = duck.List(`SELECT function_name FROM duckdb_functions() WHERE internal AND database_name = 'system'
			GROUP BY ALL HAVING bool_or(function_type IN ('table', 'table_macro'))`)
	}
	return duck.OrSpent(err)
}

// hidePasswords moves a catalog's passwords out of its URL, which DuckDB shows to whoever lists the databases.
func (duck *Instance) hidePasswords(lake, catalog string) (string, error) {
	parsed, err := url.Parse(catalog)
	if err != nil {
		return "", fmt.Errorf("the catalog of the lake %s is not a URL", lake)
	}
	password, _ := parsed.User.Password()
	var kept []string
	for pair := range strings.SplitSeq(parsed.RawQuery, "&") {
		if escaped, isPassword := strings.CutPrefix(pair, "password="); isPassword {
			password, _ = url.PathUnescape(escaped)
		} else if escaped, isPassword := strings.CutPrefix(pair, "sslpassword="); isPassword {
			if err := duck.addService(lake, escaped); err != nil {
				return "", err
			}
			kept = append(kept, "service="+lake)
		} else if pair != "" {
			kept = append(kept, pair)
		}
	}
	if parsed.RawQuery = strings.Join(kept, "&"); password == "" {
		address, _, _ := strings.Cut(catalog, "?")
		return strings.TrimSuffix(address+"?"+parsed.RawQuery, "?"), nil
	}
	if parsed.User != nil {
		parsed.User = url.User(parsed.User.Username())
	}
	file := filepath.Join(duck.Dir, "password-"+lake)
	entry := "*:*:*:*:" + strings.NewReplacer(`\`, `\\`, ":", `\:`).Replace(password) + "\n"
	return pgclient.WithParameter(parsed.String(), "passfile", file), os.WriteFile(file, []byte(entry), 0o600)
}

// ServiceFile is libpq's, in an engine's folder. Only a URL or this file can give libpq the password of a key.
const ServiceFile = "pg_service.conf"

// addService appends a service that has nothing but a key's password.
func (duck *Instance) addService(name, escaped string) error {
	password, _ := url.PathUnescape(escaped)
	path := filepath.Join(duck.Dir, ServiceFile)
	services, _ := os.ReadFile(path) // The first service makes the file.
	return os.WriteFile(path, fmt.Appendf(services, "[%s]\nsslpassword=%s\n", name, password), 0o600)
}
