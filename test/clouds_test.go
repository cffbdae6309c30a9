package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
)

var clouds = map[string]func(testing.TB) settings.Storage{"azure": testenv.Azure, "gcs": testenv.GCS}

func cloudYAML(s settings.Storage) string {
	if s.Service == settings.Azure {
		return fmt.Sprintf("{azure: {account: %s, container: %s, key: %q, prefix: %q}, endpoint: %q}", s.Account, s.Bucket, s.SecretKey, s.Prefix, s.Endpoint)
	}
	return fmt.Sprintf("{gcs: {bucket: %s, endpoint: %q}, prefix: %q}", s.Bucket, s.Endpoint, s.Prefix)
}

func TestAzureAndGCSHoldObjectsAndLakes(t *testing.T) {
	t.Parallel()
	const object = "s3://blob/in/día_1.jsonl"
	for name, newBucket := range clouds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own, named := newBucket(t), newBucket(t)
			own.Prefix = "some/prefix"
			config := func(named settings.Storage) files {
				return files{"millrace.yaml": fmt.Sprintf("storages:\n  default: %s\n  blob: %s\n", cloudYAML(own), cloudYAML(named))}
			}
			w := newWorkspace(t, files{
				"f/p/extract.py": `
# pipeline
import wmill

def main():
    n = (wmill.get_state() or 0) + 1
    wmill.write_s3_file("` + object + `", b'{"id": 0, "n": %d}\n{"id": %d, "n": %d}' % (n, n, n))
    wmill.set_state(n)
`,
				"f/p/events.sql": table("events", "key=id", "SELECT id, n FROM read_json('"+object+"')", object),
			})
			w.write(config(named))
			w.run().expect("extract:succeeded events:succeeded")
			w.run().expect("extract:succeeded events:succeeded")
			w.expectRows("FROM events ORDER BY id", "0,2 1,1 2,2")

			w.ok("query", "--write", "CREATE TABLE parts (p TEXT); ALTER TABLE parts SET PARTITIONED BY (p); INSERT INTO parts VALUES ('a b/é''%?')")
			w.expectRows("FROM parts", "a b/é'%?")

			stores := storage.NewSet(&settings.Settings{Storages: map[string]settings.Storage{"own": own, "named": named}})
			for prefix, name := range map[string]string{"_millrace/checkpoints/": "own", "lake/main/main/events/": "own", "in/día_1.jsonl": "named"} {
				if len(must(must(stores.Store(t.Context(), name)).List(t.Context(), prefix))) == 0 {
					t.Errorf("nothing is under %s", prefix)
				}
			}

			attach := w.ok("ducklake", "attach")
			if name == "azure" {
				attach = "LOAD '" + testenv.AzureExtension(t) + "';" + attach
			}
			const query = "SELECT sum(n) || ' ' || (FROM parts) || ' ' || (SELECT value FROM __ducklake_metadata_lake.ducklake_metadata WHERE key = 'data_path') FROM events"
			path := map[string]string{"azure": "az://", "gcs": "gs://"}[name] + own.Bucket + "/some/prefix/lake/main/"
			if got := stockQuery(t, attach, query); got != "5 a b/é'%? "+path {
				t.Errorf("a stock DuckDB reads %s", got)
			}

			contains(t, w.ok("doctor"), "reachable: "+own.String(), "reachable: "+named.String())
			named.Bucket = "absent"
			w.write(config(named))
			report := w.exits(1, "doctor").stdout.String()
			if contains(t, report, "absent does not exist", "correct storages.blob"); own.SecretKey != "" && strings.Contains(report, own.SecretKey) {
				t.Errorf("the key is in\n%s", report)
			}
		})
	}
}

func TestAFleetOnAzureRefusesAWorkerOnGCS(t *testing.T) {
	f := newFleet(t, files{"f/p/t.sql": table("t", "", "SELECT 7 AS n")})
	azure, gcs, catalog := testenv.Azure(t), testenv.GCS(t), testenv.Postgres(t)
	config := func(s settings.Storage) string {
		return fmt.Sprintf("storages:\n  default: %s\nlakes:\n  main: {catalog: %q}\n", cloudYAML(s), catalog)
	}
	f.config = config(azure)
	f.dispatcher()
	f.program("worker", config(gcs), "--name", "stray").awaitOutput("storage default is " + gcs.String() + " here, but " + azure.String())
	f.worker("right", "default")
	f.ok("deploy")
	if ran := f.run().only("t"); ran.Worker != "right" {
		t.Errorf("the job ran on %q", ran.Worker)
	}
	f.expectRows("FROM t", "7")
	const query = "SELECT value FROM __ducklake_metadata_lake.public.ducklake_metadata WHERE key = 'data_path'"
	load := "LOAD '" + testenv.AzureExtension(t) + "';"
	if got := stockQuery(t, load+f.ok("ducklake", "attach"), query); got != azure.URL("lake/main") {
		t.Errorf("the catalog's data path is %s", got)
	}
}
