package test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// No script here has a retry, so a run that an outage had failed would stay failed.
func TestAFleetStartsDuringAnOutageAndWaitsOutOneOfEachServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, func(testenv.Commit) testenv.Fate { return testenv.Deliver })
	cluster := []*testenv.Server{r.nodes[0].Server, r.nodes[1].Server, r.nodes[2].Server}
	each := func(act func(*testenv.Server) error, servers ...*testenv.Server) {
		for _, s := range servers {
			noError(t, act(s))
		}
	}
	kill, start := (*testenv.Server).Kill, (*testenv.Server).Start

	each(kill, append(cluster, r.postgres.Server, r.s3.Server)...)
	dispatcher, worker := r.addDispatcher(), r.addWorker()
	dispatcher.awaitOutput("cannot start yet")
	worker.awaitOutput("cannot reach NATS")
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
		if status, body := r.get(r.address, path); status != want {
			t.Errorf("%s gave %d: %s", path, status, body)
		}
	}
	each(start, r.postgres.Server, r.s3.Server, cluster[0])
	dispatcher.awaitOutput("not leading")
	each(start, cluster[1], cluster[2])
	r.awaitLeader()
	r.expectThreeReplicas()

	for i, outage := range []struct {
		servers []*testenv.Server
		witness *member
		says    string
	}{
		{[]*testenv.Server{r.s3.Server}, worker, "the storage default was unreachable"},
		{[]*testenv.Server{r.postgres.Server}, worker, "the catalog of the lake main was unreachable"},
		{cluster, dispatcher, "not leading"},
	} {
		g, pages := newGate(t), 2*(i+1)
		r.write(gated(g))
		r.ok("deploy")
		command := r.startRun("--arg", fmt.Sprint("extract:pages=", pages))
		g.await(t, 1)
		before := len(outage.witness.stderr.String())
		each(kill, outage.servers...)
		g.open()
		testenv.Eventually(t, "the log says "+outage.says, func() bool { return strings.Contains(outage.witness.stderr.String()[before:], outage.says) })
		each(start, outage.servers...)
		extract := command.expectExit(0).runs().expect("extract:succeeded events:succeeded events:succeeded total:succeeded").only("extract")
		r.expectRows("FROM total", fmt.Sprintf("%d,%[1]d", 5*pages))
		if i == 0 {
			contains(t, r.ok("runs", "logs", extract.ID), "this attempt does not count, because "+outage.says)
		}
	}

	// Last, the servers come back without their files.
	each(kill, cluster...)
	each(func(b *testenv.Server) error { return b.Remove("jetstream") }, cluster...)
	each(start, cluster...)
	dispatcher.expectExit(1).says("--accept-empty-log")
	r.addDispatcher("--accept-empty-log")
	r.awaitLeader()
	r.write(files{"f/p/extract.py": "# pipeline\ndef main():\n    raise ValueError('its own fault')\n"})
	r.ok("deploy")
	// The worker has found the new queue, and with the servers back, a failure counts again.
	contains(t, r.runFails("--to", "extract").only("extract").Error, "its own fault")
}

func TestADrainingWorkerFinishesItsJobAndLeavesTheRestToOneThatJoins(t *testing.T) {
	g := newGate(t)
	f := newFleet(t, gated(g))
	f.dispatcher()
	leaver := f.worker("leaver", "default")
	f.ok("deploy")
	command := f.startRun()
	g.await(t, 1)
	leaver.signal(syscall.SIGTERM)
	leaver.awaitOutput("draining")
	g.open()
	leaver.expectExit(0)
	f.worker("joiner", "default")
	all := command.expectExit(0).runs().expect("extract:succeeded events:succeeded total:succeeded")
	if extract := all.only("extract"); extract.Worker != "leaver" || extract.Attempts != 1 || all.only("total").Worker != "joiner" {
		t.Errorf("the runs are %+v", all.Runs)
	}
}

func TestAPartitionKeyThatNoSubjectCouldHoldPassesThroughAFleet(t *testing.T) {
	f := newFleet(t, files{"f/p/t.sql": table("t", "\n-- partitioned dynamic", "SELECT {partition} AS given")})
	f.startAndDeploy()
	const key = "a b.*>é"
	f.run("--partition", key).expectPartitions("t", key)
	f.expectRows("SELECT given, _wm_partition FROM t", key+","+key)
}
