package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// rig is a fleet whose servers are all its own, and are reached through relays, so that any part can be made to fail.
type rig struct {
	*fleet
	nodes                []*testenv.NATSNode
	postgres, s3         *relayedServer
	dispatchers, workers []*member
	// launched holds every process that a member has had.
	launched []*process
}

// relayedServer is a server with the relays that lead to it.
type relayedServer struct {
	*testenv.Server
	relays []*testenv.Relay
}

// member is a dispatcher or a worker, through all its restarts.
type member struct {
	*process
	name, address string
	// links lead to the NATS servers, in their order.
	links []*testenv.Relay
	start func()
}

func newRig(t *testing.T, content files, onCommit func(testenv.Commit) testenv.Fate) *rig {
	r := &rig{fleet: &fleet{workspace: newWorkspace(t, content)}, nodes: testenv.NATSCluster(t)}
	r.nats = "nats://" + r.nodes[0].Address
	postgres := testenv.OwnPostgres(t, "lake")
	r.postgres = &relayedServer{postgres, []*testenv.Relay{testenv.NewCatalogRelay(t, postgres.Address, onCommit)}}
	minio, bucket := testenv.OwnS3(t)
	r.s3 = &relayedServer{minio, []*testenv.Relay{testenv.NewRelay(t, minio.Address)}}
	bucket.Endpoint = "http://" + r.s3.relays[0].Address
	r.config = fleetSettings(bucket, databaseAt(r.postgres.relays[0].Address, "lake")+"&application_name=MEMBER")
	return r
}

func databaseAt(address, name string) string {
	return "postgres://postgres@" + address + "/" + name + "?sslmode=disable"
}

func (r *rig) join(program, name string, args ...string) *member {
	m := &member{name: name}
	var urls []string
	for _, node := range r.nodes {
		link := testenv.NewRelay(r.t, node.Address)
		m.links, urls = append(m.links, link), append(urls, "nats://"+link.Address)
	}
	m.start = func() {
		m.process = r.program(program, strings.Replace(r.config, "MEMBER", name, 1), append([]string{"--nats", strings.Join(urls, ",")}, args...)...)
		r.launched = append(r.launched, m.process)
	}
	m.start()
	return m
}

// addDispatcher also has commands go to it.
func (r *rig) addDispatcher(args ...string) *member {
	address := freeAddress()
	m := r.join("dispatcher", fmt.Sprint("dispatcher-", len(r.dispatchers)), append(args, "--listen", address, "--token", fleetToken)...)
	m.address, r.dispatchers = address, append(r.dispatchers, m)
	r.use(address)
	return m
}

func (r *rig) addWorker() *member {
	name := fmt.Sprint("worker-", len(r.workers))
	m := r.join("worker", name, "--name", name, "--slots", "2")
	r.workers = append(r.workers, m)
	return m
}

func (m *member) leads() bool {
	log := m.stderr.String()
	return !m.hasExited() && strings.LastIndex(log, `"leading"`) > strings.LastIndex(log, "not leading")
}

// awaitLeader returns the one dispatcher that leads, and has commands go to it.
func (r *rig) awaitLeader() (leader *member) {
	r.t.Helper()
	testenv.Eventually(r.t, "one dispatcher leads", func() bool {
		count := 0
		for _, m := range r.dispatchers {
			if m.leads() {
				leader, count = m, count+1
			}
		}
		return count == 1
	})
	r.use(leader.address)
	return leader
}

func (r *rig) expectThreeReplicas() {
	r.t.Helper()
	js := testenv.ConnectJetStream(r.t, r.nats)
	for _, name := range []string{"millrace_log_prod", "millrace_jobs_prod", "KV_millrace_lease_prod"} {
		testenv.Eventually(r.t, name+" has three replicas", func() bool {
			stream, err := js.Stream(r.t.Context(), name)
			return err == nil && stream.CachedInfo().Config.Replicas == 3
		})
	}
}

func (r *rig) killPrograms() {
	for _, p := range r.launched {
		p.kill()
	}
}

// keepLogs ends the programs, and leaves their logs where `go test -artifacts` keeps them.
func (r *rig) keepLogs() {
	r.killPrograms()
	for i, p := range r.launched {
		name := fmt.Sprintf("%03d-%s.log", i, filepath.Base(p.cmd.Path))
		noError(r.t, os.WriteFile(filepath.Join(r.t.ArtifactDir(), name), []byte(p.String()), 0o600))
	}
}
