package test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/millrace/millrace/internal/testenv"
)

// expectNoOverlap checks that each run ended before the next began.
func (r runs) expectNoOverlap() {
	r.t.Helper()
	for i, a := range r.Runs {
		for _, b := range r.Runs[:i] {
			if a.StartedAt.Before(b.FinishedAt) && b.StartedAt.Before(a.FinishedAt) {
				r.t.Errorf("two runs overlap:\n%+v\n%+v", a, b)
			}
		}
	}
}

func TestLocalFlagsAndTheirVariables(t *testing.T) {
	t.Parallel()
	const nap = "# pipeline\nsleep 0.2\n"
	w := newWorkspace(t, files{"f/p/a.sh": nap, "f/p/b.sh": nap, "other.yaml": "lakes: {second: {}}"})
	with := func(variable string, args ...string) *process { return w.launch([]string{variable}, args...) }

	w.run("--slots", "1").expect("a:succeeded b:succeeded").expectNoOverlap()
	with("MILLRACE_SLOTS=many", "pipeline", "run", "p").expectExit(2).says("MILLRACE_SLOTS")

	const detail = "attempt started"
	w.startRun("--log-level", "info").expectExit(0).says(detail)
	with("MILLRACE_LOG_LEVEL=info", "pipeline", "run", "p").expectExit(0).says(detail)
	if p := with("MILLRACE_LOG_LEVEL=info", "pipeline", "run", "p", "--log-level", "error").expectExit(0); strings.Contains(p.stderr.String(), detail) {
		t.Errorf("the variable won over the flag: %s", p)
	}
	w.startRun("--log-level", "loud").expectExit(2).says("not a log level")

	with("MILLRACE_CONFIG="+w.path("other.yaml"), "ducklake", "list").expectExit(0).says("second")

	address := freeAddress()
	_, port, _ := net.SplitHostPort(address)
	dev := w.launch([]string{"MILLRACE_SLOTS=3", "MILLRACE_PORT=" + port}, "pipeline", "dev", "--no-open")
	dev.awaitOutput("Ctrl-C stops")
	dev.says("http://" + address)
	w.exits(0, "workers").says("0/3")
	w.exits(1, "pipeline", "dev", "--port", port).says(address, "choose another --port")
	dev.interrupt()
	w.start("pipeline", "dev", "--port", "0", "--slots", "7").awaitOutput("Ctrl-C stops")
	w.exits(0, "workers").says("0/7")
}

func TestVariablesChooseTheToolsAndWhereTheyAreKept(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/a.py": "# pipeline\ndef main():\n    pass\n", "f/p/b.ts": "// pipeline\nimport 'windmill-client'\nexport function main() {}\n",
		"own/httpfs.duckdb_extension": "cut short",
	})
	w.env = []string{"MILLRACE_CACHE_DIR=" + w.path("cache")}
	for _, tool := range []string{"UV", "BUN"} {
		if err := os.WriteFile(w.path(tool), []byte("#!/bin/sh\necho 'my own "+tool+"' >&2; exit 1\n"), 0o755); err != nil {
			t.Fatal(err)
		}
		w.env = append(w.env, "MILLRACE_"+tool+"="+w.path(tool))
	}
	failed := w.runFails()
	contains(t, failed.only("a").Error, "my own UV")
	contains(t, failed.only("b").Error, "my own BUN")
	must(os.Stat(w.path("cache/environments")))

	w.env = append(w.env, "MILLRACE_EXTENSION_DIR="+w.path("own"))
	w.exits(1, "doctor").says(w.path("UV"), w.path("BUN"), w.path("own/httpfs.duckdb_extension"), "replace or remove")

	// With no installer on the PATH, the first source that is tried is also the last.
	bare := []string{"MILLRACE_CACHE_DIR=" + w.path("cache"), "MILLRACE_EXTENSION_DIR=", "MILLRACE_EXTENSION_SOURCE=pypi", "HOME=" + w.dir, "PATH=" + w.dir + "/own"}
	if p := w.launch(bare, "query", "SELECT 1").expectExit(1).says("from PyPI"); strings.Contains(p.stderr.String(), "from http") {
		t.Errorf("the repository was tried: %s", p)
	}
}

// natsOperator gives the configuration of a server that trusts one account, and the credentials file of a user in it.
func natsOperator(user nkeys.KeyPair) (config, credentials string) {
	operator, account, system := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(must(nkeys.CreateAccount()).PublicKey())
	claims := jwt.NewAccountClaims(must(account.PublicKey()))
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	config = fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {\n%[2]s: %s\n%s: %s\n}",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)), system,
		must(jwt.NewAccountClaims(system).Encode(operator)), claims.Subject, must(claims.Encode(operator)))
	proof := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))
	return config, string(must(jwt.FormatUserConfig(proof, must(user.Seed()))))
}

func TestAFleetSignsInToNATSInEachWay(t *testing.T) {
	t.Parallel()
	user := must(nkeys.CreateUser())
	operator, credentials := natsOperator(user)
	keys := newWorkspace(t, files{"user.creds": credentials, "user.nk": string(must(user.Seed()))})
	for flag, way := range map[string]struct{ server, value string }{
		"--nats-token": {`authorization {token: "open-sesame"}`, "open-sesame"},
		"--nats-nkey":  {fmt.Sprintf("authorization {users: [{nkey: %s}]}", must(user.PublicKey())), keys.path("user.nk")},
		"--nats-creds": {operator, keys.path("user.creds")},
	} {
		t.Run(flag, func(t *testing.T) {
			f := newFleet(t, files{"f/p/a.sh": "# pipeline\necho done\n"})
			f.nats = "nats://" + testenv.NATSServer(t, way.server).Address
			stranger := f.program("worker", f.config)
			stranger.awaitOutput("uthorization")
			stranger.kill()
			f.dispatcher(flag, way.value)
			f.worker("w", "default", flag, way.value)
			f.ok("deploy")
			f.run().expect("a:succeeded")
		})
	}
}

func TestAFleetsFoldersLogsPatienceAndUpkeepTag(t *testing.T) {
	f := newFleet(t, files{"f/p/where.sh": "# pipeline\npwd -P\n"})
	f.config += "upkeep: {tag: chores}\n"
	scratch := must(filepath.EvalSymlinks(t.TempDir()))
	dispatcher := f.launchDispatcher("--log-level", "error", "--work-dir", scratch+"/dispatcher")
	testenv.Eventually(t, "the dispatcher is ready", func() bool {
		status, _ := f.get(f.address, "/readyz")
		return status == http.StatusOK
	})
	f.worker("plain", "default", "--work-dir", scratch+"/worker")
	janitor := f.worker("janitor", "chores", "--log-level", "debug")
	f.ok("deploy")
	contains(t, string(f.run().only("where").Result), scratch+"/worker/")
	must(os.Stat(scratch + "/dispatcher"))

	f.ok("query", "--write", "CREATE TABLE t AS SELECT 1 AS n")
	if ran := f.exits(0, "ducklake", "maintain", "--json").runs().only("upkeep"); ran.Worker != "janitor" {
		t.Errorf("maintenance ran on %q", ran.Worker)
	}
	janitor.says(`"level":"debug"`)
	if strings.Contains(dispatcher.stderr.String(), `"level":"info"`) {
		t.Errorf("the dispatcher logs more than errors: %s", dispatcher)
	}

	// The fixture passes --lost-after 3s.
	queue := must(testenv.ConnectJetStream(t, f.nats).Stream(t.Context(), "millrace_jobs_prod"))
	if wait := (<-queue.ListConsumers(t.Context()).Info()).Config.AckWait; wait != 3*time.Second {
		t.Errorf("a silent worker keeps its job for %s", wait)
	}
}
