package test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
)

const fleetToken = "a-test-token"

// fleet is separate processes on real NATS, Postgres and S3 servers. Each has a folder of its own, so they share no disk.
type fleet struct {
	*workspace
	nats, address, config string
	// programEnv is for the dispatchers and the workers.
	programEnv []string
}

func storageYAML(s settings.Storage) string {
	return fmt.Sprintf("{bucket: %s, prefix: some/prefix, region: %s, endpoint: %q, access_key: %s, secret_key: %s}",
		s.Bucket, s.Region, s.Endpoint, s.AccessKey, s.SecretKey)
}

func freeAddress() string { return must(testenv.ReserveAddress()) }

func fleetSettings(bucket settings.Storage, catalog string) string {
	return fmt.Sprintf("workspace: prod\nstorages:\n  default: %s\nlakes:\n  main: {catalog: %q}\n", storageYAML(bucket), catalog)
}

// sharedSettings name a new bucket and a new catalog.
func sharedSettings(t *testing.T) string { return fleetSettings(testenv.S3(t), testenv.Postgres(t)) }

// newFleet also makes the test parallel.
func newFleet(t *testing.T, content files) *fleet {
	t.Parallel()
	return newFleetOn(t, content, testenv.NATS(t), sharedSettings(t))
}

func newFleetOn(t *testing.T, content files, nats, config string) *fleet {
	f := &fleet{workspace: newWorkspace(t, content), nats: nats, config: config}
	f.use(freeAddress())
	return f
}

// use has commands go to the dispatcher at an address.
func (f *fleet) use(address string) {
	f.address, f.env = address, []string{"MILLRACE_SERVER=http://" + address, "MILLRACE_TOKEN=" + fleetToken}
}

// startAndDeploy starts a dispatcher and the worker w, and deploys the workspace.
func (f *fleet) startAndDeploy() (dispatcher, worker *process) {
	f.t.Helper()
	dispatcher, worker = f.dispatcher(), f.worker("w", "default")
	f.ok("deploy")
	return dispatcher, worker
}

func (f *fleet) program(name, config string, args ...string) *process {
	home := newWorkspace(f.t, files{"settings.yaml": config})
	env := []string{"MILLRACE_NATS=" + f.nats, "MILLRACE_WORK_DIR=" + home.path("work")}
	return launch(f.t, home.dir, append(env, f.programEnv...), name, append(args, "--config", "settings.yaml")...)
}

func (f *fleet) launchDispatcher(args ...string) *process {
	return f.program("dispatcher", f.config, append(args, "--listen", f.address, "--token", fleetToken, "--lost-after", "3s")...)
}

func (f *fleet) dispatcher(args ...string) *process {
	p := f.launchDispatcher(args...)
	p.awaitOutput(`"leading"`)
	return p
}

func (f *fleet) worker(name, tags string, args ...string) *process {
	p := f.program("worker", f.config, append(args, "--name", name, "--tags", tags, "--slots", "2")...)
	p.awaitOutput("taking jobs")
	return p
}

func (f *fleet) get(address, path string) (status int, body string) {
	return send(f.t, must(http.NewRequestWithContext(f.t.Context(), http.MethodGet, "http://"+address+path, nil)))
}

func TestAFleetRunsEachJobOnAWorkerOfItsTagAndRetriesWithBackoff(t *testing.T) {
	f := newFleet(t, ingestion(`
# pipeline
# retry 3 1s
import time
import wmill

def main():
    times = (wmill.get_state() or []) + [time.time()]
    wmill.write_s3_file("s3:///landing/events.jsonl", b'{"id": %d}' % len(times))
    wmill.set_state(times)
    if len(times) < 3:
        raise ConnectionError("the source is busy")
    return [times[1] - times[0] >= 1, times[2] - times[1] >= 2]
`))
	f.write(files{"f/p/total.sql": strings.Replace(ingestion("")["f/p/total.sql"], "\n", "\n-- tag heavy\n", 1)})
	f.dispatcher()
	f.worker("light", "default")
	f.startRun().expectExit(1).says("millrace deploy")
	f.ok("deploy")

	p := f.startRun()
	testenv.Eventually(t, "the heavy job says that nobody serves it", func() bool {
		queued := f.history("--status", "queued").all("total")
		return len(queued) > 0 && strings.Contains(queued[0].Reason, `no worker serves the tag "heavy"`)
	})
	p.awaitOutput("no worker serves")
	f.worker("strong", "heavy")
	all := p.expectExit(0).runs().expect("extract:succeeded events:succeeded events:succeeded events:succeeded total:succeeded")
	for _, r := range all.Runs {
		if (r.Worker == "strong") != (r.Script == "f/p/total") || r.Worker == "" {
			t.Errorf("%s ran on %q", r.Script, r.Worker)
		}
	}
	if all.only("extract").expectResult(t, "[true, true]"); all.only("extract").Attempts != 3 {
		t.Errorf("the extractor is %+v", all.only("extract"))
	}
	contains(t, f.ok("runs", "logs", all.only("extract").ID), "--- attempt 2", "the source is busy")
	f.expectRows("FROM total", "3,3")
	contains(t, f.run("--from", "events").only("events").Reason, "already loaded")
	if got := stockQuery(t, f.ok("ducklake", "attach"), "SELECT sum(id)::TEXT FROM events"); got != "6" {
		t.Errorf("a stock DuckDB sums the ids to %s", got)
	}
	if _, err := os.Stat(f.path(".millrace")); err == nil {
		t.Error("a command for the fleet made local state")
	}
}

func TestAFleetSurvivesTheLossOfAWorkerAndOfTheDispatcher(t *testing.T) {
	g := newGate(t)
	f := newFleet(t, gated(g))
	dispatcher, doomed := f.dispatcher(), f.worker("doomed", "default")
	f.ok("deploy")
	p := f.startRun("--arg", "extract:pages=3")
	g.await(t, 1)
	doomed.kill()
	heir := f.worker("heir", "default")
	g.await(t, 2)
	dispatcher.kill()
	g.open()
	dispatcher = f.dispatcher()
	if r := p.expectExit(0).runs().only("extract"); r.Worker != "heir" || r.Attempts != 2 {
		t.Errorf("the extractor is %+v", r)
	}
	f.expectRows("FROM total", "15,15")

	terminate(heir, dispatcher)
	f.nats = testenv.NATS(t)
	f.launchDispatcher().expectExit(1).says("--accept-empty-log")
	f.dispatcher("--accept-empty-log")
	f.worker("new", "default")
	f.run("--arg", "extract:pages=4").expect("extract:succeeded events:succeeded total:succeeded")
	f.expectRows("FROM total", "20,20")
}

func TestAJobThatAlwaysKillsItsWorkerFailsAfterFiveAttempts(t *testing.T) {
	g := newGate(t)
	f := newFleet(t, files{"f/p/poison.py": "# pipeline\n# retry 9\ndef main():\n    " + g.python() + "\n", "f/q/sound.py": "# pipeline\ndef main():\n    pass\n"})
	f.dispatcher()
	f.ok("deploy")
	p := f.startRun()
	for i := range int64(5) {
		victim := f.worker("victim", "default")
		g.await(t, i+1)
		victim.kill()
	}
	f.worker("survivor", "default")
	r := p.expectExit(1).runs().only("poison")
	contains(t, r.Error, "5 attempts in a row were lost")
	f.ok("pipeline", "run", "q")
	stream := must(testenv.ConnectJetStream(t, f.nats).Stream(t.Context(), "millrace_jobs_prod"))
	testenv.Eventually(t, "the queue is empty", func() bool { return must(stream.Info(t.Context())).State.Msgs == 0 })
	if g.arrivals.Load() != 5 {
		t.Errorf("the script started %d times", g.arrivals.Load())
	}
}

func TestAFleetsDeploysSchedulesAndGuards(t *testing.T) {
	f := newFleet(t, files{
		"f/p/tick.py":            "# pipeline\n# on schedule\nimport wmill\ndef main():\n    wmill.set_state(1)\n",
		"f/p/tick.schedule.yaml": schedule("f/p/tick", "* * * * * *"),
		"f/q/upload.sql":         "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/u\n-- $file (s3object)\nFROM read_csv($file)",
		"u.csv":                  "n\n4\n",
	})
	f.dispatcher()
	probes := freeAddress()
	stranger := f.program("worker", strings.Replace(f.config, "some/prefix", "other", 1), "--listen", probes)
	stranger.awaitOutput("taking no jobs")
	stranger.says("storage default")
	if status, why := f.get(probes, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(why, "storage default") {
		t.Errorf("the stranger's /readyz gave %d: %s", status, why)
	}
	f.worker("proper", "default")
	contains(t, f.ok("deploy"), "Deployed")
	contains(t, f.ok("deploy"), "Already deployed")
	f.await("tick", "succeeded")
	f.ok("pipeline", "run", "q", "--upload", "upload=u.csv")
	f.expectRows("FROM u", "4")

	f.write(files{"f/r/new.sql": table("new", "", "SELECT 1"), "f/r/bad.sql": "-- pipeline\n-- materialize ducklake://other/t\nSELECT 1"})
	f.exits(1, "deploy").says("f/r/bad.sql:2: ", "nothing was deployed")
	f.exits(1, "pipeline", "check", "r").says("f/r/bad.sql:2: ")
	f.exits(2, "pipeline", "check", "nowhere").says("there is no pipeline in f/nowhere")
	f.exits(2, "pipeline", "show", "r")
	f.write(files{"f/r/bad.sql": "SELECT 1", "f/r/db.resource.yaml": "resource_type: postgresql\nvalue: {password: hunter2}\n"})
	f.exits(1, "deploy").says("MILLRACE_SECRET_KEYS")
	for _, name := range []string{"f/p", "f/r/db.resource.yaml"} {
		noError(t, os.RemoveAll(f.path(name)))
	}
	f.exits(1, "deploy").says("f/p/tick is gone, and has a cursor", "--force")
	f.ok("deploy", "--force")
	contains(t, f.ok("pipeline", "show", "r"), "f/r/new")

	f.exits(1, "runs", "list", "--token", "wrong").says("token")
	f.exits(0, "runs", "list", "--local", "--json").runs().expect("")
	for path, want := range map[string]string{"/healthz": "ok", "/readyz": "ok", "/metrics": `millrace_runs_total{status="succeeded"}`} {
		if status, body := f.get(f.address, path); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s gave %d: %.200s", path, status, body)
		}
	}
	f.program("dispatcher", f.config, "--listen", "0.0.0.0:0").expectExit(2).says("needs a token")
	f.program("worker", f.config+"colour: red\n").expectExit(1).says("settings.yaml:6: ", "colour")
}

func TestARequestRepeatedLongAfterStartsNoSecondRun(t *testing.T) {
	f := newFleet(t, files{"f/p/t.sql": table("t", "append", "SELECT 1 AS n"), "f/q/none.sql": "-- pipeline\n-- on webhook\nSELECT 1"})
	f.startAndDeploy()
	post := func(id, folder string) {
		f.site(fleetToken).request("POST /pipelines/run", fmt.Sprintf(`{"id": %q, "folder": %q}`, id, folder)).is(http.StatusOK)
	}
	post("once", "p")
	f.await("t", "succeeded")
	// These push the request out of the planner's short memory.
	for i := range 300 {
		post(fmt.Sprint("other-", i), "q")
	}
	post("once", "p")
	f.history().expect("t:succeeded")
}

func TestAPausedLeaderThatWakesMisleadsNobody(t *testing.T) {
	g := newGate(t)
	f := newFleet(t, gated(g))
	successor := f.address
	f.address = freeAddress()
	sleeper := f.dispatcher()
	f.address = successor
	standby := f.launchDispatcher()
	standby.awaitOutput("standing by")
	f.worker("w", "default")
	f.ok("deploy")
	sleeper.signal(syscall.SIGSTOP)
	standby.awaitOutput(`"leading"`)
	p := f.startRun()
	g.await(t, 1)
	sleeper.signal(syscall.SIGCONT)
	sleeper.awaitOutput("standing by")
	g.open()
	if r := p.expectExit(0).runs().expect("extract:succeeded events:succeeded total:succeeded").only("extract"); r.Attempts != 1 {
		t.Errorf("the extractor is %+v", r)
	}
}

// strictAccount requires max_bytes, has little storage and has no memory storage, as hosted accounts do.
const strictAccount = `
accounts {fleet {users: [{user: fleet, password: secret}], jetstream {max_bytes_required: true, max_file: 64MB, max_mem: 0, disk_max_stream_bytes: 4MB}}}
no_auth_user: fleet`

func TestAFleetLeadsOnAStrictAccountALeafNodeAndTheOldestNATS(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]func(*testing.T) *testenv.Server{
		"max_bytes":          func(t *testing.T) *testenv.Server { return testenv.NATSServer(t, strictAccount) },
		"the oldest version": func(t *testing.T) *testenv.Server { return testenv.OldestNATS(t, strictAccount) },
		"leaf node": func(t *testing.T) *testenv.Server {
			hub := freeAddress()
			testenv.NATSServer(t, fmt.Sprintf("jetstream {domain: hub}\nleafnodes {listen: %q}", hub))
			return testenv.NATSServer(t, fmt.Sprintf("server_name: leaf\nleafnodes {remotes: [{url: %q}]}", "nats://"+hub))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, files{"f/p/count.sh": "# pipeline\n# volume: counts c\necho x >> c/n; wc -l < c/n"})
			f.nats = "nats://" + server(t).Address
			f.expectToLeadTwice()
		})
	}
}

// expectToLeadTwice uses every stream and bucket, under a dispatcher that makes them and then one that finds them.
func (f *fleet) expectToLeadTwice() {
	first, _ := f.startAndDeploy()
	f.run().only("count").expectResult(f.t, `"1"`)
	terminate(first)
	f.dispatcher()
	f.run().only("count").expectResult(f.t, `"2"`)
}
