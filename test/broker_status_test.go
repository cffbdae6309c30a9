package test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/internal/testenv"
)

func TestABrokersNeedOfAResyncShowsInStatusWhileNoSourceRuns(t *testing.T) {
	t.Parallel()
	server, c := testenv.Kafka(t), kafkaChannel(t, 1)
	admin, w := kadm.NewClient(server.Client(t)), newWorkspace(t, c.loads("clicks", eventColumns))
	c.publish(numbered(0, 10)...)
	h := w.hostBrokers()
	h.awaitRows("clicks", 10, 10)
	w.ok("triggers", "pause", "clicks")

	succeeds(t, second(admin.DeleteTopic(t.Context(), c.name)))
	server.CreateTopic(t, c.name, 1)
	var offsets kadm.Offsets
	offsets.AddOffset(c.name, 0, 0, -1)
	testenv.Eventually(t, "the group takes an offset", func() bool { return admin.CommitAllOffsets(t.Context(), c.name, offsets) == nil })
	w.ok("triggers", "resume", "clicks")
	h.awaitDecision("clicks", "has a new id")
	h.kill()
	w.exits(1, "pipeline", "status", "p").says("has a new id", "millrace triggers resync f/p/clicks")

	w.ok("triggers", "resync", "clicks")
	w.hostBrokers()
	testenv.Eventually(t, "the status is good", func() bool { return w.start("pipeline", "status", "p").succeeded() })
}
