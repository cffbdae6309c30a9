package engine_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/pkg/assets"
)

// endpoint is just enough of S3 to read and write small objects, for one token.
type endpoint struct {
	mu      sync.Mutex
	objects map[string][]byte
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	content, exists := e.objects[r.URL.Path]
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "Credential=the-token/"):
		w.WriteHeader(http.StatusForbidden)
	case r.Method == http.MethodPut:
		e.objects[r.URL.Path], _ = io.ReadAll(r.Body)
		w.Header().Set("ETag", `"1"`)
	case r.Method == http.MethodPost:
		fmt.Fprint(w, "<CompleteMultipartUploadResult><UploadId>1</UploadId></CompleteMultipartUploadResult>")
	case !exists:
		w.WriteHeader(http.StatusNotFound)
	default:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}

func TestObjectsAreReadDirectlyOrThroughTheEndpoint(t *testing.T) {
	t.Parallel()
	f := setUp(t, func(_ testing.TB, config *pool.Config) {
		config.Settings.Storages["cold"] = settings.Storage{Bucket: "archive"}
	})
	served := &endpoint{objects: map[string][]byte{"/cold/in/a.csv": []byte("way\ncold\n")}}
	for _, key := range []string{"in/a.csv", "in/b.csv", "_millrace/uploads/u.csv", "_millrace/state.csv"} {
		f.putObject(key, "way\ndirect\n")
		served.objects["/_default_/"+key] = []byte("way\nendpoint\n")
	}
	f.putObject("_millrace/landed/1/b.csv", "way\npinned\n")
	server := httptest.NewServer(served)
	defer server.Close()
	request := func(text string) engine.Request {
		r := withArgs(script("-- $file (s3object)\n"+text), `{"file": {"s3": "_millrace/uploads/u.csv", "storage": null}}`)
		r.Collect = "last_statement_all_rows_scalar"
		r.Objects = engine.Objects{
			Endpoint:  strings.TrimPrefix(server.URL, "http://"),
			AccessKey: "the-token",
			Pinned:    map[assets.Asset]assets.Asset{assets.NewObject("", "in/b.csv"): assets.NewObject("", "_millrace/landed/1/b.csv")},
		}
		return r
	}

	for text, want := range map[string]string{
		"FROM read_csv('s3:///in/a.csv')":                                                           `["direct"]`,
		"FROM 's3://default/in/a.csv'":                                                              `["direct"]`,
		"SELECT way FROM range(1), 's3:///in/a.csv'":                                                `["direct"]`,
		"FROM read_csv('s3:///in/a*.csv', header = true)":                                           `["direct"]`,
		"FROM read_csv(['s3:///in/a.csv', 's3:///in/b.csv'])":                                       `["direct","pinned"]`,
		"FROM read_csv($file)":                                                                      `["direct"]`,
		"CREATE TEMP TABLE t (way TEXT); COPY t FROM 's3:///in/b.csv' (HEADER); FROM t":             `["pinned"]`,
		"SELECT 's3:///in/a.csv' FROM 's3:///in/a.csv' WHERE way IS DISTINCT FROM 's3://nowhere/x'": `["s3:///in/a.csv"]`,
		"FROM unnest(['s3://nowhere/x'])":                                                           `["s3://nowhere/x"]`,
	} {
		f.gives(request(text), want)
	}
	f.fails(request("FROM read_csv('s3:///in/none.csv')"), `"s3:///in/none.csv"`)
	f.scalar("SELECT loaded FROM duckdb_extensions() WHERE extension_name = 'httpfs' UNION ALL SELECT false ORDER BY 1 DESC", "false")

	for text, want := range map[string]string{
		"FROM read_csv('s3://cold/in/a.csv')":                                          `["cold"]`,
		"FROM read_csv('s3:///in/' || 'a.csv')":                                        `["endpoint"]`,
		"FROM read_csv('s3:///_millrace/state.csv')":                                   `["endpoint"]`,
		"SET VARIABLE f = 's3:///in/a.csv'; FROM read_csv(getvariable('f'))":           `["endpoint"]`,
		"SELECT way FROM read_csv('s3:///in/a.csv') WHERE filename = 's3:///in/a.csv'": `["endpoint"]`,
		"CREATE TEMP MACRO m(p) AS TABLE FROM read_csv(p); FROM m('s3:///in/a.csv')":   `["endpoint"]`,
		"COPY (FROM 's3:///in/b.csv') TO 's3:///out/c.csv'":                            `[1]`,
	} {
		f.gives(request(text), want)
	}
	served.mu.Lock()
	written := string(served.objects["/_default_/out/c.csv"])
	served.mu.Unlock()
	if written != "way\npinned\n" {
		t.Errorf("the endpoint was sent %q", written)
	}
	f.fails(request("FROM read_csv('s3://cold/none.csv')"), "s3://cold/none.csv")
	f.fails(script("FROM read_csv('s3://cold/in/a.csv')"), "403")

	f.run(request("CREATE VIEW ducklake.main.v AS FROM 's3:///in/a.csv'"))
	f.check(f.Close())
	newPool(t, f.config).gives(request("FROM ducklake.main.v"), `["endpoint"]`)
}
