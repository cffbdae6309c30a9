package test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

type files map[string]string

// workspace is a folder in which to run millrace. Its pipeline is f/p.
type workspace struct {
	t   *testing.T
	dir string
	env []string
	// under is a program and its arguments, through which millrace is started.
	under []string
}

func newWorkspace(t *testing.T, content files) *workspace {
	// The path is as awkward as a user's may be.
	w := &workspace{t: t, dir: filepath.Join(t.TempDir(), "Zoë's work space")}
	w.write(content)
	return w
}

// onTwoCores is for a test whose rows DuckDB could split among threads. Others get testenv.Threads.
func (w *workspace) onTwoCores() *workspace {
	w.env = append(w.env, "GOMAXPROCS=2")
	return w
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) read(name string) string { return readFile(w.path(name)) }

func (w *workspace) write(content files) {
	w.t.Helper()
	for name, text := range content {
		noError(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
		noError(w.t, os.WriteFile(w.path(name), []byte(strings.TrimPrefix(text, "\n")), 0o644))
	}
}

// store puts objects in the default storage, as another program would, in the order of their keys.
func (w *workspace) store(objects files) {
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		w.write(files{".millrace/storage/" + key: objects[key]})
	}
}

func (w *workspace) start(args ...string) *process {
	w.t.Helper()
	return w.launch(w.env, args...)
}

func (w *workspace) launch(env []string, args ...string) *process {
	w.t.Helper()
	command := slices.Concat(w.under, []string{filepath.Join(binDir, "millrace")}, args)
	return launch(w.t, w.dir, env, command[0], command[1:]...)
}

func (w *workspace) exits(status int, args ...string) *process {
	w.t.Helper()
	return w.start(args...).expectExit(status)
}

func (w *workspace) ok(args ...string) string {
	w.t.Helper()
	return strings.TrimSpace(w.exits(0, args...).stdout.String())
}

// expectRows compares a query's CSV, without its header, and with spaces between rows.
func (w *workspace) expectRows(sql, want string) {
	w.t.Helper()
	if got := w.rows(sql); got != want {
		w.t.Fatalf("%s\n got %s\nwant %s", sql, got, want)
	}
}

func (w *workspace) rows(sql string) string {
	w.t.Helper()
	return strings.Join(strings.Split(w.ok("query", "--csv", sql), "\n")[1:], " ")
}

func (w *workspace) expectState(script, want string) {
	w.t.Helper()
	if got := w.ok("state", "get", script); got != want {
		w.t.Fatalf("the state of %s is %s, want %s", script, got, want)
	}
}

// run is an entry of the commands' JSON.
type run struct {
	ID, Script, Status, Reason, Worker, Error, Partition string
	Attempts                                             int
	StartedAt                                            time.Time `json:"started_at"`
	FinishedAt                                           time.Time `json:"finished_at"`
	Result                                               json.RawMessage
	Produced                                             []string
	Rows                                                 struct{ Inserted, Updated, Deleted int }
}

type runs struct {
	t    *testing.T
	Runs []run
}

func (p *process) runs() runs {
	p.t.Helper()
	parsed := runs{t: p.t}
	if err := json.Unmarshal([]byte(p.stdout.String()), &parsed); err != nil || parsed.Runs == nil {
		p.t.Fatalf("no runs were printed (%v): %s", err, p)
	}
	return parsed
}

func (w *workspace) startRun(flags ...string) *process {
	return w.start(append([]string{"pipeline", "run", "p", "--json"}, flags...)...)
}

// run runs the pipeline, which must succeed.
func (w *workspace) run(flags ...string) runs {
	w.t.Helper()
	return w.startRun(flags...).expectExit(0).runs()
}

func (w *workspace) runFails(flags ...string) runs {
	w.t.Helper()
	return w.startRun(flags...).expectExit(1).runs()
}

// history is newest first.
func (w *workspace) history(flags ...string) runs {
	w.t.Helper()
	return w.exits(0, append([]string{"runs", "list", "--json"}, flags...)...).runs()
}

// await returns the script's newest run with the given status, once there is one.
func (w *workspace) await(script, status string) (found run) {
	w.t.Helper()
	testenv.Eventually(w.t, script+" is "+status, func() bool {
		all := w.history("--status", status).all(script)
		if len(all) > 0 {
			found = all[0]
		}
		return len(all) > 0
	})
	return found
}

func (r runs) all(name string) []run {
	return slices.DeleteFunc(slices.Clone(r.Runs), func(one run) bool { return path.Base(one.Script) != name })
}

func (r runs) only(name string) run {
	r.t.Helper()
	found := r.all(name)
	if len(found) != 1 {
		r.t.Fatalf("%s has %d runs: %+v", name, len(found), r.Runs)
	}
	return found[0]
}

// expect compares the runs, as name:status in any order.
func (r runs) expect(want string) runs {
	r.t.Helper()
	var got []string
	for _, one := range r.Runs {
		got = append(got, path.Base(one.Script)+":"+one.Status)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(strings.Fields(want)))) {
		r.t.Fatalf("the runs are %v, want %s\n%+v", got, want, r.Runs)
	}
	return r
}

func (r run) expectResult(t *testing.T, want string) {
	t.Helper()
	var got, wanted any
	if err := errors.Join(json.Unmarshal(r.Result, &got), json.Unmarshal([]byte(want), &wanted)); err != nil ||
		asJSON(got) != asJSON(wanted) {
		t.Fatalf("%s returned %s, want %s (%v)", r.Script, r.Result, want, err)
	}
}
