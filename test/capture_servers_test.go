package test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// stallCopy starts Millrace, and holds its copy up at a table until release is called.
//
// A lock that was there first would hold up the slot instead. The server waits twice for the transactions that are
// open, and so makes the slot without waiting for one that begins during its second wait.
func (c *capture) stallCopy(table string) (release func()) {
	c.t.Helper()
	const waitedFor = "SELECT count(*) FROM pg_locks WHERE NOT granted AND transactionid = '%s'::xid"
	const newest = "SELECT max(backend_xid::text::bigint) FROM pg_stat_activity"
	first := c.begin("")
	id := c.sourceRows(newest)
	c.serveDev().awaitSource(fmt.Sprintf(waitedFor, id), "1")
	second := c.begin("")
	id = c.sourceRows(newest)
	first()
	c.awaitSource(fmt.Sprintf(waitedFor, id), "1")
	release = c.begin("LOCK " + table)
	second()
	c.awaitSource("SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'relation'", "1")
	return release
}

func (c *capture) storedParts() (parts []string) {
	_ = filepath.WalkDir(c.dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(name, "/_millrace/batches/") {
			parts = append(parts, name)
		}
		return nil
	})
	return parts
}

func TestNoTimeoutOfTheServerOrTheRoleCutsACopyOrTheStream(t *testing.T) {
	t.Parallel()
	c := newCapture18(t, itemsAndFiller+"; CREATE ROLE reader LOGIN SUPERUSER", mirrorOf("items"))
	c.write(files{"f/p/db.resource.yaml": c.db.resource("unused")}.with("user: postgres", "user: reader"))
	for _, timeout := range []string{"transaction", "statement", "lock", "idle_session", "idle_in_transaction_session", "tcp_user"} {
		c.exec(fmt.Sprintf("ALTER ROLE reader SET %s_timeout = '1s'", timeout))
	}
	c.exec("ALTER ROLE reader SET wal_sender_timeout = '100ms'", "ALTER SYSTEM SET idle_replication_slot_timeout = '2s'", "SELECT pg_reload_conf()")
	const sessions = "SELECT string_agg(pid::text, ' ' ORDER BY pid) FROM pg_stat_activity WHERE usename = 'reader'"

	release := c.stallCopy("items")
	before := c.sourceRows(sessions)
	// Idle slots are invalidated at a checkpoint.
	c.exec("SELECT pg_sleep(2.5)", "CHECKPOINT")
	release()
	c.awaitSame(itemsInBrief)
	c.exec("SELECT pg_sleep(2.5)")
	c.insertItems(1, 1)
	c.awaitSame(itemsInBrief)
	c.awaitSource(sessions, before)
}

func TestTheStoredPartsOfAnAbandonedCopyAreDeleted(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE items (id int PRIMARY KEY, body text); INSERT INTO items SELECT i, repeat('x', 1 << 20) FROM generate_series(1, 10) i;
		CREATE TABLE last (id int PRIMARY KEY)`, mirrorOf("items"), mirrorOf("last"))
	awaitGone := func(parts []string) {
		t.Helper()
		testenv.Eventually(t, "the parts are deleted", func() bool {
			return !slices.ContainsFunc(parts, func(name string) bool { _, err := os.Stat(name); return err == nil })
		})
	}
	awaitItems := func() []string {
		testenv.Eventually(t, "items has been stored", func() bool { return len(c.storedParts()) == 3 })
		return c.storedParts()
	}

	release := c.stallCopy("last")
	parts := awaitItems()
	c.exec("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted")
	awaitGone(parts)
	c.dev.kill()
	release()
	c.awaitSource("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'millrace'", "0")

	release = c.stallCopy("last")
	parts = awaitItems()
	c.dev.kill()
	release()
	c.serveDev()
	awaitGone(parts)
	c.awaitRows("SELECT count(*), sum(strlen(body)) >> 20, (SELECT count(*) FROM last) FROM items", "10,10,0")

	// Those of the copy that ended stay, also over a restart.
	c.stop()
	c.exec("INSERT INTO last VALUES (1)")
	c.serveDev().awaitRows("FROM last", "1")
	if parts := c.storedParts(); len(parts) != 5 {
		t.Fatalf("the parts are %q", parts)
	}
}

func TestChangesAreCapturedOverTLSFromAServerWithAPrivateAuthority(t *testing.T) {
	t.Parallel()
	c := newCapture(t, itemsAndFiller, mirrorOf("items"))
	noError(t, c.cluster.RequireTLS())
	port := c.cluster.Address[strings.LastIndex(c.cluster.Address, ":")+1:]
	resource := func(host, authority string) string {
		return fmt.Sprintf("resource_type: postgresql\nvalue: {host: %s, port: %s, dbname: postgres, user: postgres, sslmode: verify-full, root_certificate_pem: %s}\n",
			host, port, must(json.Marshal(authority)))
	}
	authority := testenv.TLSIdentity().Authority
	c.write(files{"f/p/db.resource.yaml": resource("127.0.0.1", authority), "f/p/stranger.resource.yaml": resource("127.0.0.1", ""), "f/p/misnamed.resource.yaml": resource("localhost", authority)})
	for _, name := range []string{"stranger", "misnamed"} {
		c.write(captured(name, "items", "key=id", "FROM trigger_events").onOwnSlot(name).with("f/p/db", "f/p/"+name))
	}
	c.serveDev().awaitSame(itemsInBrief)
	c.insertItems(1, 20_000)
	c.awaitSame(itemsInBrief)
	c.awaitConfirmed()
	c.db.expect("SELECT string_agg(ssl::text, ' ') FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)", "true")
	c.awaitTrigger("stranger", "failing", "x509")
	c.awaitTrigger("misnamed", "failing", "x509", "localhost")
	c.db.expect(slotNames, "lake")
}
