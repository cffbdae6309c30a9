package extensions

import (
	"bytes"
	"compress/gzip"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
)

// fakeExtension has a footer that passes our checks, and would not pass DuckDB's.
func fakeExtension(version, system, signature string) []byte {
	footer := make([]byte, footerSize)
	copy(footer[abiOffset:], "CPP")
	copy(footer[versionOffset:], version)
	copy(footer[platformOffset:], system)
	copy(footer[magicOffset:], "4")
	copy(footer[signatureOffset:], signature)
	return append([]byte("code"), footer...)
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
		t.Fatal(err)
	}
}

// repository serves one extension, and counts its downloads.
func repository(t *testing.T, name string, content []byte) (url string, downloads *atomic.Int32) {
	downloads = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/"+DuckDBVersion+"/"+platform()+"/"+name+".duckdb_extension.gz" {
			http.NotFound(w, r)
			return
		}
		downloads.Add(1)
		compressed := gzip.NewWriter(w)
		defer compressed.Close()
		if _, err := compressed.Write(content); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, downloads
}

func TestStatusLooksInOrderAndInstallsNothing(t *testing.T) {
	named, home, cache := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "cache")
	t.Setenv("MILLRACE_EXTENSION_SOURCE", "pypi")
	t.Setenv("MILLRACE_EXTENSION_DIR", named)
	t.Setenv("MILLRACE_CACHE_DIR", cache)
	t.Setenv("HOME", home)
	usual := filepath.Join(home, ".duckdb", "extensions")
	first := filepath.Join(named, "ducklake.duckdb_extension")
	for _, path := range []string{first, pathIn(usual, DuckLake), pathIn(usual, SQLite)} {
		writeFile(t, path, fakeExtension(DuckDBVersion, platform(), "signed"))
	}
	want := []State{{Name: DuckLake, Path: first}, {Name: SQLite, Path: pathIn(usual, SQLite)}, {Name: Postgres}, {Name: HTTPFS}}
	for i, got := range Status() {
		if got != want[i] {
			t.Errorf("got %+v, want %+v", got, want[i])
		}
	}
	if _, err := os.Stat(cache); err == nil {
		t.Error("the cache was made")
	}
}

func TestAFileThatDuckDBWouldRefuseIsExplained(t *testing.T) {
	for want, content := range map[string][]byte{
		"built for DuckDB v1.4.1, but Millrace has DuckDB " + DuckDBVersion: fakeExtension("v1.4.1", platform(), "signed"),
		"built for wasm_eh, but this machine is " + platform():              fakeExtension(DuckDBVersion, "wasm_eh", "signed"),
		"is not signed":                   fakeExtension(DuckDBVersion, platform(), ""),
		"is not a whole DuckDB extension": []byte("cut short"),
	} {
		dir := t.TempDir()
		writeFile(t, pathIn(dir, DuckLake), content)
		found := Store{Dirs: []string{dir}, Cache: t.TempDir()}
		if _, err := found.Ensure(t.Context(), DuckLake); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), dir) {
			t.Errorf("error = %v, want one with the path and %q", err, want)
		}

		url, _ := repository(t, "spatial", content)
		downloaded := Store{Cache: t.TempDir(), Repository: url}
		_, err := downloaded.Ensure(t.Context(), "spatial")
		if path, _ := downloaded.Find("spatial"); err == nil || !strings.Contains(err.Error(), want) || path != "" {
			t.Errorf("installed %q with the error %v, want %q", path, err, want)
		}
	}
}

func TestConcurrentInstallsDownloadOnce(t *testing.T) {
	content := fakeExtension(DuckDBVersion, platform(), "signed")
	url, downloads := repository(t, DuckLake, content)
	cache := t.TempDir()
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			paths, err := (&Store{Cache: cache, Repository: url}).Ensure(t.Context(), DuckLake)
			if err != nil {
				t.Error(err)
				return
			}
			if got, err := os.ReadFile(paths[0]); err != nil || !bytes.Equal(got, content) {
				t.Errorf("read %d bytes, %v", len(got), err)
			}
		})
	}
	group.Wait()
	if downloads.Load() != 1 {
		t.Errorf("downloaded %d times", downloads.Load())
	}
}

func TestWheelsStandInForTheRepositoryAndThenNoNetworkIsNeeded(t *testing.T) {
	url, _ := repository(t, "another", nil)
	var progress strings.Builder
	store := Store{Cache: t.TempDir(), Repository: url, Progress: &progress}
	if _, err := store.Ensure(t.Context(), DuckLake); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(progress.String(), "ducklake from PyPI") {
		t.Errorf("progress = %q", progress.String())
	}

	t.Setenv("PATH", "")
	offline := Store{Cache: store.Cache}
	paths, err := offline.Ensure(t.Context(), DuckLake)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := offline.Ensure(t.Context(), HTTPFS); err == nil || !strings.Contains(err.Error(), "neither pip nor uv") || !strings.Contains(err.Error(), "MILLRACE_EXTENSION_DIR") {
		t.Errorf("error = %v", err)
	}

	db, err := sql.Open("duckdb", "?autoinstall_known_extensions=false")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	dir := t.TempDir()
	var version string
	err = db.QueryRow("LOAD '" + paths[0] + "'; ATTACH 'ducklake:" + dir + "/lake.duckdb' AS lake; SELECT version()").Scan(&version)
	if err != nil || version != DuckDBVersion {
		t.Errorf("the driver has DuckDB %s, and the extensions are for %s: %v", version, DuckDBVersion, err)
	}
}
