package pgclient_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/testenv"
)

func TestAURLHoldsWhatTheEnvironmentGave(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "PG") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	expect := func(database, want string) {
		t.Helper()
		got, _, err := pgclient.WithEnvironment(database, func() (string, error) { return "/system", nil })
		if got = strings.ReplaceAll(strings.ReplaceAll(got, "%2F", "/"), home, "~"); got != want || err != nil {
			t.Errorf("%s gave %s (%v), want %s", database, got, err, want)
		}
	}
	expect("postgres://u@h/d?application_name=a+b%20c&options=", "postgres://u@h/d?application_name=a%2Bb%20c&options=")
	expect("postgres://u@h/d?sslmode=verify-ca", "postgres://u@h/d?sslmode=verify-ca&sslrootcert=/system")
	expect("postgres://u@h/d?sslrootcert=system", "postgres://u@h/d?sslmode=verify-full&sslrootcert=/system")

	root := filepath.Join(home, ".postgresql", "root.crt")
	if err := cmp.Or(os.Mkdir(filepath.Dir(root), 0o700), os.WriteFile(root, []byte(testenv.TLSIdentity().Authority), 0o600)); err != nil {
		t.Fatal(err)
	}
	expect("postgres://u@h/d?sslmode=verify-full", "postgres://u@h/d?sslmode=verify-full&sslrootcert=~/.postgresql/root.crt")
	expect("postgres://u@h/d", "postgres://u@h/d")

	t.Setenv("PGUSER", "other")
	t.Setenv("PGPASSWORD", "a&b")
	expect("postgres://h/d", "postgres://h/d?password=a%26b&user=other")
	expect("postgres://u:own@h/d", "postgres://u:own@h/d")
}
