package test

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// postgresOnlyOverTLS gives the address of a server whose databases lake and app take no plain connection.
func postgresOnlyOverTLS(t *testing.T) string {
	server, identity := testenv.OwnPostgres(t, "lake", "app"), testenv.TLSIdentity()
	noError(t, server.Kill())
	data := filepath.Join(server.Folder(), "data")
	owner := must(os.Stat(data)).Sys().(*syscall.Stat_t)
	for name, text := range (files{
		"server.crt": identity.Certificate, "server.key": identity.Key, "postgresql.auto.conf": "ssl = on\n",
		"pg_hba.conf": "hostssl all all 127.0.0.1/32 trust\nhost postgres all 127.0.0.1/32 trust\n",
	}) {
		path := filepath.Join(data, name)
		noError(t, cmp.Or(os.WriteFile(path, []byte(text), 0o600), os.Chown(path, int(owner.Uid), int(owner.Gid))))
	}
	noError(t, server.Start())
	return server.Address
}

// expectCheck checks one line of doctor's report.
func (p *process) expectCheck(name, status string, details ...string) {
	p.t.Helper()
	for _, check := range parseJSONPart([]byte(p.stdout.String())).list("checks") {
		if check.text("name") == name && check.text("status") == status {
			contains(p.t, check.text("detail"), details...)
			return
		}
	}
	p.t.Fatalf("%s is not %s: %s", name, status, p)
}

func TestALakeOnS3TrustsAPrivateAuthority(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"SSL_CERT_FILE", "AWS_CA_BUNDLE"} {
		t.Run(variable, func(t *testing.T) {
			t.Parallel()
			bucket := testenv.S3(t)
			bucket.Endpoint = serve(t, true, forwardTo(bucket.Endpoint))
			w := newWorkspace(t, files{
				"authority.pem": testenv.TLSIdentity().Authority, "f/p/t.sql": table("t", "", "SELECT 7 AS n"),
				"millrace.yaml": fmt.Sprintf("storages: {private: %s}\nlakes: {main: {storage: private}}\n", storageYAML(bucket)),
			})
			contains(t, w.runFails().only("t").Error, "unknown authority")
			w.exits(1, "doctor", "--json").expectCheck("lake main", "broken", "unknown authority")

			w.env = []string{variable + "=" + w.path("authority.pem")}
			w.run().expect("t:succeeded")
			w.expectRows("FROM t", "7")
			w.exits(0, "doctor", "--json").expectCheck("lake main", "ok")
		})
	}
}

func TestAScriptReadsAURLUnderAPrivateAuthority(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"trusted/authority.pem": testenv.TLSIdentity().Authority})
	query := "FROM read_csv('" + serve(t, true, serveCSV) + "/n.csv')"
	w.exits(1, "query", query).says("certificate")
	w.env = []string{"SSL_CERT_DIR=trusted"}
	w.expectRows(query, "7")
}

func TestEveryPostgresConnectionVerifiesAPrivateAuthority(t *testing.T) {
	t.Parallel()
	authority := testenv.TLSIdentity().Authority
	for name, c := range map[string]struct {
		parameters string
		env        []string
	}{
		"in the URL":      {"sslmode=verify-full&sslrootcert=authority.pem", nil},
		"in PG variables": {"", []string{"PGSSLMODE=verify-full", "PGSSLROOTCERT=authority.pem"}},
		"of the system":   {"sslmode=verify-full", []string{"SSL_CERT_FILE=authority.pem"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := "postgres://postgres@" + postgresOnlyOverTLS(t)
			w := newWorkspace(t, everyPostgresUse(postgresResource(server+"/app", jsonMap{"sslmode": "verify-full", "root_certificate_pem": authority})))
			w.write(files{
				"authority.pem": authority,
				"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: '%[1]s/lake?%[2]s'}}\ndatatables: {main: {url: '%[1]s/app?%[2]s'}}\n", server, c.parameters),
			})
			w.env = c.env
			w.expectEveryPostgresUse()
			w.exits(0, "doctor", "--json").expectCheck("data table main", "ok")
		})
	}
}

func TestAnAttachedResourceTrustsOnlyItsOwnRootCertificate(t *testing.T) {
	t.Parallel()
	database := "postgres://postgres@" + postgresOnlyOverTLS(t) + "/app"
	w := newWorkspace(t, files{"f/p/t.sql": table("t", "", "ATTACH '$res:f/p/db' AS db (TYPE postgres); FROM postgres_query('db', 'SELECT 7 AS n')")})
	use := func(mode, root string) {
		w.write(files{"f/p/db.resource.yaml": postgresResource(database, jsonMap{"sslmode": mode, "root_certificate_pem": root})})
	}
	use("verify-full", testenv.TLSIdentity().Authority)
	w.run().expect("t:succeeded")
	w.expectRows("FROM t", "7")

	other := httptest.NewTLSServer(nil)
	other.Close()
	use("require", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw})))
	contains(t, w.runFails().only("t").Error, "certificate verify failed")
	use("verify-full", "not a certificate")
	contains(t, w.runFails().only("t").Error, "root_certificate_pem of the resource f/p/db holds no certificate")

	// The worker's own authority is for other servers.
	w.write(files{"other.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw}))})
	w.env = []string{"PGSSLROOTCERT=" + w.path("other.pem")}
	use("require", "")
	w.run().expect("t:succeeded")
	w.write(files{"authority.pem": testenv.TLSIdentity().Authority})
	w.env = append(w.env, "SSL_CERT_FILE=authority.pem")
	use("verify-full", "")
	w.run().expect("t:succeeded")
}

func TestTheClientKeysPasswordIsUsedAndNeverShown(t *testing.T) {
	t.Parallel()
	const password = "a key&secret"
	identity := testenv.TLSIdentity()
	key, _ := pem.Decode([]byte(identity.Key))
	parsed := must(tls.X509KeyPair([]byte(identity.Certificate), []byte(identity.Key))).PrivateKey
	if curve, ok := parsed.(*ecdsa.PrivateKey); ok {
		key = &pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(curve))}
	}
	key = must(x509.EncryptPEMBlock(rand.Reader, key.Type, key.Bytes, []byte(password), x509.PEMCipherAES256)) //nolint:staticcheck // pgx reads no other kind.
	server := "postgres://postgres@" + postgresOnlyOverTLS(t)
	w := newWorkspace(t, files{
		"client.crt": identity.Certificate, "client.key": string(pem.EncodeToMemory(key)), "f/p/t.sql": table("t", "", "SELECT 7 AS n"),
		"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: '%[1]s/lake?sslmode=require'}}\ndatatables: {main: {url: '%[1]s/app?sslmode=require'}}\n", server),
	})
	noError(t, os.Chmod(w.path("client.key"), 0o600))
	w.env = []string{"PGSSLCERT=client.crt", "PGSSLKEY=client.key", "PGSSLPASSWORD=" + password}
	w.run().expect("t:succeeded")
	shown := w.exits(1, "query", "SELECT error(string_agg(path, ' ')) FROM duckdb_databases()").stderr.String()
	if !strings.Contains(shown, "sslpassword=***") || strings.Contains(shown, "secret") {
		t.Errorf("the catalog's URL shows as %s", shown)
	}
	// A server's engine has the password outside the URL.
	served := w.serve().request("POST /query", `{"sql": "FROM t"}`)
	served.is(http.StatusOK)
	contains(t, served.body, `"n":7`)
}

func TestDoctorRefusesADatabaseThatOnlyTheEngineCannotReach(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, nil)
	config := func(parameters string) {
		database := testenv.Postgres(t) + parameters
		w.write(files{"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: %q}}\ndatatables: {main: {url: %[1]q}}\n", database)})
	}
	// pgx passes any parameter on to the server, and libpq knows only its own.
	config("&work_mem=8MB")
	w.exits(1, "query", "ATTACH 'datatable://main' AS app").says("work_mem")
	report := w.exits(1, "doctor", "--json")
	report.expectCheck("history", "ok")
	report.expectCheck("lake main", "broken", "work_mem")
	report.expectCheck("data table main", "broken", "work_mem")

	config("")
	empty := t.TempDir()
	w.env = []string{"MILLRACE_CACHE_DIR=" + empty, "HOME=" + empty, "MILLRACE_EXTENSION_DIR="}
	w.exits(0, "doctor", "--json").expectCheck("lake main", "missing", "not checked")
	if installed := must(os.ReadDir(empty)); len(installed) > 0 {
		t.Errorf("doctor installed %v", installed)
	}
}
