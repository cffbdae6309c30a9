package test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestATokenAllowsOnlyItsScopesUntilItIsRevoked(t *testing.T) {
	f := newFleet(t, files{
		"f/p/idle.py": echoMain, "f/p/hits.sql": hookTable, "f/p/pre.py": "def preprocessor(event):\n    return {}\n\ndef main():\n    return 1",
		"f/p/rows.sql":               "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/rows\n-- $file (s3object)\nFROM read_csv($file)",
		"f/p/hits.http_trigger.yaml": "script_path: f/p/hits\nis_flow: false\nroute_path: hits\nhttp_method: post\nauthentication_method: windmill",
	})
	store := f.path("storage")
	f.config = fmt.Sprintf("workspace: prod\nstorages:\n  default: {path: %q}\nlakes:\n  main: {catalog: %q}\n", store, testenv.Postgres(t))
	f.dispatcher()
	f.worker("w", "default,other")
	f.ok("deploy")
	scopes := []string{"upload:rows", "webhook:hits", "read", "run", "deploy"}
	tokens := map[string]string{"": "", "admin": fleetToken}
	for _, scope := range append(scopes, "webhook:pre") {
		tokens[scope] = f.ok("tokens", "create", strings.ReplaceAll(scope, ":", "-"), "--scope", scope)
	}
	for request, allowed := range map[[2]string]string{
		{"POST /jobs/run_wait_result/p/f/p/hits", `{"n": 1}`}:   "webhook:hits run deploy admin",
		{"POST /api/r/hits", `{"n": 1}`}:                        "webhook:hits run deploy admin",
		{"POST /uploads/p/f/p/rows?name=a.csv", "n\n1\n"}:       "upload:rows run deploy admin",
		{"POST /jobs/run/p/f/p/pre?skip_preprocessor=true", ""}: "run deploy admin",
		{"POST /jobs/run/p/f/p/hits?tag=other", ""}:             "run deploy admin",
		{"GET /runs", ""}:                                          "read run deploy admin",
		{"POST /query", `{"sql": "SELECT 1"}`}:                     "read run deploy admin",
		{"POST /deployments", `{"check_only": true, "files": {}}`}: "read run deploy admin",
		{"PUT /state/f/p/idle", "null"}:                            "run deploy admin",
		{"POST /query", `{"sql": "SELECT 1", "write": true}`}:      "deploy admin",
		{"POST /deployments", `{"dry_run": true, "force": true}`}:  "deploy admin",
		{"PUT /variables/f/p/v", `{"value": "x"}`}:                 "deploy admin",
		{"GET /lakes/main/attach", ""}:                             "admin",
		{"GET /tokens", ""}:                                        "admin",
	} {
		for scope, token := range tokens {
			want := http.StatusForbidden
			if scope == "" {
				want = http.StatusUnauthorized
			} else if strings.Contains(" "+allowed+" ", " "+scope+" ") {
				want = http.StatusOK
			}
			if got := f.site(token).request(request[0], request[1]); got.status != want && (want != http.StatusOK || got.status != http.StatusCreated) {
				t.Errorf("%v with the scope %q gave %d: %.200s", request, scope, got.status, got.body)
			}
		}
	}
	id := f.site("").request("POST /jobs/run/p/f/p/hits?token="+tokens["webhook:hits"], `{"n": 1}`).is(http.StatusCreated).body
	f.site(tokens["webhook:hits"]).request("GET /jobs_u/get/"+id, "").is(http.StatusOK)
	f.site(tokens["upload:rows"]).request("GET /jobs_u/get/"+id, "").is(http.StatusForbidden)
	f.exits(1, "deploy", "--token", tokens["run"]).says("lacks the scope deploy")
	f.exits(2, "tokens", "create", "x", "--scope", "admin").says("not a scope")
	f.exits(2, "tokens", "create", "read", "--scope", "read").says("already")
	f.exits(1, "tokens", "create", "x", "--scope", "webhook:nothing").says("nothing")

	listed := f.ok("tokens", "list")
	contains(t, listed, "webhook:f/p/hits")
	for _, entry := range must(os.ReadDir(store + "/_millrace/tokens/prod")) {
		listed += entry.Name() + readFile(store+"/_millrace/tokens/prod/"+entry.Name())
	}
	if strings.Contains(listed, "mlr_") {
		t.Errorf("a token's text is kept: %s", listed)
	}
	f.ok("tokens", "revoke", "read")
	f.site(tokens["read"]).request("GET /runs", "").is(http.StatusUnauthorized)
	brief := f.site(f.ok("tokens", "create", "brief", "--scope", "read", "--expires", "1s"))
	testenv.Eventually(t, "the token expires", func() bool { return brief.request("GET /runs", "").status == http.StatusUnauthorized })
}

func TestAQueryThroughAServerReadsOnlyTheLakesAndTheStorages(t *testing.T) {
	f := newFleet(t, files{
		"f/p/t.sql": table("t", "", "SELECT 7 AS n"), "f/p/land.sql": "-- pipeline\nCOPY (SELECT 8 AS n) TO 's3:///in/a.csv'", "private.csv": "word\nprivate",
	})
	var visits atomic.Int64
	other := serve(t, false, func(w http.ResponseWriter, _ *http.Request) { visits.Add(1); _, _ = io.WriteString(w, "n\n1") })
	catalog, storage := must(url.Parse(testenv.Postgres(t))), testenv.S3(t)
	catalog.User = url.UserPassword(catalog.User.Username(), "hunter:2")
	f.config = fmt.Sprintf("workspace: prod\nstorages:\n  default: %s\nlakes:\n  main: {catalog: %q}\ndatatables:\n  main: {url: %[2]q}\n", storageYAML(storage), catalog)
	f.startAndDeploy()
	f.run()
	local := newWorkspace(t, files{"f/p/t.sql": table("t", "", "SELECT 7 AS n"), ".millrace/storage/in/a.csv": "n\n8"})
	local.run()

	private, address := f.path("private.csv"), strings.TrimPrefix(other, "http://")
	quoted := "'" + strings.ReplaceAll(private, "'", "''") + "'"
	f.write(files{"private.xlsx": workbook("word\nhunter")})
	book := strings.Replace(quoted, "private.csv", "private.xlsx", 1)
	for _, s := range []*site{f.site(fleetToken), local.serve()} {
		ask := func(sql string, write bool) answer {
			return s.request("POST /query", asJSON(api.QueryRequest{SQL: sql, Write: write}))
		}
		for _, sql := range []string{
			"FROM t", "SELECT n - 1 AS n FROM 's3:///in/a.csv'", "SELECT n - 1 AS n FROM read_csv(['s3:///in/*.csv'], header = true)", "ATTACH 'ducklake://main' AS dl; FROM dl.t",
			"SELECT map_keys(histogram(n))[1] AS n FROM ducklake.main.t AT (VERSION => 1)", "SELECT 7 AS n FROM ducklake.main.snapshots() LIMIT 1",
		} {
			ask(sql, false).is(http.StatusOK, `[{"n":7}]`)
		}
		for _, sql := range []string{
			"FROM " + quoted, `FROM "` + private + `"`, "FROM read_text(" + quoted + ")", "FROM glob('/*')", "CREATE TEMP TABLE x (w TEXT); COPY x FROM " + quoted,
			"FROM " + book, "FROM read_xlsx(" + book + ")", "FROM '" + other + "/a.xlsx'", "COPY (SELECT 1) TO " + book + " (FORMAT xlsx)",
			"FROM '" + other + "/a.csv'", "FROM 's3://default/a.csv?s3_use_ssl=false&s3_endpoint=" + address + "'", "FROM 's3://default/a.csv?s3_%65ndpoint=" + address + "'",
			"FROM read_csv('s3://default/a.csv?s3_end' || 'point=" + address + "')", "SET s3_endpoint = '" + address + "'", "SET enable_external_access = true",
			"FROM read_text('s3:///_millrace/checkpoints/prod/swept')", "FROM duckdb_secrets()", "FROM duckdb_databases", "FROM 'duckdb_data'\n'bases'", "PRAGMA database_list",
			"FROM query('FROM duckdb_' || 'secrets()')", "FROM histogram('duckdb_data' || 'bases', path)", "FROM __ducklake_metadata__ducklake_main.ducklake_snapshot",
			"FROM postgres_scan('host=127.0.0.1', 'a', 'b')", "ATTACH 'datatable' AS pg", "ATTACH " + quoted + " AS other", "INSTALL spatial", "CREATE SECRET (TYPE s3)",
			"COPY (SELECT 1) TO " + quoted, "EXPLAIN ANALYZE SET threads = 1", "FROM ducklake.main.cleanup_old_files(cleanup_all => true)",
			"CREATE TEMP TABLE x (n TEXT); COPY x FROM ('s3://b/a.csv?s3_use_ssl=false&s3_url_style=path&s3_end' || 'point=" + address + "')",
			"SELECT json_serialize_plan('FROM $$s3://b/a.csv?s3_use_ssl=false&s3_url_style=path&s3_end' || 'point=" + address + "$$')",
		} {
			for _, write := range []bool{false, true} {
				if got := ask(sql, write); got.status != http.StatusUnprocessableEntity || strings.Contains(got.body, "hunter") {
					t.Errorf("%s gave %d: %.300s", sql, got.status, got.body)
				}
			}
		}
		for _, sql := range []string{"INSERT INTO t VALUES (1)", "DROP TABLE t", "COPY t TO 's3:///in/a.csv'", "CREATE TABLE u AS FROM t"} {
			ask(sql, false).is(http.StatusUnprocessableEntity, "--write")
		}
		const preview = `{"file": "f/p/x.sql", "text": "-- pipeline\n-- $file (s3object)\nFROM read_csv($file)", "args": {"file": {"s3": %q}}}`
		s.request("POST /drafts/preview", fmt.Sprintf(preview, "in/a.csv")).is(http.StatusOK, `[["8"]]`)
		s.request("POST /drafts/preview", fmt.Sprintf(preview, "a.csv?s3_use_ssl=false&s3_url_style=path&s3_endpoint="+address)).is(http.StatusUnprocessableEntity, "this path")
		ask("CREATE TEMP TABLE x (n INT); COPY x FROM 's3:///in/a.csv'; FROM x", true).is(http.StatusOK, `[{"n":8}]`)
		ask("INSERT INTO t VALUES (1)", true).is(http.StatusOK)
		s.awaitCell("SELECT sum(n) FROM t", "8")
	}
	for _, sql := range []string{
		"COPY t TO 'out.csv'", "ATTACH 'new.db' AS other", "FROM query('FROM ducklake.main.cleanup_old_files()')",
		"SET profiling_output = 'out.json'", "PRAGMA log_query_path = 'out.log'", "CALL enable_logging(storage = 'file', storage_path = 'out')",
	} {
		local.exits(1, "query", sql).says("--write")
	}
	if visits.Load() > 0 || readFile(private) != "word\nprivate" {
		t.Errorf("another server had %d visits, or a file was changed", visits.Load())
	}
}

func TestAFleetUsesTLSAndCredentialsAndItsSecretKeysCanBeReplaced(t *testing.T) {
	f := newFleet(t, files{
		"f/p/read.py":            "# pipeline\nimport wmill\ndef main():\n    return [len(wmill.get_variable('f/p/' + name)) for name in ('file', 'set')]",
		"f/p/file.variable.yaml": "value: first-secret\nis_secret: true",
	})
	identity := testenv.TLSIdentity()
	f.write(files{"ca.pem": identity.Authority, "cert.pem": identity.Certificate, "key.pem": identity.Key})
	authority, certificate, key := f.path("ca.pem"), f.path("cert.pem"), f.path("key.pem")
	f.nats = "tls://" + testenv.NATSServer(t, fmt.Sprintf("authorization {user: fleet, password: right}\ntls {cert_file: \"%s\", key_file: \"%s\", ca_file: \"%s\", verify: true}",
		certificate, key, authority)).Address
	toNATS := func(password string, more ...string) []string {
		return append(more, "--nats-user", "fleet", "--nats-password", password, "--nats-ca", authority, "--nats-cert", certificate, "--nats-key", key)
	}
	f.program("worker", f.config, toNATS("wrong")...).awaitOutput("uthorization")

	keyOf := func(letter string) string {
		return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
	}
	private := freeAddress()
	withKeys := func(keys string, body func()) {
		f.programEnv = []string{"MILLRACE_SECRET_KEYS=" + keys}
		dispatcher := f.dispatcher(toNATS("right", "--tls-cert", certificate, "--tls-key", key, "--metrics-listen", private)...)
		worker := f.worker("w", "default", toNATS("right")...)
		body()
		terminate(worker, dispatcher)
	}
	f.env = append(f.env, "MILLRACE_SERVER=https://"+f.address)
	withKeys(keyOf("a"), func() {
		f.exits(1, "runs", "list").says("--ca-cert")
		f.ok("runs", "list", "--ca-cert", authority)
		f.env = append(f.env, "MILLRACE_CA_CERT="+authority)
		f.ok("deploy")
		launch(t, f.dir, f.env, "/bin/sh", "-c", fmt.Sprintf("echo second | %q variable set f/p/set --secret", binDir+"/millrace")).expectExit(0)
		if status, body := f.get(private, "/metrics"); status != http.StatusOK || !strings.Contains(body, "millrace_dispatcher_leading 1") {
			t.Errorf("the address of the metrics gave %d", status)
		}
	})
	withKeys(keyOf("b")+","+keyOf("a"), func() {
		contains(t, f.ok("secrets", "reseal"), "Sealed 2 objects again")
		contains(t, f.ok("secrets", "reseal"), "Sealed 0 objects")
	})
	withKeys(keyOf("b"), func() { f.run().only("read").expectResult(t, "[12, 6]") })
}
