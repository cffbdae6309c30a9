package test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestSettingsPlaceTheLakeAndTheHistoryAndChooseTriggersAndRetention(t *testing.T) {
	t.Parallel()
	const places = "storages: {cold: {path: cold}}\nlakes: {main: {storage: cold, path: deep/down, catalog: own.sqlite}}\nhistory: {url: past.sqlite}\n"
	w := newWorkspace(t, files{
		"millrace.yaml": places,
		"f/p/a.sql":     table("a", "", "SELECT random() AS n"),
		"f/p/b.sql":     table("b", "", "SELECT 1 AS n"),
		"f/p/c.sql":     table("c", "", "SELECT a.n FROM ducklake.main.a, ducklake.main.b", "b"),
	})
	w.run("--from", "a").expect("a:succeeded")
	w.run("--from", "b").expect("b:succeeded c:succeeded")
	w.exits(0, "pipeline", "check").says("ducklake://main/a", "1 warning")
	for _, pattern := range []string{"own.sqlite", "past.sqlite", "cold/deep/down/main/a/*.parquet"} {
		if len(must(fs.Glob(os.DirFS(w.dir), pattern))) == 0 {
			t.Errorf("there is no %s", pattern)
		}
	}

	w.write(files{"millrace.yaml": places + "reads_trigger: true\n"})
	w.run("--from", "a").expect("a:succeeded c:succeeded")

	w.history().expect("a:succeeded a:succeeded b:succeeded c:succeeded c:succeeded")
	w.write(files{"millrace.yaml": places + "retention: {runs: 1s}\n"})
	testenv.Eventually(t, "the old runs are gone", func() bool {
		w.run("--from", "b")
		return len(w.history().all("a")) == 0
	})
}

func TestUpkeepThatIsTurnedOffWaitsForTheCommand(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{"millrace.yaml": "upkeep: {enabled: false}", "f/p/hits.sql": hookTable}).serve()
	for i := range 101 {
		s.request("POST /jobs/run_wait_result/p/f/p/hits", fmt.Sprintf(`{"n": %d}`, i)).is(http.StatusOK)
	}
	s.exits(0, "ducklake", "maintain").says("101 files became 1")
	s.history().only("upkeep")
}

func TestAGCSStorageSignsInWithItsKeyFileAndPrintsItsHMACKey(t *testing.T) {
	t.Parallel()
	bucket := testenv.GCS(t)
	emulator := forwardTo(bucket.Endpoint)
	google := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}`)
		case r.Header.Get("Authorization") == "Bearer granted":
			emulator(w, r)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(googleKey()))})
	config := func(keys string) files {
		return files{"millrace.yaml": fmt.Sprintf("storages: {default: {gcs: {bucket: %s, endpoint: %q, %s}}}", bucket.Bucket, google, keys)}
	}
	w := newWorkspace(t, config("hmac_key: GOOG1, hmac_secret: hush"))
	contains(t, w.ok("ducklake", "attach"), "TYPE gcs", "KEY_ID 'GOOG1'", "SECRET 'hush'")
	w.exits(1, "doctor").says("HTTP 401")

	w.write(config("credentials: account.json"))
	w.write(files{"account.json": string(must(json.Marshal(map[string]string{
		"type": "service_account", "client_email": serviceAccount, "private_key": string(key), "token_uri": google + "/token",
	})))})
	contains(t, w.ok("doctor"), "reachable")
}
