package confine

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/internal/sql/pgclient"
)

// HidePasswords moves a catalog's passwords to files in dir, out of its URL, which DuckDB shows to whoever lists the databases.
func HidePasswords(dir, lake, catalog string) (string, error) {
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
			if err := addService(dir, lake, escaped); err != nil {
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
	file := filepath.Join(dir, "password-"+lake)
	entry := "*:*:*:*:" + strings.NewReplacer(`\`, `\\`, ":", `\:`).Replace(password) + "\n"
	return pgclient.WithParameter(parsed.String(), "passfile", file), os.WriteFile(file, []byte(entry), 0o600)
}

// ServiceFile is libpq's, in an engine's folder. Only a URL or this file can give libpq the password of a key.
const ServiceFile = "pg_service.conf"

// addService appends a service that has nothing but a key's password.
func addService(dir, name, escaped string) error {
	password, _ := url.PathUnescape(escaped)
	path := filepath.Join(dir, ServiceFile)
	services, _ := os.ReadFile(path) // The first service makes the file.
	return os.WriteFile(path, fmt.Appendf(services, "[%s]\nsslpassword=%s\n", name, password), 0o600)
}
