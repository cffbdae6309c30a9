package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

func TestCaptureLosesAndRepeatsNothingWhenEitherSideDies(t *testing.T) {
	t.Parallel()
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (0)",
		mirrorOf("items"), captured("log", "items", "append", "FROM trigger_events"))
	total := 1
	// The rows of a COPY share positions in the server's log.
	load := func() {
		var rows strings.Builder
		for range 1000 {
			fmt.Fprintln(&rows, total)
			total++
		}
		must(c.db.conn.PgConn().CopyFrom(t.Context(), strings.NewReader(rows.String()), "COPY items FROM STDIN"))
	}
	expectAll := func() {
		t.Helper()
		c.awaitRows("SELECT (SELECT count(*) FROM items), count(*), count(DISTINCT id) FROM log", fmt.Sprintf("%[1]d,%[1]d,%[1]d", total))
	}
	dieAt := func(point string) {
		c.launchDev(faults.Variable + "=" + point)
		c.dev.expectExit(-1)
		c.stop()
	}

	// The slot is made, but the copy is lost.
	dieAt(faults.BeforeHandOff)
	load()
	dieAt(faults.AfterHandOff)
	const confirmed = "SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots"
	for _, point := range []string{faults.BeforeHandOff, faults.AfterHandOff, faults.BeforeAck, faults.AfterAck} {
		load()
		end := c.sourceRows("SELECT pg_current_wal_lsn()")
		if dieAt(point); point != faults.AfterAck && c.sourceRows(fmt.Sprintf(confirmed, end)) != "f" {
			t.Fatalf("the changes were confirmed by the time of %s", point)
		}
	}
	c.serveDev()
	expectAll()

	// After a crash the slot goes back to where it was last saved.
	for _, how := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGINT} {
		load()
		c.exec("SELECT pg_switch_wal()")
		c.restartPostgres(how)
		load()
		expectAll()
	}
}

func TestTheSlotAdvancesWhileTheTablesAreQuiet(t *testing.T) {
	t.Parallel()
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE busy (filler text)", mirrorOf("items")).serveDev()
	c.awaitRows("SELECT count(*) FROM items", "0")
	megabytes := 10
	if testenv.Long() {
		megabytes = 100
	}
	c.exec(fmt.Sprintf("INSERT INTO busy SELECT repeat('x', 1000) FROM generate_series(1, %d)", megabytes*1100))
	end := c.sourceRows("SELECT pg_current_wal_lsn()")
	c.awaitSource(fmt.Sprintf("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots", end), "t")
	c.until(func() string {
		s := c.trigger("items")
		if s.LagBytes == nil || *s.LagBytes > 1<<20 || s.RetainedBytes == nil || *s.RetainedBytes == 0 || c.sourceRows(fmt.Sprintf("SELECT '%s'::pg_lsn >= '%s'", s.Position, end)) != "t" {
			return fmt.Sprintf("%+v", s)
		}
		return ""
	})
	c.history().only("items")

	contains(t, c.ok("triggers", "pause", "items"), "paused", "can fill its disk", "pg_drop_replication_slot('lake')")
	c.exec("INSERT INTO items VALUES (1)")
	c.awaitSource("SELECT active FROM pg_replication_slots", "f")
	c.ok("triggers", "resume", "items")
	c.awaitRows("FROM items", "1")
	c.write(mirrorOf("items").with("tables:", "enabled: false\ntables:"))
	c.dev.awaitOutput("the trigger is stopped: Postgres keeps its log for the slot lake")
}

func TestAHugeTransactionAndAFullInboxOutlastTheSendersTimeout(t *testing.T) {
	t.Parallel()
	rows := 100_000
	if testenv.Long() {
		rows = 1_000_000
	}
	c := newCapture(t, fmt.Sprintf("CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items SELECT i, 0 FROM generate_series(1, %d) i", rows),
		mirrorOf("items").with("10ms}", "10ms, max_records: 100, inbox_bytes: 1KB}"),
		captured("log", "items", "append", "-- data_test accepted_values n = 0, 1\nFROM trigger_events").with("10ms}", "10ms, max_records: 100, inbox_bytes: 1KB}"))
	c.onTwoCores()
	c.exec("ALTER SYSTEM SET wal_sender_timeout = '3s'", "SELECT pg_reload_conf()")
	c.serveDev().awaitRows("SELECT count(*) FROM items", fmt.Sprint(rows))
	c.exec("UPDATE items SET n = 1")
	c.until(func() string {
		sum := c.rows("SELECT sum(n) FROM items")
		if sum != "0" && sum != fmt.Sprint(rows) {
			t.Fatalf("the lake showed %s rows of a transaction of %d", sum, rows)
		}
		return difference("the sum", sum, fmt.Sprint(rows))
	})

	c.mayFail = true
	c.exec("UPDATE items SET n = 2 WHERE id <= 200")
	c.awaitTrigger("log", "held")
	c.exec("UPDATE items SET n = 0 WHERE id <= 200")
	sender, since := c.sourceRows("SELECT active_pid FROM pg_replication_slots"), c.sourceRows("SELECT clock_timestamp()")
	c.awaitSource(fmt.Sprintf("SELECT reply_time > '%s'::timestamptz + '3.5s' FROM pg_stat_replication WHERE pid = %s", since, sender), "t")
	if s := c.trigger("log"); s.Waiting != 200 || s.LagBytes == nil || *s.LagBytes == 0 {
		t.Fatalf("the source did not wait for the inbox: %+v", s)
	}
}

func TestAGapInTheSlotStopsItsTriggersUntilAResync(t *testing.T) {
	t.Parallel()
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY)", mirrorOf("items")).serveDev()
	c.awaitRows("SELECT count(*) FROM items", "0")
	for i, gap := range []struct {
		cause string
		sql   []string
	}{
		{"the slot lake is gone", []string{"SELECT pg_drop_replication_slot('lake')"}},
		{"something else has moved the slot", []string{"SELECT pg_replication_slot_advance('lake', pg_current_wal_lsn())"}},
		{"the publication lake is gone", []string{"DROP PUBLICATION lake", "UPDATE items SET id = -1 WHERE id = 0"}},
		{"max_slot_wal_keep_size", []string{"SELECT pg_switch_wal()", "CREATE TABLE a ()", "SELECT pg_switch_wal()", "CREATE TABLE b ()", "CHECKPOINT"}},
	} {
		c.stop()
		if strings.HasPrefix(gap.cause, "max_") {
			c.exec("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
			c.restartPostgres(syscall.SIGINT)
		}
		c.exec(fmt.Sprintf("INSERT INTO items VALUES (%d)", i))
		c.exec(gap.sql...)
		c.serveDev().awaitTrigger("items", "needs_resync", gap.cause, "triggers resync")
		c.expectRows("SELECT count(*) FROM items", fmt.Sprint(i))
		if s := c.trigger("items"); s.LagBytes == nil || *s.LagBytes == 0 {
			t.Fatalf("no lag is shown: %+v", s)
		}
		c.ok("triggers", "resync", "items")
		c.awaitSame("SELECT id FROM items ORDER BY id")
	}
	c.exec("INSERT INTO items VALUES (9)")
	c.awaitRows("SELECT count(*) FROM items", "5")
}

func TestAWrongSetUpGivesItsCauseAndHarmsNothing(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE items (id int PRIMARY KEY, body text); CREATE TABLE keyless (id int); INSERT INTO keyless VALUES (1);
		CREATE TABLE private (id int PRIMARY KEY, body text);
		CREATE ROLE guarded LOGIN REPLICATION PASSWORD 'the right one'; CREATE ROLE plain LOGIN; CREATE ROLE stranger LOGIN REPLICATION;
		GRANT SELECT ON private TO stranger;
		DO $$ BEGIN EXECUTE format('COPY (VALUES (''host all guarded 127.0.0.1/32 scram-sha-256''), (''host all all 127.0.0.1/32 trust'')) TO %L', current_setting('hba_file')); END $$`,
		mirrorOf("items"), mirrorOf("keyless"), mirrorOf("missing"),
		captured("wrong_key", "private", "key=body", "FROM trigger_events"),
		captured("computed", "private", "key=id", "SELECT id, length(body) AS size FROM trigger_events"))
	for _, user := range []string{"guarded", "plain", "stranger"} {
		c.write(captured(user, "private", "key=id", "FROM trigger_events").onOwnSlot(user).with("f/p/db", "f/p/as_"+user))
		c.write(files{"f/p/as_" + user + ".resource.yaml": c.db.resource("a wrong one")}.with("user: postgres", "user: "+user))
	}
	c.exec("ALTER SYSTEM SET wal_level = replica")
	c.restartPostgres(syscall.SIGINT)
	c.serveDev().awaitTrigger("items", "failing", "wal_level is replica", "ALTER SYSTEM SET wal_level = logical", "rds.logical_replication")
	c.db.expect("SELECT count(*)::text FROM pg_publication", "0")
	c.stop()
	c.exec("ALTER SYSTEM SET wal_level = logical")
	c.restartPostgres(syscall.SIGINT)

	c.serveDev()
	for name, words := range map[string][]string{
		"keyless":   {"keyless has no primary key", "REPLICA IDENTITY FULL"},
		"missing":   {"has no table missing", "correct the name"},
		"wrong_key": {"key=body unique", "use key=id"},
		"computed":  {"computes from public.private.body", "REPLICA IDENTITY FULL"},
		"guarded":   {"password authentication failed", "correct the user and the password"},
		"plain":     {`ALTER ROLE "plain" REPLICATION`, `GRANT rds_replication TO "plain"`},
		"stranger":  {"cannot be published", "their owner can make the publication"},
	} {
		c.awaitTrigger(name, "failing", words...)
	}
	c.exec("UPDATE keyless SET id = 2", "INSERT INTO items VALUES (1, 'a')")
	c.awaitRows("FROM items", "1,a")
	c.db.expect("SELECT string_agg(pubname || '.' || tablename, ' ') FROM pg_publication_tables", "lake.items")
	c.db.expect(slotNames, "lake")
	if said := c.ok("triggers", "list") + c.dev.String(); strings.Contains(said, "a wrong one") {
		t.Fatalf("the password is shown:\n%s", said)
	}

	c.exec("ALTER TABLE keyless ADD PRIMARY KEY (id)", "ALTER TABLE private OWNER TO stranger; GRANT CREATE ON DATABASE postgres TO stranger")
	c.awaitRows("SELECT id, (SELECT count(*) FROM stranger) FROM keyless", "2,0")
}

func TestAFleetGoesOnCapturingUnderANewLeader(t *testing.T) {
	f := newFleet(t, nil)
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 1), (2, 2)", mirrorOf("items"))
	c.write(files{"f/p/db.resource.yaml": c.db.resource("")})
	c.env, c.dev = f.env, f.dispatcher()
	f.worker("only", "default")
	c.ok("deploy")
	c.awaitRows("FROM items ORDER BY id", "1,1 2,2")
	terminate(c.dev)
	c.exec("DELETE FROM items WHERE id = 1; UPDATE items SET n = 3")
	c.dev = f.dispatcher()
	c.awaitRows("FROM items", "2,3")
}

func TestACopyOfWideRowsIsSpilledAndStillWritten(t *testing.T) {
	t.Parallel()
	// The rows are too many for an ordinary batch, and the last too wide for the least memory.
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY, body text); INSERT INTO items SELECT i, repeat(i::text, 6 << 20) FROM generate_series(1, 9) i; "+
		"INSERT INTO items VALUES (10, repeat('x', 30 << 20))", mirrorOf("items")).serveDev()
	c.awaitRows("SELECT count(*), sum(strlen(body)) >> 20 FROM items", "10,84")
}
