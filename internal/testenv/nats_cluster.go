package testenv

import (
	"fmt"
	"strings"
	"testing"
)

// NATSNode is one server of a cluster.
type NATSNode struct {
	*Broker
	// Routes carry all that it exchanges with the others.
	Routes []*Relay
}

// NATSCluster starts three servers for one test. They may not have a leader yet.
func NATSCluster(t testing.TB) []*NATSNode {
	t.Helper()
	nodes, listens := []*NATSNode{{}, {}, {}}, make([]string, 3)
	if err := chooseAddresses(t.TempDir(), &listens[0], &listens[1], &listens[2]); err != nil {
		t.Fatal(err)
	}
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
		node.Broker = NATSBroker(t, fmt.Sprintf("server_name: n%d\njetstream: {sync_interval: always}\n"+
			"cluster: {name: test, listen: %q, advertise: %q, no_advertise: true, routes: [%s]}", i, listens[i], nowhere.Address, strings.Join(routes, ", ")))
	}
	return nodes
}
