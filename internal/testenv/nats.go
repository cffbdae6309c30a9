package testenv

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream starts a NATS server in this process for one test, and connects to it.
func JetStream(t testing.TB) jetstream.JetStream {
	t.Helper()
	server, err := natsserver.NewServer(&natsserver.Options{
		Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, NoSigs: true, NoLog: true, JetStream: true, StoreDir: t.TempDir(),
	})
	Check(t, err)
	server.Start()
	t.Cleanup(func() { server.Shutdown(); server.WaitForShutdown() })
	if !server.ReadyForConnections(30 * time.Second) {
		t.Fatal("NATS did not start")
	}
	return ConnectJetStream(t, server.ClientURL())
}

// ConnectJetStream opens a connection that ends with the test.
func ConnectJetStream(t testing.TB, url string) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(url)
	Check(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	Check(t, err)
	return js
}

// NATS starts the module's pinned nats-server as a process of its own, and gives its URL.
func NATS(t testing.TB) string {
	t.Helper()
	return "nats://" + NATSServer(t, "").Address
}

// NATSServer is such a server for one test, with further lines of configuration.
func NATSServer(t testing.TB, config string) *Server {
	t.Helper()
	return ownServer(t, natsSpec(Program(t, "nats-server"), config))
}

// NewNATS is NATSServer for a program that is not a test.
func NewNATS(config string) (*Server, error) {
	program, err := natsProgram()
	if err != nil {
		return nil, fmt.Errorf("build nats-server: %w", err)
	}
	return start(natsSpec(strings.TrimSpace(string(program)), config))
}

// OldestNATS is NATSServer for the last release of the oldest series that Millrace supports.
func OldestNATS(t testing.TB, config string) *Server {
	t.Helper()
	return ownServer(t, natsSpec(Program(t, "nats-server-oldest"), config))
}

func natsSpec(program, config string) serverSpec {
	return serverSpec{
		name: "nats", stopSignal: "KILL",
		command: func(dir, port string) ([]string, error) {
			file := filepath.Join(dir, "nats.conf")
			line := []string{program, "--config", file, "--jetstream", "--store_dir", dir, "--addr", "127.0.0.1", "--port", port}
			return line, writeLines(file, "host: 127.0.0.1", config)
		},
		ready: func(_ context.Context, address string) error {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			defer conn.Close()
			// The server greets a client once it is ready, whatever credentials it wants.
			_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
			_, err = conn.Read(make([]byte, 1))
			return err
		},
	}
}

var natsProgram = sync.OnceValues(exec.Command("go", "tool", "-n", "nats-server").Output)

// StrictJetStream connects to an account that requires max_bytes of each stream, and has the given amount of storage.
func StrictJetStream(t testing.TB, storage string) jetstream.JetStream {
	config := "accounts {a {users: [{user: u, password: p}], jetstream {max_bytes_required: true, max_file: " + storage + "}}}\nno_auth_user: u"
	return ConnectJetStream(t, "nats://"+NATSServer(t, config).Address)
}

// NATSNode is one server of a cluster.
type NATSNode struct {
	*Server
	// Routes carry all that it exchanges with the others.
	Routes []*Relay
}

// NATSCluster starts three servers for one test. They may not have a leader yet.
func NATSCluster(t testing.TB) []*NATSNode {
	t.Helper()
	nodes, listens := []*NATSNode{{}, {}, {}}, make([]string, 3)
	Check(t, chooseAddresses(t.TempDir(), &listens[0], &listens[1], &listens[2]))
	// A server tells its peers where to find it, and they must not get round the relays.
	nowhere := NewRelay(t, listens[0])
	nowhere.Cut()
	for i, node := range nodes {
		var routes []string
		for j, peer := range nodes {
			if i != j {
				relay := NewRelay(t, listens[j])
				node.Routes, peer.Routes = append(node.Routes, relay), append(peer.Routes, relay)
				routes = append(routes, fmt.Sprintf("%q", "nats://"+relay.Address))
			}
		}
		node.Server = NATSServer(t, fmt.Sprintf("server_name: n%d\njetstream: {sync_interval: always}\n"+
			"cluster: {name: test, listen: %q, advertise: %q, no_advertise: true, routes: [%s]}", i, listens[i], nowhere.Address, strings.Join(routes, ", ")))
	}
	return nodes
}
