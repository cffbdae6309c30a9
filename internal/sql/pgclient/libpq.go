package pgclient

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// variables name the environment's defaults for a URL's parameters.
var variables = map[string]string{
	"sslmode": "PGSSLMODE", "sslrootcert": "PGSSLROOTCERT", "sslcert": "PGSSLCERT", "sslkey": "PGSSLKEY", "sslpassword": "PGSSLPASSWORD",
	"sslsni": "PGSSLSNI", "sslnegotiation": "PGSSLNEGOTIATION", "channel_binding": "PGCHANNELBINDING",
	"connect_timeout": "PGCONNECT_TIMEOUT", "target_session_attrs": "PGTARGETSESSIONATTRS", "application_name": "PGAPPNAME",
	"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "dbname": "PGDATABASE",
}

// homeFiles are the defaults in ~/.postgresql.
var homeFiles = map[string]string{"sslrootcert": "root.crt", "sslcert": "postgresql.crt", "sslkey": "postgresql.key"}

// WithEnvironment writes into a URL what this process takes from its variables, its home folder and its
// working folder, for a libpq that has none of them. It also returns the passwords, of the login and of the key.
//
// authorities gives a file of the system's certificate authorities, which libpq cannot find by itself.
func WithEnvironment(database string, authorities func() (string, error)) (standalone string, passwords []string, err error) {
	address, err := url.Parse(database)
	config, configErr := pgconn.ParseConfig(database)
	if err != nil || configErr != nil {
		return database, nil, nil //nolint:nilerr // A URL that only libpq understands is left to libpq.
	}
	parameters := parametersOf(address)
	_, hasPassword := address.User.Password()
	inAddress := map[string]bool{
		"host": address.Hostname() != "", "port": address.Port() != "", "user": address.User.Username() != "",
		"dbname": len(address.Path) > 1, "password": hasPassword,
	}
	fill := func(name, value string) {
		if _, given := parameters[name]; !given && !inAddress[name] && value != "" {
			parameters[name] = value
		}
	}
	fill("password", config.Password)
	for name, variable := range variables {
		fill(name, os.Getenv(variable))
	}
	for name, file := range homeFiles {
		fill(name, inHome(file))
	}
	switch root, mode := parameters["sslrootcert"], cmp.Or(parameters["sslmode"], "prefer"); {
	case root == "system":
		parameters["sslmode"] = "verify-full"
		fallthrough
	case root == "" && strings.HasPrefix(mode, "verify-"):
		if parameters["sslrootcert"], err = authorities(); err != nil {
			return "", nil, err
		}
	case mode == "prefer" || mode == "allow":
		// libpq would check the certificate, and go on in plain text if the check failed.
		delete(parameters, "sslrootcert")
	}
	for name := range homeFiles {
		if file := parameters[name]; file != "" {
			if parameters[name], err = filepath.Abs(file); err != nil {
				return "", nil, err
			}
		}
	}
	standalone, _, _ = strings.Cut(database, "?")
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		standalone = WithParameter(standalone, name, parameters[name])
	}
	return standalone, []string{config.Password, parameters["sslpassword"]}, nil
}

// parametersOf differs from url.Query in that a plus is not a space.
func parametersOf(address *url.URL) map[string]string {
	parameters := map[string]string{}
	values, _ := url.ParseQuery(strings.NewReplacer("+", "%2B", ";", "%3B").Replace(address.RawQuery)) // pgx has checked it.
	for name, all := range values {
		parameters[name] = all[len(all)-1]
	}
	return parameters
}

// inHome is empty if there is no such file.
func inHome(name string) string {
	home, err := os.UserHomeDir()
	path := filepath.Join(home, ".postgresql", name)
	if _, missing := os.Stat(path); err != nil || missing != nil {
		return ""
	}
	return path
}

// WithParameter adds a parameter to a Postgres URL, in which a plus is not a space.
func WithParameter(database, name, value string) string {
	separator := "?"
	if strings.Contains(database, "?") {
		separator = "&"
	}
	return database + separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}
