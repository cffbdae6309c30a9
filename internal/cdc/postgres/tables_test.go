package postgres_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

const published = "SELECT string_agg(prrelid::regclass::text, ' ' ORDER BY prrelid::regclass::text) FROM pg_publication_rel"

func (r *rig) expect(sql, want string) {
	r.t.Helper()
	if got := r.value(sql); got != want {
		r.t.Fatalf("%s\n got %s\nwant %s", sql, got, want)
	}
}

func keyed(names ...string) (sql string) {
	for _, name := range names {
		sql += fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, n int); INSERT INTO %[1]s VALUES (1, 1);", name)
	}
	return sql
}

func TestAPatternFollowsTablesAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), partitioned, "CREATE SCHEMA more",
		keyed("orders", "dropped", "renamed", "tmp_a", "ducklake_snapshot", "millrace_runs", "report", "taken", "twin", "more.twin"),
		`CREATE TABLE keyless (id int); CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE VIEW seen AS SELECT 1;
		CREATE TABLE coded (id int NOT NULL UNIQUE, pair int PRIMARY KEY); ALTER TABLE coded REPLICA IDENTITY USING INDEX coded_id_key`)
	all := subscriber("all", `"tables": ["public.*", "more.*", "absent"], "exclude_tables": ["tmp_*"]`, eachTable("raw.{table}"))
	all.Written, all.Taken = []string{"report"}, map[assets.Asset]string{assets.NewTable(assets.Lake, "", "raw", "taken"): "f/p/other"}
	r.start(all)
	r.awaitRows("all/public.t", "TABLE t")
	for table, words := range map[string][]string{
		"public.keyless": {"stopped", "no primary key", "add public.keyless to exclude_tables"}, "public.scratch": {"stopped", "SET LOGGED"},
		"public.absent": {"stopped", "has no table absent"}, "public.taken": {"stopped", "which f/p/other writes"},
		"public.twin": {"stopped", "{schema}"}, "more.twin": {"stopped", "would both be written"},
		"public.tmp_a": {"unlisted"}, "public.ducklake_snapshot": {"unlisted"}, "public.millrace_runs": {"unlisted"},
		"public.report": {"unlisted"}, "public.low": {"unlisted"}, "public.seen": {"unlisted"},
	} {
		r.awaitTable("all/"+table, words...)
	}
	r.expect(published, "coded dropped orders renamed t")
	r.expect("SELECT count(*) FROM pg_publication_namespace", "0")
	r.until(func() string {
		first := r.batches[0]
		return lacks(fmt.Sprint(len(r.batches), first.Whole, len(first.Copies), r.progress.Tables["all"]["public.coded"].Key, r.status.Warnings), []string{"1 true 5 [id]", "public.report is left out"})
	})

	// What was written before a table went still arrives.
	r.stop()
	r.exec("UPDATE keyless SET id = 1; ALTER TABLE keyless ADD PRIMARY KEY (id); INSERT INTO keyless VALUES (2)", "UPDATE dropped SET n = 2; UPDATE renamed SET n = 2",
		"DROP TABLE dropped, more.twin; ALTER TABLE renamed RENAME TO anew; UPDATE anew SET n = 3", keyed("more.orders"))
	r.start(all)
	for _, table := range []string{"keyless", "anew", "twin"} {
		r.awaitRows("all/public."+table, "TABLE "+table)
	}
	for _, table := range []string{"dropped", "renamed"} {
		r.awaitRows("all/public."+table, "SELECT 1 AS id, 2 AS n")
		r.awaitTable("all/public."+table, "stopped", "dropped or renamed", "--table public."+table)
	}
	r.awaitTable("all/more.orders", "stopped", "would both be written")
	r.awaitTable("all/public.orders", "following")

	// A table that loses its key must not stay published, or the application could not update it.
	r.exec("ALTER TABLE orders DROP CONSTRAINT orders_pkey")
	r.awaitTable("all/public.orders", "stopped", "no primary key")
	r.exec("UPDATE orders SET n = 5", "DROP TABLE more.orders", "ALTER TABLE orders ADD PRIMARY KEY (id)")
	r.awaitRows("all/public.orders", "TABLE orders")

	r.resync("all", "public.dropped")
	r.start(all)
	r.awaitTable("all/public.dropped", "unlisted")
	if copies := r.copies("public.t"); copies != 1 {
		t.Fatalf("an untouched table was copied %d times", copies)
	}
}

func TestAnExcludedColumnIsNeverReadOrStored(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), `
		CREATE TYPE grade AS ENUM ('hush1'); CREATE TABLE users (id int PRIMARY KEY, ssn text, name text, level grade); ALTER TABLE users REPLICA IDENTITY FULL;
		INSERT INTO users VALUES (1, 'hush2', 'a', 'hush1'); CREATE TABLE tokens (password text PRIMARY KEY);
		CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT (id, name) ON users TO reader; CREATE PUBLICATION lake FOR TABLE users, tokens`)
	r.user = "reader"
	const hidden = `"exclude_columns": ["public.users.ssn", "users.level", "*password"]`
	subscribers := []cdc.Subscriber{
		everything(", " + hidden), subscriber("one", `"tables": ["users"], `+hidden, oneMirror()), subscriber("log", `"tables": ["users"], `+hidden, cdc.Script{OneTable: true}),
		subscriber("list", `"tables": ["u*"], `+hidden, cdc.Script{}), subscriber("each", `"tables": ["u*"], `+hidden, cdc.Script{PerMessage: true}),
		subscriber("typo", `"tables": ["users"], "exclude_columns": ["users.snn", "ssn", "level"]`, oneMirror()),
	}
	r.start(subscribers...)
	awaitAll := func() {
		t.Helper()
		for _, trigger := range []string{"all", "one", "log", "list", "each"} {
			r.awaitRows(trigger+"/public.users", "SELECT id, name FROM users")
		}
	}
	r.awaitFault("typo", "users.snn, which is no column")
	r.awaitTable("all/public.tokens", "stopped", "password, which is part of its key")
	r.awaitRows("all/public.users", "SELECT id, name FROM users")
	r.exec("UPDATE users SET id = 2, ssn = 'hush3'; INSERT INTO users VALUES (3, 'hush4', 'b'); INSERT INTO tokens VALUES ('hush5')", "DELETE FROM users WHERE id = 3")
	awaitAll()
	r.exec("ALTER TABLE users RENAME ssn TO social; ALTER TABLE users ADD old_password text DEFAULT 'hush6'; UPDATE users SET name = 'c'")
	awaitAll()
	r.exec("ALTER TABLE users RENAME TO people")
	r.awaitRows("all/public.people", "SELECT id, name FROM people")
	r.stop()
	for _, stored := range slices.Concat(r.parts, r.steps) {
		if bytes.Contains(stored, []byte("hush")) {
			t.Fatalf("an excluded value is stored: %s", stored)
		}
	}

	r.start(everything(`, "exclude_columns": ["*name", "social", "level", "*password"]`))
	r.awaitRows("all/public.people", "SELECT id FROM people")
}

func TestALaterCopyIsOneBatchWithTheOtherTablesChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), keyed("orders", "lines"))
	r.onBatch = func(batch triggers.Batch) {
		if lines, has := r.lake["all/public.lines"]; has && len(lines) != len(r.lake["all/public.orders"]) {
			t.Errorf("%s leaves %d orders and %d lines", batch.Range, len(r.lake["all/public.orders"]), len(lines))
		}
	}
	writing, stopWriting := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stopWriting()
	conn := r.connect()
	writer.Go(func() {
		for id := 2; writing.Err() == nil; id++ {
			_, _ = conn.Exec(t.Context(), fmt.Sprintf("INSERT INTO orders VALUES (%d); INSERT INTO lines VALUES (%[1]d); SELECT pg_sleep(0.005)", id))
		}
	})
	r.start(everything(`, "exclude_tables": ["lines"]`))
	r.awaitTable("all/public.orders", "following")
	// The second trigger's publication is newer than the backlog.
	late := subscriber("late", `"tables": ["orders"]`, oneMirror())
	late.File = bytes.Replace(late.File, []byte(`"publication_name": "lake"`), []byte(`"publication_name": "second"`), 1)
	r.start(everything(""), late)
	r.awaitTable("all/public.lines", "following")
	r.resync("all", "public.orders")
	r.start(everything(""), late)
	r.until(func() string {
		return lacks(fmt.Sprint(r.progress.Tables["all"]["public.orders"].ResyncRequested), []string{"false"})
	})
	r.awaitTable("all/public.orders", "following")
	stopWriting()
	writer.Wait()
	r.awaitRows("all/public.lines", "TABLE lines")
	r.awaitRows("late/public.orders", "TABLE orders")
	if r.copies("public.orders") != 3 || r.copies("public.lines") != 1 {
		t.Fatalf("the batches are %+v", r.batches)
	}
}

func TestALongTransactionKeepsANewTableWaitingAndNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), keyed("old"))
	r.start(everything(""))
	r.awaitRows("all/public.old", "TABLE old")
	long := r.connect()
	testenv.Must(long.Exec(t.Context(), "BEGIN; INSERT INTO old VALUES (2, 2)"))
	r.exec(keyed("late"))
	r.awaitTable("all/public.late", "copying")
	r.exec("INSERT INTO old VALUES (3, 3); INSERT INTO late VALUES (3, 3)")
	r.awaitRows("all/public.old", "TABLE old")
	testenv.Must(long.Exec(t.Context(), "COMMIT"))
	r.awaitRows("all/public.late", "TABLE late")
}

func TestTablesAreCopiedSideBySideAndOneThatIsTruncatedMeanwhileIsCopiedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), keyed("a", "b", "c"), "CREATE PUBLICATION lake FOR TABLE a, b, c")
	// A new slot waits twice for the open transactions, and not for one that begins during its second wait.
	begin := func(sql string) (commit func(sql string)) {
		conn := r.connect()
		testenv.Must(conn.Exec(t.Context(), "BEGIN; "+sql))
		return func(sql string) { testenv.Must(conn.Exec(t.Context(), sql+"; COMMIT")) }
	}
	awaitWaiting := func(condition, count string) {
		testenv.Eventually(t, condition, func() bool { return r.value("SELECT count(*) FROM pg_locks WHERE NOT granted AND "+condition) == count })
	}
	const takeID, newest = "SELECT pg_current_xact_id()", "transactionid::text::bigint = (SELECT max(backend_xid::text::bigint) FROM pg_stat_activity)"
	first := begin(takeID)
	r.start(everything(""))
	awaitWaiting(newest, "1")
	second := begin(takeID)
	first("")
	awaitWaiting(newest, "1")
	release := begin("LOCK a, b")
	second("")
	awaitWaiting("locktype = 'relation'", "2")
	r.awaitTable("all/public.c", "copying")
	release("TRUNCATE a; INSERT INTO a VALUES (2, 2); UPDATE b SET n = 2")
	r.awaitTable("all/public.a", "following")
	r.locked(func() {
		if got := r.lakeRows("all/public.a") + r.lakeRows("all/public.b"); len(r.batches) != 1 || got != "id|n: 2|2id|n: 1|2" {
			t.Fatalf("the batches %+v give %s", r.batches, got)
		}
	})
}

func TestTheCostOfASlotFollowsItsChanges(t *testing.T) {
	t.Parallel()
	const tables = 200
	r := newRig(t, testenv.OwnPostgres(t), "CREATE TABLE unfollowed (n int)")
	var each []cdc.Subscriber
	for i := range tables {
		r.exec(keyed(fmt.Sprint("t", i)))
		each = append(each, subscriber(fmt.Sprint("t", i), fmt.Sprintf(`"tables": ["t%d"]`, i), oneMirror()))
	}
	for trigger, subscribers := range map[string][]cdc.Subscriber{"all": {subscriber("all", `"tables": ["t*"]`, eachTable("{table}"))}, "t7": each} {
		r.start(subscribers...)
		r.exec("UPDATE t7 SET n = n + 1")
		r.awaitRows(trigger+"/public.t7", "TABLE t7")
		r.until(func() string { return lacks("["+r.status.Activity+"]", []string{"[]"}) })
		var steps, reports int
		r.locked(func() { steps, reports = len(r.steps), len(r.queriesAt) })
		for _, write := range []string{"INSERT INTO unfollowed VALUES (1)", "UPDATE t7 SET n = n + 1"} {
			r.exec(write)
			end := r.value("pg_current_wal_lsn()")
			testenv.Eventually(t, "the slot moves on", func() bool {
				return r.value("SELECT confirmed_flush_lsn >= '"+end+"' FROM pg_replication_slots") == "true"
			})
		}
		r.stop()
		// A position with no batch is logged every two seconds at most, so this is under 40 MB a day.
		for _, step := range r.steps[steps:] {
			if len(step) > 900 || strings.Contains(string(step), "columns") {
				t.Errorf("a step has %d bytes: %.2000s", len(step), step)
			}
		}
		checks := r.queriesAt[reports+1:]
		if queries := checks[len(checks)-1] - checks[0]; len(checks) < 2 || queries != len(checks)-1 {
			t.Errorf("%d checks took %d queries", len(checks)-1, queries)
		}
	}
}

func TestALockedNewTableKeepsNoOtherWaitingAndIsWithdrawnIfItLosesItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), keyed("old"), "CREATE SCHEMA more", keyed("more.locked"))
	r.start(subscriber("all", `"tables": ["public.*"]`, eachTable("{table}")))
	r.catchUp()
	r.exec(keyed("late"))
	r.awaitRows("all/public.late", "TABLE late")
	r.exec("ALTER TABLE late RENAME TO later")
	r.awaitRows("all/public.later", "TABLE later")

	// This is the lock of a VACUUM.
	locker := r.connect()
	testenv.Must(locker.Exec(t.Context(), "BEGIN; LOCK more.locked IN SHARE UPDATE EXCLUSIVE MODE"))
	r.start(everything(""))
	r.awaitTable("all/more.locked", "copying")
	r.exec("UPDATE old SET n = 2; UPDATE more.locked SET n = 2")
	r.awaitRows("all/public.old", "TABLE old")
	testenv.Must(locker.Exec(t.Context(), "COMMIT"))
	r.awaitTable("all/more.locked", "following")
	r.exec("INSERT INTO more.locked VALUES (3, 3)")
	r.awaitRows("all/more.locked", "TABLE more.locked")

	r.exec("ALTER TABLE later DROP CONSTRAINT late_pkey; ALTER TABLE more.locked DROP CONSTRAINT locked_pkey")
	r.awaitTable("all/public.later", "stopped", "no primary key")
	r.exec("UPDATE later SET n = 5; UPDATE more.locked SET n = 5")
}

func TestATableThatHasLeftItsTriggerIsWithdrawnIfItHasNoKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), keyed("early", "late", "kept", "theirs"), "CREATE PUBLICATION lake FOR TABLE theirs")
	r.start(everything(""))
	r.catchUp()
	r.stop()
	r.exec("ALTER TABLE early DROP CONSTRAINT early_pkey; ALTER TABLE theirs DROP CONSTRAINT theirs_pkey")
	fewer := everything(`, "exclude_tables": ["early", "late", "theirs"]`)
	r.start(fewer)
	r.catchUp()
	r.expect(published, "barrier1 barrier2 kept late theirs")
	r.start(fewer)
	r.catchUp()
	r.exec("ALTER TABLE late DROP CONSTRAINT late_pkey")
	testenv.Eventually(t, "late is withdrawn", func() bool { return !strings.Contains(r.value(published), "late") })
	r.exec("UPDATE early SET n = 2; UPDATE late SET n = 2")
}

func TestATableThatWasAPartitionForATimeNeedsAResync(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), partitioned, "CREATE TABLE staged (LIKE t INCLUDING ALL)")
	r.start(everything(""))
	r.catchUp()
	r.exec("ALTER TABLE t ATTACH PARTITION staged" + later)
	r.awaitTable("all/public.staged", "stopped")
	r.exec("INSERT INTO t VALUES (31, 31)")
	r.awaitRows("all/public.t", "TABLE t")
	r.exec("ALTER TABLE t DETACH PARTITION staged")
	r.awaitTable("all/public.staged", "stopped", "has been a partition")
	r.resync("all", "public.staged")
	r.start(everything(""))
	r.awaitRows("all/public.staged", "TABLE staged")
	r.catchUp()
	r.awaitTable("all/public.staged", "following")
}

func TestAnExcludedColumnStaysOutThroughMigrationsAndTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	const columns = " (id int PRIMARY KEY, ssn text, name text)"
	r := newRig(t, testenv.OwnPostgres(t), "CREATE TABLE dropped"+columns, "CREATE TABLE slimmed"+columns, "CREATE TABLE people"+columns+" PARTITION BY RANGE (id)",
		"CREATE TABLE early (name text, ssn text, id int PRIMARY KEY); ALTER TABLE people ATTACH PARTITION early DEFAULT; INSERT INTO people VALUES (1, 'hush1', 'a')",
		"CREATE SCHEMA repack; ALTER EXTENSION plpgsql ADD SCHEMA repack; CREATE TABLE repack.table_1"+columns+"; INSERT INTO repack.table_1 TABLE people")
	const keys = `"tables": ["*.*"], "exclude_columns": ["dropped.ssn", "slimmed.ssn", "people.ssn"]`
	subscribers := []cdc.Subscriber{subscriber("all", keys, eachTable("{table}")), subscriber("log", keys, cdc.Script{EachTable: eachTable("log.{table}").EachTable})}
	r.start(subscribers...)
	r.catchUp()
	r.stop()
	r.exec("INSERT INTO dropped VALUES (1, 'hush2', 'b')", "DROP TABLE dropped", "ALTER TABLE people DETACH PARTITION early",
		"ALTER TABLE slimmed RENAME ssn TO unused", "INSERT INTO slimmed VALUES (1, 'hush3', 'c')", "ALTER TABLE slimmed DROP unused")
	r.start(subscribers...)
	for _, trigger := range []string{"all", "log"} {
		r.awaitRows(trigger+"/public.dropped", "SELECT 1 AS id, 'b' AS name")
		r.awaitRows(trigger+"/public.slimmed", "TABLE slimmed")
		r.awaitRows(trigger+"/public.early", "SELECT name, id FROM early")
	}
	r.exec("UPDATE slimmed SET name = 'd'")
	r.awaitRows("log/public.slimmed", "TABLE slimmed")
	r.stop()
	r.exec("UPDATE slimmed SET name = 'e'", "DROP TABLE slimmed")
	r.start(subscribers...)
	r.awaitRows("log/public.slimmed", "SELECT 1 AS id, 'e' AS name")
	r.stop()
	for _, stored := range slices.Concat(r.parts, r.steps) {
		if bytes.Contains(stored, []byte("hush")) {
			t.Fatalf("an excluded value is stored: %s", stored)
		}
	}
	if listed := r.progress.Tables["all"]["public.early"].Excluded; !slices.Equal(listed, []string{"ssn"}) {
		t.Fatalf("the log lists %q as excluded", listed)
	}
}
