package test

import (
	"fmt"
	"syscall"
	"testing"
)

const (
	itemsAndFiller = "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (0); CREATE TABLE filler (text text)"
	itemsInBrief   = "SELECT count(*), min(id), max(id), sum(id) FROM items"
)

func (c *capture) insertItems(from, to int) {
	c.t.Helper()
	c.exec(fmt.Sprintf("INSERT INTO items SELECT generate_series(%d, %d)", from, to))
}

// fillPast writes to a table that is not published, until the server's WAL has passed a position.
func (c *capture) fillPast(position string) {
	c.t.Helper()
	for c.sourceRows(fmt.Sprintf("SELECT pg_current_wal_flush_lsn() > '%s'", position)) != "t" {
		c.exec("INSERT INTO filler SELECT repeat('x', 1000) FROM generate_series(1, 200)")
	}
}

func (c *capture) awaitConfirmed() {
	c.t.Helper()
	c.awaitSource(fmt.Sprintf("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE slot_name = 'lake'", c.sourceRows("SELECT pg_current_wal_flush_lsn()")), "t")
}

// replaceServer stops Millrace, swaps the server's data, and gives where its WAL ended before.
func (c *capture) replaceServer(swap func() error) (end string) {
	c.t.Helper()
	c.dev.kill()
	end = c.sourceRows("SELECT pg_current_wal_insert_lsn()")
	noError(c.t, swap())
	c.db.conn = c.connect()
	return end
}

func (c *capture) restore(snapshot string) (end string) {
	c.t.Helper()
	return c.replaceServer(func() error { return c.cluster.Restore(snapshot) })
}

// expectResync follows a gap from its discovery until the mirror is right again.
func (c *capture) expectResync(cause string) {
	c.t.Helper()
	const command = "millrace triggers resync f/p/items"
	before := c.rows(itemsInBrief)
	c.serveDev().awaitTrigger("items", "needs_resync", cause, "as after a restore")
	c.exits(1, "pipeline", "status", "p").says(cause, command)
	c.expectRows(itemsInBrief, before)

	c.dev.kill()
	c.exits(1, "pipeline", "status", "p").says(cause, command)
	contains(c.t, c.ok("triggers", "list"), "needs_resync", cause)
	c.ok("triggers", "resync", "items")
	c.exits(1, "pipeline", "status", "p").says("has not ended", "pipeline dev")

	c.serveDev().awaitSame(itemsInBrief)
	c.exec("INSERT INTO items SELECT max(id) + 1 FROM items")
	c.awaitSame(itemsInBrief)
	c.awaitFresh()
}

func TestARestoreOnTheSameTimelineIsNoticedOnceItsWALHasGrownPastThePosition(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*capture){
		"to the table":    func(c *capture) { c.insertItems(1001, 3000) },
		"to other tables": func(*capture) {},
		// The same statement gives a commit of the same size, under the same transaction id.
		"of the same size": func(c *capture) { c.insertItems(2001, 3000) },
	} {
		t.Run("with writes "+name, func(t *testing.T) {
			t.Parallel()
			c := newCapture(t, itemsAndFiller, mirrorOf("items")).serveDev()
			c.awaitSame(itemsInBrief)
			snapshot := must(c.cluster.Snapshot())
			c.insertItems(1, 1000)
			c.awaitSame(itemsInBrief)
			end := c.restore(snapshot)
			write(c)
			c.fillPast(end)
			c.expectResync("no longer has the commit")
		})
	}
}

func TestARestoreThatLosesOnlyWhatALaterCopyTookIsNoticed(t *testing.T) {
	t.Parallel()
	c := newCapture(t, itemsAndFiller, mirrorOf("items")).serveDev()
	c.awaitSame(itemsInBrief)
	c.stop()
	snapshot := must(c.cluster.Snapshot())
	c.insertItems(1, 1000)
	c.ok("triggers", "resync", "items")
	c.serveDev().awaitSame(itemsInBrief)
	c.fillPast(c.restore(snapshot))
	// The ids of the lost transactions have all been given out again.
	for range 100 {
		c.exec("INSERT INTO filler VALUES ('')")
	}
	c.expectResync("before the last copy")
}

func TestARestoreThatLosesNothingReadGoesOnFromTheLastCommit(t *testing.T) {
	t.Parallel()
	c := newCapture(t, itemsAndFiller, captured("log", "items", "append", "SELECT id FROM trigger_events")).serveDev()
	c.awaitRows("FROM log", "0")
	c.insertItems(1, 1)
	c.awaitRows("FROM log ORDER BY id", "0 1")
	snapshot := must(c.cluster.Snapshot())
	c.fillPast(c.sourceRows("SELECT pg_current_wal_lsn() + 1000000"))
	c.awaitConfirmed()

	end := c.restore(snapshot)
	// This commit lies before the position that was logged.
	c.insertItems(2, 2)
	c.fillPast(end)
	c.insertItems(3, 3)
	c.serveDev().awaitRows("FROM log ORDER BY id", "0 1 2 3")
	c.awaitFresh()
}

func TestARestartOrACrashNeedsNoResyncEvenStraightAfterACopy(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, string, ...files) *capture{"default": newCapture, "18": newCapture18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, itemsAndFiller, mirrorOf("items")).serveDev()
			c.awaitSame(itemsInBrief)
			for i, how := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGINT} {
				c.insertItems(10*i+1, 10*i+1)
				c.awaitSame(itemsInBrief)
				c.restartPostgres(how)
				c.insertItems(10*i+2, 10*i+2)
				c.awaitSame(itemsInBrief)

				c.stop()
				c.insertItems(10*i+3, 10*i+3)
				c.ok("triggers", "resync", "items")
				c.serveDev().awaitSame(itemsInBrief)
				c.dev.kill()
				c.restartPostgres(how)
				c.insertItems(10*i+4, 10*i+4)
				c.serveDev().awaitSame(itemsInBrief)
			}
			c.awaitFresh()
		})
	}
}

func TestAFailoverNeedsAResyncOnlyIfTheStandbyLagged(t *testing.T) {
	t.Parallel()
	c := newCapture18(t, itemsAndFiller, mirrorOf("items")).serveDev()
	c.awaitSame(itemsInBrief)

	standby := must(c.cluster.NewStandby())
	noError(t, standby.AwaitSlot("lake"))
	c.insertItems(1, 1000)
	c.awaitSame(itemsInBrief)
	noError(t, standby.CatchUp())
	// What the standby lacks is of no concern to the trigger, though its position is past that.
	noError(t, standby.Disconnect())
	c.fillPast(c.sourceRows("SELECT pg_current_wal_lsn() + 1000000"))
	c.awaitConfirmed()
	c.replaceServer(standby.Promote)
	c.insertItems(1001, 2000)
	c.serveDev().awaitSame(itemsInBrief)
	c.awaitFresh()

	standby = must(c.cluster.NewStandby())
	noError(t, standby.AwaitSlot("lake"))
	noError(t, standby.Disconnect())
	c.insertItems(2001, 3000)
	c.awaitSame(itemsInBrief)
	end := c.replaceServer(standby.Promote)
	c.insertItems(3001, 5000)
	c.fillPast(end)
	c.expectResync("left the timeline 2")
}
