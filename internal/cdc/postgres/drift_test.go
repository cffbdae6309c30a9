package postgres_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	plain = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)"
	mood  = "CREATE TYPE mood AS ENUM ('sad', 'ok'); "
	// The column d has its default in the catalog, which any rewrite removes.
	defaulted   = plain + "; ALTER TABLE t ADD d int DEFAULT 7"
	partitioned = `CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20); CREATE TABLE empty PARTITION OF t FOR VALUES FROM (20) TO (30);
		INSERT INTO t VALUES (1, 1), (2, 2), (11, 11)`
	texts = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
	later = " FOR VALUES FROM (30) TO (40)"
)

func withValue(types, column, value string) string {
	return fmt.Sprintf("%s CREATE TABLE t (id int PRIMARY KEY, v %s); INSERT INTO t VALUES (1, %s)", types, column, value)
}

// drifts each have a schema with a table t. Each line of change is a transaction. With no cause, the mirror must go on and be right.
var drifts = []struct{ setup, change, cause string }{
	{withValue(mood, "mood", "'sad'"), "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", `"sad" of the enum mood has been renamed`},
	{withValue(mood, "mood[]", "'{sad}'"), "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "has been renamed"},
	{withValue(mood+"CREATE DOMAIN moods AS mood[]; CREATE TYPE pair AS (a int, b moods);", "pair[]", `'{"(1,{sad})"}'`), "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "has been renamed"},
	{withValue(mood+"CREATE TYPE span AS RANGE (subtype = mood);", "span_multirange", "'{[sad,ok]}'"), "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "has been renamed"},
	{withValue(mood, "mood", "'sad'"), "ALTER TYPE mood ADD VALUE 'new'\nINSERT INTO t VALUES (2, 'new')\nALTER TYPE mood RENAME VALUE 'new' TO 'newer'", "has been renamed"},
	{withValue("CREATE TYPE pair AS (a int, b int);", "pair", "(1, 2)"), "ALTER TYPE pair ADD ATTRIBUTE c int", "an attribute of the type pair"},
	{withValue(mood, "mood", "'sad'"), "ALTER TYPE mood ADD VALUE 'new'\nINSERT INTO t VALUES (2, 'new')\nALTER TYPE mood RENAME TO feeling", ""},
	{withValue("CREATE TYPE pair AS (a int, b int); CREATE DOMAIN two AS pair;", "two", "(1, 2)"), "ALTER TYPE pair RENAME ATTRIBUTE a TO z\nALTER DOMAIN two RENAME TO couple", ""},

	{plain, "ALTER TABLE t ALTER n TYPE int USING n + 1", "its column n was altered"},
	{plain, "ALTER TABLE t ALTER n TYPE int USING n + 1\nVACUUM FULL t\nALTER TABLE t ALTER n SET DEFAULT 0", "its column n was altered"},
	{defaulted, "ALTER TABLE t ALTER d TYPE int USING d + 1", "its column d was altered"},
	{partitioned, "ALTER TABLE t ALTER n TYPE int USING n + 1", "its column n was altered"},
	{plain, "ALTER TABLE t ALTER n TYPE bigint", "from INTEGER to BIGINT"},
	{plain, "ALTER TABLE t RENAME n TO m", "has been renamed"},
	{plain, "ALTER TABLE t RENAME n TO m; UPDATE t SET m = 5; ALTER TABLE t RENAME m TO n", "renamed for a time"},
	{plain, "ALTER TABLE t DROP n, ADD n int", "dropped and added again"},
	{plain, "ALTER TABLE t ADD c int; UPDATE t SET c = 5\nALTER TABLE t DROP c, ADD c int", "dropped and added again"},
	{plain, "ALTER TABLE t ADD s serial", "rewritten as it got the column s"},
	{plain, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)", "the key of"},
	{plain, "DROP TABLE t; " + plain, "is not the table that was copied"},
	{plain, "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (3, 3)", "child inherits from"},
	{plain, "ALTER PUBLICATION lake DROP TABLE t\nUPDATE t SET n = 9\nALTER PUBLICATION lake ADD TABLE t", "taken out of the publication"},
	{plain, "ALTER PUBLICATION lake DROP TABLE t; ALTER PUBLICATION lake ADD TABLE t WHERE (id > 1)", "published in another way"},
	{plain, "VACUUM FULL t\nCLUSTER t USING t_pkey\nREINDEX TABLE t\nVACUUM (FREEZE, ANALYZE) t", ""},
	{plain, "ALTER TABLE t ALTER n SET NOT NULL, ALTER n SET DEFAULT 3\nVACUUM FULL t", ""},
	{defaulted, "UPDATE t SET n = n + 1\nVACUUM FULL t", ""},
	{plain, "ALTER TABLE t ADD d text DEFAULT 'x', ADD e int\nVACUUM FULL t\nALTER TABLE t ALTER d SET DEFAULT 'y'", ""},
	{plain, "ALTER TABLE t ADD d int DEFAULT 7, DROP n", ""},
	{plain, "ALTER TABLE t ADD c int; UPDATE t SET c = 5, n = 6; ALTER TABLE t DROP c", ""},
	{plain, "ALTER TABLE t ADD c int\nTRUNCATE t\nINSERT INTO t VALUES (5, 5, 5), (6, 6, 6)", ""},
	{plain, "ALTER TABLE t RENAME TO u; UPDATE u SET n = 8; ALTER TABLE u RENAME TO t", ""},
	{withValue("", "varchar(5)", "'a'"), "UPDATE t SET v = 'b'\nALTER TABLE t ALTER v TYPE varchar(9)", ""},

	{texts, "ALTER TABLE t ADD x int; UPDATE t SET x = id * 10; ALTER TABLE t RENAME x TO y", "renamed"},
	{texts, "ALTER TABLE t ADD x int\nUPDATE t SET x = id * 10\nALTER TABLE t RENAME x TO y", "renamed"},
	{texts, "ALTER TABLE t ADD v_new text; UPDATE t SET v_new = upper(v); ALTER TABLE t DROP v; ALTER TABLE t RENAME v_new TO title", "renamed"},
	{texts, "ALTER TABLE t DROP v, ADD x int; UPDATE t SET x = id; ALTER TABLE t RENAME x TO y", "renamed"},
	{texts, "ALTER TABLE t ADD x text DEFAULT 'q'; UPDATE t SET x = '3' WHERE id = 1; ALTER TABLE t RENAME x TO y", "renamed"},
	{texts, "ALTER TABLE t ADD x text; UPDATE t SET x = 'A'; ALTER TABLE t ALTER x TYPE text USING lower(x)", "its column x was altered"},
	{texts, "ALTER TABLE t ADD x text\nUPDATE t SET x = 'A'\nALTER TABLE t ALTER x TYPE text USING lower(x)", "its column x was altered"},
	{texts, "ALTER TABLE t ADD x text; UPDATE t SET x = '5'; ALTER TABLE t DROP x; ALTER TABLE t ADD x text", "dropped and added again"},
	{texts, "ALTER TABLE t ADD x text, ADD y text; UPDATE t SET x = 'X', y = 'Y'; ALTER TABLE t RENAME x TO z; ALTER TABLE t RENAME y TO x; ALTER TABLE t RENAME z TO y", "renamed"},
	{texts, "ALTER TABLE t ADD x text, ADD y text; UPDATE t SET x = 'X', y = 'Y'; ALTER TABLE t RENAME y TO z; ALTER TABLE t RENAME x TO y", "renamed"},
	{texts, "ALTER TABLE t ADD x int; UPDATE t SET x = id; ALTER TABLE t ALTER x SET NOT NULL, ALTER x SET DEFAULT 0", ""},
	{texts + "; ALTER TABLE t ADD old int; ALTER TABLE t DROP old", "ALTER TABLE t ADD x int\nUPDATE t SET x = id\nALTER TABLE t ALTER x SET NOT NULL", ""},
	{texts, "UPDATE t SET v = 'c'; ALTER TABLE t ADD x int DEFAULT 7, DROP v; INSERT INTO t VALUES (3, 3)", ""},
	{texts + "; CREATE DOMAIN positive AS int CHECK (VALUE > 0)", "ALTER TABLE t ADD x positive\nUPDATE t SET x = 1 WHERE id = 1", ""},
	{texts, "ALTER TABLE t ADD x text; UPDATE t SET x = upper(v); ALTER TABLE t DROP v", ""},
	{texts, "ALTER TABLE t ADD x int\nUPDATE t SET x = id\nALTER TABLE t DROP x\nALTER TABLE t ADD y int; UPDATE t SET y = 5", ""},

	{partitioned, "TRUNCATE low", "low has been truncated"},
	{partitioned, "TRUNCATE low; INSERT INTO t VALUES (3, 3), (4, 4)\nVACUUM FULL t", "has been truncated"},
	{partitioned, "INSERT INTO t VALUES (21, 21); TRUNCATE empty", "empty has been truncated"},
	{partitioned, "ALTER TABLE t DETACH PARTITION low", "detached or dropped"},
	{partitioned, "DROP TABLE high", "detached or dropped"},
	{partitioned, "ALTER TABLE t DETACH PARTITION low; UPDATE low SET n = 0; ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)", "detached or dropped"},
	{partitioned, "CREATE TABLE p (LIKE t INCLUDING ALL); INSERT INTO p VALUES (31, 31); ALTER TABLE t ATTACH PARTITION p" + later, "may have had rows"},
	{partitioned, "CREATE TABLE p PARTITION OF t" + later + "; INSERT INTO t VALUES (31, 31); DROP TABLE p", "detached or dropped"},
	{partitioned, "CREATE UNLOGGED TABLE p PARTITION OF t" + later, "is unlogged"},
	{partitioned, "VACUUM FULL t", ""},
	{partitioned, "ANALYZE t\nCREATE INDEX ON t (n)\nGRANT SELECT, UPDATE (n) ON t TO PUBLIC\nALTER TABLE t ALTER n SET STATISTICS 9\nUPDATE t SET n = 4", ""},
	{partitioned, "DELETE FROM low\nUPDATE high SET n = 0\nVACUUM FULL t", ""},
	{partitioned, "TRUNCATE t\nINSERT INTO t VALUES (3, 3)", ""},
	{partitioned, "DROP TABLE empty", ""},
	{partitioned, "CREATE TABLE p PARTITION OF t" + later + "; INSERT INTO t VALUES (31, 31); UPDATE t SET id = 32 WHERE id = 1", ""},
}

func TestEachDriftIsAppliedOrStopsItsTableAlone(t *testing.T) {
	t.Parallel()
	onEachVersion(t, func(t *testing.T, server *testenv.Server) {
		r := newRig(t, server)
		inEach := func(when string, sql func(setup, change string) []string) {
			for i, d := range drifts {
				r.exec(fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %s%d; SET search_path = %[1]s%[2]d", when, i))
				r.exec(sql(d.setup, d.change)...)
			}
		}
		setup, change := func(setup, _ string) []string { return []string{setup} }, func(_, change string) []string { return strings.Split(change, "\n") }
		inEach("running", setup)
		inEach("stopped", setup)
		r.start(everything(""))
		r.catchUp()
		inEach("running", change)
		r.catchUp()
		r.stop()
		inEach("stopped", change)
		r.start(everything(""))
		r.catchUp()
		r.stop()

		for _, when := range []string{"running", "stopped"} {
			for i, d := range drifts {
				table := fmt.Sprintf("%s%d.t", when, i)
				state, got, want := r.describe("all/"+table), r.lakeRows("all/"+table), r.sourceRows("TABLE "+table)
				if d.cause == "" && (state != "following" || got != want) || d.cause != "" && lacks(state, []string{"stopped", d.cause}) != "" || r.copies(table) != 1 {
					t.Errorf("after %s, %s is %s, with %d copies\nwant %q\n lake %s\nsource %s", d.change, table, state, r.copies(table), d.cause, got, want)
				}
			}
		}

		r.progress = r.progress.Resynced("all", false)
		r.start(everything(""))
		for i, d := range drifts {
			if table := fmt.Sprintf("stopped%d.t", i); !strings.Contains(d.setup, "pair[]") && !strings.Contains(d.change, "INHERITS") && !strings.Contains(d.change, "UNLOGGED") && !strings.Contains(d.change, "WHERE (") {
				r.awaitTable("all/"+table, "following")
				r.awaitRows("all/"+table, "TABLE "+table)
			}
		}
	})
}

func TestAPublicationThatWasNarrowedForAMomentStopsItsMirrors(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), plain, "CREATE ROLE other SUPERUSER")
	r.start(everything(""))
	r.catchUp()
	r.exec("ALTER PUBLICATION lake OWNER TO other")
	r.catchUp()
	r.awaitTable("all/public.t", "following")
	r.stop()
	r.exec("ALTER PUBLICATION lake SET (publish = 'insert')", "UPDATE t SET n = 9", "ALTER PUBLICATION lake SET (publish = 'insert, update, delete, truncate')")
	r.start(everything(""))
	r.awaitTable("all/public.t", "stopped", "narrowed for a moment", "millrace triggers resync all --table public.t")

	r.resync("all", "public.t")
	r.start(everything(""))
	r.awaitRows("all/public.t", "TABLE t")
	r.awaitTable("all/public.barrier1", "stopped")
	r.exec("ALTER PUBLICATION lake SET (publish = 'insert, update')")
	r.awaitTable("all/public.t", "stopped", "the option publish")
}

func TestAParentIsMirroredOnlyIfItsOwnRowsAreAskedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), plain)
	r.start(subscriber("one", `"tables": ["t"]`, oneMirror()))
	r.awaitRows("one/public.t", "TABLE t")
	r.exec("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (3, 3); UPDATE t SET n = 5")
	r.awaitFault("one", "child inherits from public.t", "ONLY public.t")
	r.awaitTable("one/public.t", "stopped", "child inherits")
	r.start(subscriber("one", `"tables": ["ONLY t"]`, oneMirror()))
	r.awaitTable("one/public.t", "following")
	r.awaitRows("one/public.t", "TABLE ONLY t")
}

func TestALockedTableDelaysNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), partitioned, "CREATE TABLE other (id int PRIMARY KEY)")
	r.start(everything(""))
	r.catchUp()
	r.stop()
	r.exec("TRUNCATE low", "INSERT INTO other VALUES (1)")
	locker := r.connect()
	testenv.Must(locker.Exec(t.Context(), "BEGIN; LOCK t"))
	r.start(everything(""))
	r.awaitRows("all/public.other", "TABLE other")
	testenv.Must(locker.Exec(t.Context(), "COMMIT"))
	r.awaitTable("all/public.t", "stopped", "low has been truncated")
}

func TestAResyncStartsByItselfOnlyIfAskedToAndOnceAnHour(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), plain)
	auto := everything(`, "resync": "auto"`)
	const drift = "ALTER TABLE t ALTER n TYPE int USING n + 1"
	r.start(auto)
	r.catchUp()
	r.exec(drift)
	r.awaitRows("all/public.t", "TABLE t")

	r.exec(drift)
	r.awaitTable("all/public.t", "stopped", "resync: auto does so at")
	r.start(auto)
	r.catchUp()
	r.stop()
	if r.copies("public.t") != 2 || r.copies("public.barrier1") != 1 || !strings.Contains(r.progress.Notices[0].Text, "public.t is resynced, because") {
		t.Fatalf("%d copies, and the notices %v", r.copies("public.t"), r.progress.Notices)
	}

	table := r.progress.Tables["all"]["public.t"]
	var detail cdc.TableState[json.RawMessage]
	testenv.Check(t, json.Unmarshal(table.Detail, &detail))
	detail.ResyncedAt = detail.ResyncedAt.Add(-time.Hour)
	table.Detail = testenv.Must(json.Marshal(detail))
	r.progress = r.progress.After(triggers.Step{Tables: map[string]map[string]*triggers.Table{"all": {"public.t": &table}}}, time.Now())
	r.start(auto)
	r.awaitRows("all/public.t", "TABLE t")

	// The same goes for a gap in the slot.
	for _, heals := range []bool{true, false} {
		r.stop()
		testenv.Eventually(t, "the slot is free", func() bool { return r.value("SELECT bool_or(active) FROM pg_replication_slots") == "false" })
		r.exec("SELECT pg_drop_replication_slot('lake')", "UPDATE t SET n = n + 1")
		if r.start(auto); heals {
			r.awaitRows("all/public.t", "TABLE t")
		} else {
			r.awaitFault("all", "the slot lake is gone", "resync: auto does so at")
		}
	}
}

// TestAStateOfTheFirstReleaseCarriesOnWithNoCopy writes that state by hand, with the values that the release took from the catalog.
func TestAStateOfTheFirstReleaseCarriesOnWithNoCopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.OwnPostgres(t), partitioned, "CREATE TABLE items (id int PRIMARY KEY, n numeric)",
		"CREATE PUBLICATION lake FOR TABLE t, items WITH (publish_via_partition_root = true)", "SELECT pg_create_logical_replication_slot('lake', 'pgoutput')")
	position := r.value("SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots")
	mirror := func(table, kind, leaves, partitions string) string {
		var files []uint32
		testenv.Check(t, json.Unmarshal([]byte(r.value("SELECT json_agg(relfilenode::bigint ORDER BY oid) FROM pg_class WHERE relname IN ("+leaves+")")), &files))
		return fmt.Sprintf(`{"from": %s, "publication": "lake", "version": %q, "wants": {"one_table": true, "mirror": {"Key": ["id"], "Version": "1"}}, "mirrored": {
			"table": {"schema": "public", "name": %q, "columns": [{"name": "id", "type": "INTEGER"}, {"name": "n", "type": %q}]},
			"oid": %s, "numbers": {"id": 1, "n": 2}, "definitions": %s, "files": %q, "entry": %q, "partitions": %s}}`,
			position, cdc.Digest([]any{"1", "lake", []string{table}}), table, kind, r.value("'"+table+"'::regclass::oid"),
			r.value("SELECT json_object_agg(attname, json_build_object('type', atttypid::bigint, 'modifier', atttypmod, 'altered', xmin::text)) FROM pg_attribute WHERE attnum > 0 AND attrelid = '"+table+"'::regclass"),
			cdc.Digest(files), r.value("SELECT oid FROM pg_publication_rel WHERE prrelid = '"+table+"'::regclass"), partitions)
	}
	r.progress.State = fmt.Appendf(nil, `{"format": 1, "system": %q, "position": %s, "made": true, "members": {"items": %s, "t": %s,
		"log": {"from": %[2]s, "publication": "lake", "wants": {"one_table": true}}}}`,
		r.value("SELECT system_identifier FROM pg_control_system()"), position, mirror("items", "VARCHAR", "'items'", "null"),
		mirror("t", "INTEGER", "'low', 'high', 'empty'", r.value("SELECT json_agg(inhrelid::bigint ORDER BY inhrelid) FROM pg_inherits WHERE inhparent = 't'::regclass")))
	r.exec("INSERT INTO items VALUES (1, 1.5); INSERT INTO t VALUES (3, 3)", "VACUUM FULL")
	r.start(subscriber("items", `"tables": ["items"]`, oneMirror()), subscriber("t", `"tables": ["t"]`, oneMirror()), subscriber("log", `"tables": ["items"]`, cdc.Script{OneTable: true}))
	r.awaitRows("items/public.items", "TABLE items")
	r.awaitRows("log/public.items", "TABLE items")
	r.awaitRows("t/public.t", "SELECT * FROM t WHERE id = 3")
	r.until(func() string {
		if rows := r.progress.Tables["t"]["public.t"].Rows; rows == nil || *rows != 4 {
			return "the rows have not been counted"
		}
		return lacks(r.columns["items/public.items"][1].Type, []string{"VARCHAR"})
	})
	r.exec("TRUNCATE high")
	r.awaitFault("t", "high has been truncated")
	if copies := r.copies("public.items") + r.copies("public.t"); copies > 0 {
		t.Fatalf("%d copies were made", copies)
	}
}
