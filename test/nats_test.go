package test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// strictAccount requires max_bytes, has little storage and has no memory storage, as hosted accounts do.
const strictAccount = `
accounts {fleet {users: [{user: fleet, password: secret}], jetstream {max_bytes_required: true, max_file: 64MB, max_mem: 0, disk_max_stream_bytes: 4MB}}}
no_auth_user: fleet`

func TestAFleetLeadsOnAStrictAccountALeafNodeAndTheOldestNATS(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]func(*testing.T) *testenv.Broker{
		"max_bytes":          func(t *testing.T) *testenv.Broker { return testenv.NATSBroker(t, strictAccount) },
		"the oldest version": func(t *testing.T) *testenv.Broker { return testenv.OldestNATS(t, strictAccount) },
		"leaf node": func(t *testing.T) *testenv.Broker {
			hub := freeAddress()
			testenv.NATSBroker(t, fmt.Sprintf("jetstream {domain: hub}\nleafnodes {listen: %q}", hub))
			return testenv.NATSBroker(t, fmt.Sprintf("server_name: leaf\nleafnodes {remotes: [{url: %q}]}", "nats://"+hub))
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
