package runner_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/pkg/jobs"
)

const scriptPath = "f/etl/step"

func TestMain(m *testing.M) {
	if dir := os.Getenv(doomedWorkerVariable); dir != "" {
		runDoomedWorker(dir)
	}
	for name, value := range map[string]string{"DO_NOT_TRACK": "1", "RUNTIME__DLTHUB_TELEMETRY": "false", "WORKER_SECRET": "hunter2"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// language is the extension of a script's file.
type language string

const (
	python     language = ".py"
	typeScript language = ".ts"
)

func (l language) file() string { return scriptPath + string(l) }

// pick returns the value for the language.
func pick[T any](l language, forPython, forTypeScript T) T {
	if l == python {
		return forPython
	}
	return forTypeScript
}

// inBoth holds both runners to one contract.
func inBoth(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	for _, l := range []language{python, typeScript} {
		t.Run(pick(l, "python", "typescript"), func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, l))
		})
	}
}

type fixture struct {
	*runner.Runners
	t        testing.TB
	language language
	settings *settings.Settings
	workDir  string
	// files, args and env go with each script.
	files map[string]string
	args  string
	env   map[string]string
	log   *syncedLog
}

func newFixture(t testing.TB, l language) *fixture {
	root := t.TempDir()
	loaded, err := settings.Load(root, "")
	testenv.Check(t, err)
	f := &fixture{t: t, language: l, settings: loaded, workDir: filepath.Join(root, "it's a $folder"), args: "{}", log: &syncedLog{}}
	f.Runners = runner.New(runner.Config{WorkDir: f.workDir, Slots: 2})
	t.Cleanup(func() { testenv.Check(t, f.Close()) })
	return f
}

func compile(s *settings.Settings, l language, source string, others map[string]string) *deploy.Deployment {
	files := map[string][]byte{l.file(): []byte(strings.TrimPrefix(source, "\n"))}
	for name, text := range others {
		files[name] = []byte(strings.TrimPrefix(text, "\n"))
	}
	return deploy.Compile(files, s)
}

func (f *fixture) request(py, ts string) runner.Request {
	d := compile(f.settings, f.language, pick(f.language, py, ts), f.files)
	request := runner.Request{Deployment: d, Script: d.Scripts[scriptPath], Env: maps.Clone(f.env), Log: f.log}
	testenv.Check(f.t, json.Unmarshal([]byte(f.args), &request.Args))
	return request
}

// result runs the script of the fixture's language, which must succeed.
func (f *fixture) result(py, ts string) string {
	f.t.Helper()
	result, err := f.Run(f.t.Context(), f.request(py, ts))
	if err != nil {
		f.t.Fatalf("the run failed: %v\nlog:\n%s", err, f.log)
	}
	return string(result)
}

// failure runs the script of the fixture's language, which must fail.
func (f *fixture) failure(py, ts string) *jobs.Failure {
	f.t.Helper()
	result, err := f.Run(f.t.Context(), f.request(py, ts))
	var failure *jobs.Failure
	if !errors.As(err, &failure) {
		f.t.Fatalf("got the result %s and the error %v, want a failure\nlog:\n%s", result, err, f.log)
	}
	return failure
}

// start runs a script in the background, and returns once it has printed a line of process ids.
func (f *fixture) start(ctx context.Context, py, ts string) (pids []int, ended <-chan error) {
	f.t.Helper()
	request, done := f.request(py, ts), make(chan error, 1)
	go func() {
		_, err := f.Run(ctx, request)
		done <- err
	}()
	// There is no deadline, since the run may have to install first.
	for !strings.Contains(f.log.String(), "\n") {
		select {
		case err := <-done:
			f.t.Fatalf("the run ended early: %v", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return pidsIn(f.t, f.log.String()), done
}

type syncedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *syncedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *syncedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func pidsIn(t testing.TB, text string) []int {
	t.Helper()
	var pids []int
	for _, word := range strings.Fields(strings.Trim(text, `"`)) {
		pid, err := strconv.Atoi(word)
		if err != nil {
			t.Fatalf("want process ids, got %q", text)
		}
		pids = append(pids, pid)
	}
	return pids
}

// liveProcesses maps each process to its parent. Zombies do not count, since a container may never reap them.
func liveProcesses(t testing.TB) map[int]int {
	listing, err := exec.Command("ps", "-A", "-o", "pid=,ppid=,stat=").Output()
	testenv.Check(t, err)
	parents := map[int]int{}
	for line := range strings.Lines(string(listing)) {
		if fields := strings.Fields(line); !strings.HasPrefix(fields[2], "Z") {
			ids := pidsIn(t, fields[0]+" "+fields[1])
			parents[ids[0]] = ids[1]
		}
	}
	return parents
}

func descendants(parents map[int]int, ancestor int) []int {
	var found []int
	for pid, parent := range parents {
		if parent == ancestor {
			found = append(append(found, pid), descendants(parents, pid)...)
		}
	}
	return found
}

func awaitDeath(t testing.TB, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		testenv.Eventually(t, "process "+strconv.Itoa(pid)+" ends", func() bool {
			_, isAlive := liveProcesses(t)[pid]
			return !isAlive
		})
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
