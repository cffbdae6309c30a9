package engine_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

const endlessQuery = "SELECT sum(hash(range)) FROM range(1000000000000000)"

// gate holds a script at a chosen statement, which reads a file from it over HTTP.
type gate struct {
	t       testing.TB
	url     string
	arrived chan struct{}
	open    func()
}

func newGate(t testing.TB) *gate {
	g, opened := &gate{t: t, arrived: make(chan struct{})}, make(chan struct{})
	g.open = sync.OnceFunc(func() { close(opened) })
	arrive := sync.OnceFunc(func() { close(g.arrived) })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrive()
		<-opened
		http.ServeContent(w, r, "gate.csv", time.Time{}, strings.NewReader("n\n1\n"))
	}))
	t.Cleanup(server.Close)
	t.Cleanup(g.open)
	g.url = server.URL + "/gate.csv"
	return g
}

func (g *gate) query() string { return "FROM read_csv('" + g.url + "')" }

func (g *gate) reached() {
	g.t.Helper()
	select {
	case <-g.arrived:
	case <-time.After(time.Minute):
		g.t.Fatal("the script never reached its gate")
	}
}

func (f *fixture) start(ctx context.Context, request engine.Request) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := f.Run(ctx, request)
		done <- err
	}()
	return done
}

func TestAKilledEngineFailsOnlyItsOwnRun(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	victimGate, otherGate := newGate(t), newGate(t)
	var result engine.Result
	var err error
	var victim sync.WaitGroup
	victim.Go(func() {
		result, err = f.Run(t.Context(), script("CREATE TABLE ducklake.main.before AS SELECT 1;"+victimGate.query()))
	})
	victimGate.reached()
	other := f.start(t.Context(), managed("other", assets.Replace, otherGate.query()))
	otherGate.reached()

	f.check(syscall.Kill(f.engines()[0], syscall.SIGKILL))
	victim.Wait()
	if failure := new(jobs.Failure); !errors.As(err, &failure) || !strings.Contains(failure.Error(), "f/shop/step.sql: the DuckDB engine died") {
		t.Errorf("error = %v", err)
	}
	if len(result.Commits) != 1 || result.Commits[0].Table != table("before") {
		t.Errorf("commits = %v, want the one made before the kill", result.Commits)
	}
	otherGate.open()
	f.check(<-other)
	f.scalar("FROM ducklake.main.other", "1")
}

func TestCancelStopsARun(t *testing.T) {
	t.Parallel()
	for name, frozen := range map[string]bool{"busy": false, "deaf": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, g := setUp(t, twoThreads), newGate(t)
			g.open()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := f.start(ctx, script(g.query()+"; CREATE TABLE ducklake.main.never AS "+endlessQuery))
			g.reached()
			if frozen {
				f.check(syscall.Kill(f.engines()[0], syscall.SIGSTOP))
			}
			cancel()
			if err := <-done; !errors.Is(err, context.Canceled) {
				t.Errorf("error = %v", err)
			}
			f.run(managed("after", assets.Replace, "SELECT 1"))
			f.fails(script("FROM ducklake.main.never"), "does not exist")
		})
	}
}

const ownerVariable = "MILLRACE_TEST_POOL_OWNER"

// runIfOwner makes this process the owner of a pool with an endless query,
// and prints the engine's process id once that query is on its way.
func runIfOwner() {
	dir := os.Getenv(ownerVariable)
	if dir == "" {
		return
	}
	core, logs := observer.New(zap.DebugLevel)
	pool := pool.New(pool.Config{Settings: &settings.Settings{}, WorkDir: dir, Logger: zap.New(core)})
	go func() {
		for started := []string(nil); len(started) == 0; time.Sleep(10 * time.Millisecond) {
			started, _ = filepath.Glob(filepath.Join(dir, "*", "*", "files", "started.csv"))
		}
		fmt.Println(logs.All()[0].ContextMap()["pid"])
	}()
	_, err := pool.Run(context.Background(), script("COPY (SELECT 1) TO 'started.csv';"+endlessQuery))
	panic(err)
}

func TestAnEngineEndsWithItsOwnerAndItsFolderIsSwept(t *testing.T) {
	t.Parallel()
	config := newConfig(t)
	owner := exec.Command(os.Args[0])
	owner.Env = append(os.Environ(), ownerVariable+"="+config.WorkDir)
	output, err := owner.StdoutPipe()
	if err = errors.Join(err, owner.Start()); err != nil {
		t.Fatal(err)
	}
	var pid int
	_, err = fmt.Fscanln(bufio.NewReader(output), &pid)
	group, groupErr := syscall.Getpgid(pid)
	if err = errors.Join(err, groupErr, owner.Process.Kill()); err != nil || owner.Wait() == nil {
		t.Fatal(err)
	}
	if group != pid {
		t.Errorf("the engine %d is in the process group %d, which a terminal would signal", pid, group)
	}
	testenv.Eventually(t, "the engine has ended", func() bool {
		// An orphan stays a zombie where nothing reaps it.
		state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return syscall.Kill(pid, 0) != nil || strings.Contains(string(state), ") Z ")
	})

	f := newPool(t, config)
	f.scalar("SELECT 1", "1")
	f.check(f.Close())
	if left := filesUnder(t, config.WorkDir); len(left) != 1 || filepath.Base(left[0]) != "engines.lock" {
		t.Errorf("left behind: %v", left)
	}
}

func TestEnginesSpillApartAndLeaveNothing(t *testing.T) {
	t.Parallel()
	const limit, rows = 48 << 20, 1_200_000
	config := newConfig(t)
	config.MemoryLimit = limit
	f := newPool(t, config)
	var group sync.WaitGroup
	for i := range 6 {
		group.Go(func() {
			request := script(fmt.Sprintf(`
				CREATE TEMP TABLE sorted AS SELECT range + %[1]d AS id, repeat('x', 40) || range AS padding FROM range(%[2]d) ORDER BY 1 DESC;
				SELECT count(*) = %[2]d AND bool_and(id = %[1]d + %[2]d - 1 - (rowid - (SELECT min(rowid) FROM sorted))) AS sorted,
					EXISTS (FROM duckdb_temporary_files()) AS spilled
				FROM sorted`, i, rows))
			if result, err := f.Run(t.Context(), request); err != nil || string(result.Value) != `[{"sorted":true,"spilled":true}]` {
				t.Errorf("sort %d gave %s, %v", i, result.Value, err)
			}
		})
	}
	group.Wait()
	f.fails(script("SELECT list(repeat('x', 100) || range) FROM range(10000000)"), "Out of Memory", "fewer slots")
	f.check(f.Close())
	if left := filesUnder(t, config.WorkDir); len(left) != 1 {
		t.Errorf("left behind: %v", left)
	}
}

func filesUnder(t *testing.T, dir string) (files []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestNothingLeaksFromOneRunToTheNext(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.run(managed("t", assets.Replace, "SELECT 1"))
	const state = `SELECT {
		databases: (SELECT list(database_name ORDER BY database_name) FROM duckdb_databases()),
		tables: (SELECT count(*) FROM duckdb_tables() WHERE database_name IN ('memory', 'temp')),
		macros: (SELECT count(*) FROM duckdb_functions() WHERE function_name = 'leak'),
		secrets: (SELECT count(*) FROM duckdb_secrets() WHERE name = 'leak'),
		files: (SELECT count(*) FROM glob('*')),
		variable: getvariable('leak'), database: current_database(), zone: current_setting('TimeZone'),
		"order": current_setting('default_order'), rows: (SELECT count(*) FROM ducklake.main.t)}`
	clean := string(f.run(script(state)).Value)
	if !strings.Contains(clean, `"zone":"UTC"`) {
		t.Errorf("the session is not in UTC: %s", clean)
	}
	for _, c := range []struct {
		script   string
		replaces bool
	}{
		{script: "CREATE TEMP TABLE leak AS SELECT 1; CREATE TEMP MACRO leak() AS 1; SET VARIABLE leak = 1"},
		{script: "CREATE TABLE leak AS SELECT 1; CREATE MACRO leak() AS 1"},
		{script: "ATTACH 'ducklake://main' AS dl;USE dl; SELECT error('fails')"},
		{script: "ATTACH 'ducklake' AS a; ATTACH 'ducklake' AS b (READ_ONLY); ATTACH ':memory:' AS c; USE c"},
		{script: "BEGIN; INSERT INTO ducklake.main.t VALUES (2); SELECT error('fails'); COMMIT"},
		{script: "COPY (SELECT 1) TO 'leak.csv'; SET TimeZone = 'Asia/Tokyo'"},
		{script: "SET GLOBAL default_order = 'DESC'", replaces: true},
		{script: "CREATE SECRET leak (TYPE http, BEARER_TOKEN 'x')", replaces: true},
	} {
		before := len(f.engines())
		if _, err := f.Run(t.Context(), script(c.script)); (err != nil) != strings.Contains(c.script, "fails") {
			t.Errorf("%s: error = %v", c.script, err)
		}
		f.gives(script(state), clean)
		if replaced := len(f.engines()) > before; replaced != c.replaces {
			t.Errorf("%s: the engine was replaced: %t", c.script, replaced)
		}
	}
}

func TestAnEngineIsReplacedAfter500Tasks(t *testing.T) {
	t.Parallel()
	f := newPool(t, newConfig(t))
	for range 501 {
		f.run(script("SELECT 1"))
	}
	if started := f.engines(); len(started) != 2 {
		t.Errorf("started the engines %v", started)
	}
}

func TestAWarmEngineServesTheFirstRun(t *testing.T) {
	t.Parallel()
	f := newPool(t, setUp(t).config)
	f.Warm()
	f.Warm()
	f.scalar("SELECT count(*) FROM duckdb_databases() WHERE type = 'ducklake'", "1")
	if started := f.engines(); len(started) != 1 {
		t.Errorf("started the engines %v", started)
	}
	f.check(f.Close())
	if _, err := f.Run(t.Context(), script("SELECT 1")); !errors.Is(err, pool.ErrClosed) {
		t.Errorf("a closed pool gave %v", err)
	}
}

func TestOnlyATestBuildLoadsAnUnsignedExtension(t *testing.T) {
	t.Parallel()
	for _, skips := range []bool{false, true} {
		config := instance.Config{Dir: t.TempDir(), ExtensionDir: t.TempDir(), SkipsSignatures: skips}
		config.Limits.Threads, config.Limits.Memory = 1, 64<<20
		duck := testenv.Must(instance.Open(config, nil))
		var allowed bool
		testenv.Check(t, duck.Sessions.QueryRow("SELECT current_setting('allow_unsigned_extensions')").Scan(&allowed))
		if testenv.Check(t, duck.Sessions.Close()); allowed != skips {
			t.Errorf("with SkipsSignatures %t, unsigned extensions are allowed: %t", skips, allowed)
		}
	}
}
