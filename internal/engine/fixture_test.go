package engine_test

import (
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestMain(m *testing.M) {
	pool.RunIfChild()
	runIfOwner()
	testenv.Main(m)
}

// fixture is a pool, with the lake main created.
type fixture struct {
	testing.TB
	*pool.Pool
	config pool.Config
	logs   *observer.ObservedLogs
}

// option changes an installation before its pool is made.
type option func(t testing.TB, config *pool.Config)

func postgresCatalog(t testing.TB, config *pool.Config) {
	changeLake(config, func(l *settings.Lake) { l.Catalog = testenv.Postgres(t) })
}

// twoThreads is for a test whose rows DuckDB could split among threads.
func twoThreads(_ testing.TB, config *pool.Config) { config.Threads = 2 }

var s3Storage = bucketStorage(testenv.S3, "tenant")

func cloudStorage(newBucket func(testing.TB) settings.Storage) option {
	return bucketStorage(newBucket, "the tenant's")
}

func bucketStorage(newBucket func(testing.TB) settings.Storage, prefix string) option {
	return func(t testing.TB, config *pool.Config) {
		bucket := newBucket(t)
		bucket.Prefix = prefix
		config.Settings.Storages["bucket"] = bucket
		changeLake(config, func(l *settings.Lake) { l.Storage = "bucket" })
	}
}

func changeLake(config *pool.Config, change func(*settings.Lake)) {
	l := config.Settings.Lakes["main"]
	change(&l)
	config.Settings.Lakes["main"] = l
}

// newConfig puts awkward characters in every path.
func newConfig(t testing.TB, options ...option) pool.Config {
	dir := filepath.Join(t.TempDir(), "it's a place")
	config := pool.Config{
		Settings: &settings.Settings{
			Storages:   map[string]settings.Storage{"default": {Path: filepath.Join(dir, "objects")}},
			Lakes:      map[string]settings.Lake{"main": {Catalog: filepath.Join(dir, "main.sqlite"), Storage: "default", Path: "lake/main"}},
			DataTables: map[string]settings.Database{},
		},
		WorkDir: filepath.Join(dir, "work"),
		Slots:   8,
		Threads: testenv.Threads(),
	}
	for _, apply := range options {
		apply(t, &config)
	}
	return config
}

func newPool(t testing.TB, config pool.Config) *fixture {
	core, logs := observer.New(zap.DebugLevel)
	config.Logger = zap.New(core)
	f := &fixture{TB: t, Pool: pool.New(config), config: config, logs: logs}
	t.Cleanup(func() { f.check(f.Close()) })
	return f
}

func setUp(t testing.TB, options ...option) *fixture {
	t.Helper()
	f := newPool(t, newConfig(t, options...))
	f.check(f.EnsureLake(t.Context(), "main"))
	return f
}

func onBothCatalogs(t *testing.T, test func(t *testing.T, catalog option)) {
	t.Parallel()
	for name, catalog := range map[string]option{"sqlite": func(testing.TB, *pool.Config) {}, "postgres": postgresCatalog} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, catalog)
		})
	}
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func script(text string) engine.Request {
	return engine.Request{RunID: rand.Text(), Attempt: 1, File: "f/shop/step.sql", SQL: text, Dialect: engine.ExactJSON}
}

func managed(name string, strategy assets.Strategy, text string, keys ...string) engine.Request {
	request := script(text)
	request.Managed = &engine.Managed{Target: table(name), Strategy: strategy, Keys: keys}
	return request
}

func table(name string) assets.Asset { return testenv.Must(assets.Parse("ducklake://main/" + name)) }

func (f *fixture) run(request engine.Request) engine.Result {
	f.Helper()
	result, err := f.Run(f.Context(), request)
	f.check(err)
	return result
}

// fails expects a failure whose text has all the given parts, and returns that text.
func (f *fixture) fails(request engine.Request, parts ...string) (text string) {
	f.Helper()
	result, err := f.Run(f.Context(), request)
	failure := new(jobs.Failure)
	if !errors.As(err, &failure) {
		f.Fatalf("%s\ngave %s and error %v, want a failure", request.SQL, result.Value, err)
	}
	for _, part := range parts {
		if !strings.Contains(failure.Error(), part) {
			f.Errorf("the failure lacks %q:\n%v", part, failure)
		}
	}
	return failure.Error()
}

func (f *fixture) gives(request engine.Request, want string) {
	f.Helper()
	if got := string(f.run(request).Value); got != want {
		f.Errorf("%s\n got %s\nwant %s", request.SQL, got, want)
	}
}

// scalar expects the JSON of the first value that a script gives.
func (f *fixture) scalar(text, want string) {
	f.Helper()
	request := script(text)
	request.Collect = "last_statement_first_row_scalar"
	f.gives(request, want)
}

// engines gives the process ids of the engines that the pool has started.
func (f *fixture) engines() (pids []int) {
	for _, entry := range f.logs.FilterMessage("started an engine").All() {
		pids = append(pids, int(entry.ContextMap()["pid"].(int64)))
	}
	return pids
}

func (f *fixture) putObject(key, content string) {
	f.Helper()
	path := filepath.Join(f.config.Settings.Storages["default"].Path, key)
	f.check(os.MkdirAll(filepath.Dir(path), 0o755))
	f.check(os.WriteFile(path, []byte(content), 0o644))
}

func withArgs(request engine.Request, args string) engine.Request {
	if err := json.Unmarshal([]byte(args), &request.Args); err != nil {
		panic(err)
	}
	return request
}

// stockDuckDB has nothing of Millrace's but the extension files, which it could not download here.
func stockDuckDB(t testing.TB) *sql.DB {
	t.Helper()
	paths := testenv.Must(extensions.FromEnvironment(nil).Ensure(t.Context(), extensions.DuckLake, extensions.SQLite, extensions.Postgres, extensions.HTTPFS))
	db := testenv.Must(sql.Open("duckdb", "?autoinstall_known_extensions=false&allow_unsigned_extensions=true&threads=1"))
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(1)
	for _, path := range paths {
		testenv.Must(db.Exec("LOAD " + sqltext.QuoteString(path)))
	}
	// Otherwise each scan of a catalog's table opens the file again, and parses its whole schema.
	testenv.Must(db.Exec("SET GLOBAL sqlite_disable_multithreaded_scans = true"))
	return db
}
