package runner_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/assets"
)

// fakeRun keeps state in memory, and answers a query with its language and its count of arguments.
type fakeRun struct {
	mu    sync.Mutex
	state json.RawMessage
}

func (r *fakeRun) State() json.RawMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func (r *fakeRun) Checkpoint(_ context.Context, state json.RawMessage) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = state
	return nil
}

func (*fakeRun) Query(_ context.Context, q scriptapi.Query) (json.RawMessage, error) {
	return json.Marshal([]map[string]int{{q.Language: len(q.Args)}})
}

func (*fakeRun) ResourceSet(string) {}
func (*fakeRun) Log(string)         {}

// serveClients starts the real script API. Each call of the result revokes the last token, and gives the fixture a new one.
func (f *fixture) serveClients(run scriptapi.Run) (nextSession func()) {
	server, err := scriptapi.Start()
	testenv.Check(f.t, err)
	f.t.Cleanup(func() { testenv.Check(f.t, server.Close()) })
	stores := storage.NewSet(f.settings)
	folders, err := stores.SystemFolders(f.t.Context())
	testenv.Check(f.t, err)
	keys, err := secrets.Load(filepath.Join(f.t.TempDir(), "key"))
	testenv.Check(f.t, err)
	shared := landing.Storage{Settings: f.settings, Stores: stores, Folders: folders}
	view := values.View{Store: values.Store{Folder: folders.Values, Keys: keys}, Deployment: compile(f.settings, f.language, "", nil)}

	var session *scriptapi.Session
	nextSession = func() {
		if session != nil {
			session.Close()
		}
		session = server.Open(f.t.Context(), scriptapi.Scope{
			Objects: shared.Open(func(assets.Asset) bool { return false }), Values: view, Run: run, StatePath: scriptPath + "/user",
		})
		f.env = map[string]string{
			"BASE_INTERNAL_URL": "http://" + server.Address(), "WM_TOKEN": session.Token, "WM_WORKSPACE": "test", "WM_STATE_PATH": session.StatePath,
		}
	}
	nextSession()
	return nextSession
}

// These are the usual ingestion step.
const (
	landingPython = `
import wmill
def main():
    page = (wmill.get_state() or 0) + 1
    wmill.write_s3_file("s3:///landing/page.json", b"{}")
    wmill.set_state(page)
    return page`
	landingTypeScript = `
import * as wmill from "windmill-client"
export async function main() {
  const page = ((await wmill.getState()) ?? 0) + 1
  await wmill.writeS3File("s3:///landing/page.json", "{}")
  await wmill.setState(page)
  return page
}`
)

func TestEachRunUsesItsOwnToken(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		run := &fakeRun{}
		nextSession := f.serveClients(run)
		for page := 1; page <= 4; page++ {
			equal(t, f.result(landingPython, landingTypeScript), fmt.Sprint(page))
			nextSession()
		}
		equal(t, string(run.State()), "4")
	})
}

func TestClientCalls(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.serveClients(&fakeRun{})
		equal(t, f.result(`
import wmill
def main():
    for text in ("old", "new"):
        wmill.set_variable("f/etl/v", text)
        wmill.set_resource("f/etl/r", {"k": text})
    with open("upload", "w") as file: file.write("content")
    written = wmill.write_s3_file(wmill.S3Object(s3="a b/c+d.txt"), open("upload", "rb"))
    return [
        wmill.get_variable("f/etl/v"), wmill.get_resource("f/etl/r"), wmill.load_s3_file(written).decode(),
        wmill.ducklake().query("SELECT $x", x=1).fetch(), wmill.datatable().query("SELECT 1").fetch(),
    ]`, `
import * as wmill from "windmill-client"
export async function main() {
  for (const text of ["old", "new"]) {
    await wmill.setVariable("f/etl/v", text)
    await wmill.setResource({ k: text }, "f/etl/r", "any")
  }
  const written = await wmill.writeS3File({ s3: "a b/c+d.txt" }, "content")
  return [
    await wmill.getVariable("f/etl/v"), await wmill.getResource("f/etl/r"), new TextDecoder().decode(await wmill.loadS3File(written)),
    await wmill.ducklake()`+"`SELECT ${1}`.fetch(), await wmill.datatable()`SELECT 1`"+`.fetch(),
  ]
}`), `["new",{"k":"new"},"content",[{"duckdb":1}],[{"postgresql":1}]]`)

		failure := f.failure(`
import wmill
def main():
    wmill.delete_s3_object("s3:///a b/c+d.txt")
    wmill.load_s3_file("s3:///a b/c+d.txt")`, `
import * as wmill from "windmill-client"
export async function main() {
  await wmill.deleteS3File("s3:///a b/c+d.txt")
  await wmill.loadS3File("s3:///a b/c+d.txt")
}`)
		contains(t, failure.Error(), f.language.file()+":4: ", "no such object")
		failure = f.failure("import wmill\ndef main(): wmill.get_variable('f/etl/absent')",
			"import * as wmill from 'windmill-client'\nexport async function main() { await wmill.getVariable('f/etl/absent') }")
		contains(t, failure.Error(), f.language.file()+":2: ", "f/etl/absent does not exist")
	})
}

func TestAScriptMayConfigureTheClientItself(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	f.serveClients(&fakeRun{})
	equal(t, f.result(`
import json, os, wmill
def main():
    with open("mock.json", "w") as file: json.dump({"variables": {"f/etl/v": "mocked"}}, file)
    os.environ["WM_MOCKED_API_FILE"] = "mock.json"
    return wmill.get_variable("f/etl/v")`, ""), `"mocked"`)
}

func TestDltPaginates(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "" {
			w.Header().Set("Link", `<http://`+r.Host+`/items?more>; rel="next"`)
		}
		fmt.Fprintf(w, `[{"id": %d}]`, len(r.URL.RawQuery))
	}))
	defer api.Close()
	f := newFixture(t, python)
	f.args = fmt.Sprintf(`{"url": %q}`, api.URL)
	equal(t, f.result(`
from dlt.sources.helpers.rest_client import RESTClient
def main(url): return [item["id"] for page in RESTClient(url).paginate("items") for item in page]`, ""), "[0,4]")
}

// BenchmarkStep times a step that reads its state, lands an object and saves its state.
// Paced runs leave time for the next process to get ready, as the rest of a pipeline does.
func BenchmarkStep(b *testing.B) {
	for _, l := range []language{python, typeScript} {
		for _, pause := range []time.Duration{0, 50 * time.Millisecond} {
			b.Run(fmt.Sprintf("%s/pause=%s", pick(l, "python", "typescript"), pause), func(b *testing.B) {
				f := newFixture(b, l)
				f.serveClients(&fakeRun{})
				f.result(landingPython, landingTypeScript)
				request := f.request(landingPython, landingTypeScript)
				for b.Loop() {
					_, err := f.Run(b.Context(), request)
					testenv.Check(b, err)
					if pause > 0 {
						b.StopTimer()
						time.Sleep(pause)
						b.StartTimer()
					}
				}
			})
		}
	}
}

func (*fakeRun) NextCall(context.Context) (any, error) { return nil, errors.ErrUnsupported }
