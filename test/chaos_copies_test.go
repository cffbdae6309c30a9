package test

import (
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// operatorFaults are what people do to a fleet: they restore, fail over, restart and copy.
func (c *chaos) operatorFaults() []fault {
	return []fault{
		{"catalog restore", "restore the catalog from an earlier copy", beforeOthers, c.against("Postgres", c.rewindingCatalog(c.restoring))},
		{"catalog failover", "promote a lagging standby of the catalog", beforeOthers, c.against("Postgres", c.rewindingCatalog(c.failingOver))},
		{"source restore", "restore the source from an earlier copy", beforeOthers, c.against("the source", c.rewindingSource(c.restoring))},
		{"source failover", "promote a lagging standby of the source", beforeOthers, c.against("the source", c.rewindingSource(c.failingOver))},
		{"Kafka restart", "kill Kafka", atAnyTime, c.against("Kafka", c.killing)},
		{"copy", "run commands from copies of the workspace", beforeOthers, c.usingCopies},
	}
}

// rewinder takes a copy of a server, and returns what puts that copy in its place.
type rewinder func(*testenv.Server) (rewind func())

func (c *chaos) restoring(b *testenv.Server) func() {
	snapshot := must(b.Snapshot())
	return func() { noError(c.t, b.Restore(snapshot), os.RemoveAll(snapshot)) }
}

func (c *chaos) failingOver(b *testenv.Server) func() {
	standby := must(b.NewStandby())
	if b == c.sourceServer.Server {
		noError(c.t, standby.AwaitSlot("lake"))
	}
	noError(c.t, standby.CatchUp(), standby.Disconnect())
	return func() { noError(c.t, standby.Promote()) }
}

// awaitCommits gives a copy something to lack.
func (c *chaos) awaitCommits() {
	for before, deadline := c.commits.Load(), time.Now().Add(trapTimeout); c.commits.Load() < before+8 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *chaos) rewindingCatalog(how rewinder) func(victim) func() {
	return func(victim) func() {
		rewind := how(c.postgres.Server)
		c.awaitCommits()
		return rewind
	}
}

func (c *chaos) rewindingSource(how rewinder) func(victim) func() {
	return func(victim) func() {
		rewind := how(c.sourceServer.Server)
		c.awaitCommits()
		return func() {
			c.stepping.Lock()
			defer c.stepping.Unlock()
			c.noteStates()
			rewind()
			c.rewinds++
			c.pending = append(c.pending, c.resyncIfAsked)
		}
	}
}

// resyncIfAsked plays the operator, who acts only on what Millrace says. It returns once the mirror has
// a state that its source has had since going back, which a mirror that missed the loss never reaches.
func (c *chaos) resyncIfAsked() {
	asked := false
	testenv.Eventually(c.t, "the mirror follows its source again", func() bool {
		time.Sleep(200 * time.Millisecond)
		c.awaitLeader()
		site := c.site(fleetToken)
		if !asked && strings.Contains(site.request("GET /triggers", "").body, string(api.TriggerNeedsResync)) {
			c.exits(1, "pipeline", "status", "p")
			if asked = c.start("triggers", "resync", "items").succeeded(); asked {
				c.resyncs++
			}
		}
		var isState bool
		digest := site.cell("SELECT " + itemsDigest + " FROM items")
		err := c.source.QueryRow("SELECT count(*) > 0 FROM states WHERE digest = $1", digest).Scan(&isState)
		return err == nil && isState && !c.digests[digest]
	})
}

// usingCopies lets a checkout with the fleet's own settings, and one with a copy of its catalog, try all that would do harm.
func (c *chaos) usingCopies(*rand.Rand) (heal func()) {
	if c.copies == nil {
		copied := testenv.Postgres(c.t)
		postgresTool(c.t, "pg_dump", "--format=custom", "--file", c.path("dump"), databaseAt(c.postgres.Address, "lake"))
		postgresTool(c.t, "pg_restore", "--no-owner", "--exit-on-error", "--dbname", copied, c.path("dump"))
		stores, _, _ := strings.Cut(c.config, "lakes:")
		for _, settings := range []string{c.config, strings.Replace(stores, "workspace: prod", "workspace: trial", 1) + "lakes: {main: {catalog: \"" + copied + "\"}}"} {
			duplicate := c.copied("cp -a")
			duplicate.write(files{"millrace.yaml": settings})
			c.copies = append(c.copies, duplicate)
			duplicate.exits(1, "ducklake", "maintain").says("millrace take-over")
		}
	}
	// These meet the round's other faults, so a read may fail too.
	for _, duplicate := range c.copies {
		commands := launch(c.t, duplicate.dir, nil, "/bin/sh", "-c",
			`"$0" query "FROM total"; ! "$0" pipeline run p && ! "$0" ducklake maintain && ! "$0" state clear extract`, binDir+"/millrace")
		c.pending = append(c.pending, func() { commands.expectExit(0) })
	}
	return func() {}
}
