package test

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestAMirrorKeepsLargeValuesThroughUpdatesKeyChangesAndTruncates(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE docs (id int PRIMARY KEY, n int, body text);
		CREATE TABLE notes (LIKE docs INCLUDING ALL); ALTER TABLE notes REPLICA IDENTITY FULL;
		INSERT INTO docs VALUES (1, 0, `+largeText+`); INSERT INTO notes SELECT * FROM docs`,
		mirrorOf("docs"),
		captured("sizes", "notes", "key=note", "SELECT id AS note, length(body) AS size FROM trigger_events WHERE n % 2 = 0")).serveDev()
	const all = "SELECT id, n, coalesce(md5(body), 'none') FROM docs ORDER BY id"
	c.awaitSame(all)

	for _, transaction := range []string{
		// The value is in the table, and then in the same batch.
		"UPDATE docs SET n = 1; INSERT INTO docs VALUES (5, 0, " + largeText + "); UPDATE docs SET n = 2 WHERE id = 5",
		"UPDATE docs SET id = 2 WHERE id = 1",
		"UPDATE docs SET id = 9 WHERE id = 2; UPDATE docs SET id = 2 WHERE id = 5; UPDATE docs SET id = 5, n = 3 WHERE id = 9",
		"UPDATE docs SET body = NULL WHERE id = 2; UPDATE docs SET n = 4",
		"DELETE FROM docs WHERE id = 5",
		"INSERT INTO docs VALUES (1, 0, 'a'); TRUNCATE docs; INSERT INTO docs VALUES (2, 0, 'b')",
		"TRUNCATE docs",
	} {
		c.exec(transaction)
		c.awaitSame(all)
	}

	c.expectRows("FROM sizes", "1,102400")
	c.exec("UPDATE notes SET n = 1")
	c.awaitRows("SELECT count(*) FROM sizes", "0")
	c.exec("UPDATE notes SET n = 2, id = 7")
	c.awaitRows("FROM sizes", "7,102400")
	c.db.expect(slotNames, "lake")
}

func TestChangesAreKeptAsAHistoryALogOrAnArchive(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE plans (id int PRIMARY KEY, plan text); INSERT INTO plans VALUES (1, 'a'), (2, 'a');
		CREATE PUBLICATION archive FOR TABLE plans WITH (publish = 'insert, update')`,
		captured("versions", "plans", "key=id history", "FROM trigger_events"),
		captured("log", "plans", "append", "FROM trigger_events"),
		captured("archive", "plans", "key=id", "FROM trigger_events").onOwnSlot("archive")).serveDev()
	c.awaitRows("SELECT (SELECT count(*) FROM versions), (SELECT count(*) FROM log), (SELECT count(*) FROM archive)", "2,2,2")

	// The transaction that writes first commits last.
	slow := c.connect()
	must(slow.Exec(t.Context(), "BEGIN; UPDATE plans SET plan = 'slow' WHERE id = 2"))
	began := c.sourceRows("SELECT clock_timestamp()")
	c.exec("UPDATE plans SET plan = 'b' WHERE id = 1", "BEGIN; DELETE FROM plans WHERE id = 1; ROLLBACK")
	must(slow.Exec(t.Context(), "COMMIT"))
	c.exec("UPDATE plans SET plan = 'passing' WHERE id = 1; UPDATE plans SET plan = 'c' WHERE id = 1",
		"UPDATE plans SET id = 3 WHERE id = 2", "DELETE FROM plans WHERE id = 1", "TRUNCATE plans; INSERT INTO plans VALUES (4, 'd')")

	c.awaitRows("SELECT concat_ws(':', _op, id, plan) FROM log ORDER BY _lsn, _ordinal",
		"copy:1:a copy:2:a update:1:b update:2:slow update:1:passing update:1:c delete:2 insert:3:slow delete:1 truncate insert:4:d")
	c.expectRows(fmt.Sprintf("SELECT count(DISTINCT _lsn), bool_and(_committed_at BETWEEN '%s' AND now()) FROM log WHERE _op <> 'copy'", began), "6,true")
	c.awaitRows("SELECT concat_ws(':', id, plan, is_current) FROM versions ORDER BY id, valid_from",
		"1:a:false 1:b:false 1:c:false 2:a:false 2:slow:false 3:slow:false 4:d:true")
	c.expectRows("SELECT valid_from = (SELECT _committed_at::TIMESTAMP FROM log WHERE plan = 'b'), valid_to = (SELECT _committed_at::TIMESTAMP FROM log WHERE plan = 'c') "+
		"FROM versions WHERE plan = 'b'", "true,true")
	c.awaitRows("FROM archive ORDER BY id", "1,c 3,slow 4,d")
	c.awaitTrigger("archive", "running", "leaves out deletes or truncates")
}

func TestValuesArriveExactlyByCopyAndByStream(t *testing.T) {
	t.Parallel()
	cases := []struct{ source, value, lake, want string }{
		{"numeric", "1.2345600", "DECIMAL(25,5)", "'1.23456'"},
		{"numeric[]", "'{-0.001,NULL,20}'", "DECIMAL(23,3)[]", "['-0.001', NULL, '20']"},
		{"amount", "1e-30", "DECIMAL(38,30)", "'0.' || repeat('0', 29) || '1'"},
		{"money", "'-92233720368547758.08'", "DECIMAL(19,2)", "'-92233720368547758.08'"},
		{"money[]", "'{1234.5,0.07}'", "DECIMAL(19,2)[]", "['1234.50', '0.07']"},
		{"numeric(38,10)", "1234567890123456789012345678.0123456789", "DECIMAL(38,10)", "'1234567890123456789012345678.0123456789'"},
		{"numeric(60,20)", "1e37", "DECIMAL(38,0)", "'1' || repeat('0', 37)"},
		{"price", "12.5", "DECIMAL(6,2)", "12.50"},
		{"bigint", "-9223372036854775807", "BIGINT", "-9223372036854775807"},
		{"smallint", "NULL", "SMALLINT", "NULL"},
		{"float8", "0.1::float8 + 0.2::float8", "DOUBLE", "'0.30000000000000004'"},
		{"float8", "'-Infinity'", "DOUBLE", "'-inf'"},
		{"float4", "'NaN'", "FLOAT", "'nan'"},
		{"boolean", "false", "BOOLEAN", "false"},
		{"bytea", `'\x00ff'`, "BLOB", "unhex('00ff')"},
		{"bytea", "''", "BLOB", "''"},
		{"text", "''", "VARCHAR", "''"},
		{"text", `E'Zoë ''q'' "d" \\ \n\t😀'`, "VARCHAR", `'Zoë ''q'' "d" \ ' || chr(10) || chr(9) || '😀'`},
		{"date", "'0044-03-15 BC'", "DATE", "make_date(-43, 3, 15)"},
		{"date", "'infinity'", "DATE", "'infinity'"},
		{"timestamp", "'0044-03-15 12:00:00.000001 BC'", "TIMESTAMP", "make_timestamp(-43, 3, 15, 12, 0, 0.000001)"},
		{"timestamp", "'-infinity'", "TIMESTAMP", "'-infinity'"},
		{"timestamptz", "'2026-03-29 02:30:00.123456+05:45'", "TIMESTAMP WITH TIME ZONE", "'2026-03-28 20:45:00.123456+00'"},
		{"timestamptz", "'0044-03-15 12:00:00+00 BC'", "TIMESTAMP WITH TIME ZONE", "make_timestamptz(epoch_us(make_timestamp(-43, 3, 15, 12, 0, 0)))"},
		{"timestamptz", "'infinity'", "TIMESTAMP WITH TIME ZONE", "'infinity'"},
		{"time", "'24:00:00'", "TIME", "'24:00:00'"},
		{"interval", "'1 month -3 days 0.000001 seconds'", "VARCHAR", "'1 mon -3 days +00:00:00.000001'"},
		{"uuid", "'f0000000-0000-4000-8000-000000000001'", "UUID", "'f0000000-0000-4000-8000-000000000001'"},
		{"jsonb", `'{"a": [1.10, null]}'`, "JSON", `'{"a": [1.10, null]}'`},
		{"mood", "'so, so'", "VARCHAR", "'so, so'"},
		{"int[]", "'{1,NULL}'", "INTEGER[]", "[1, NULL]"},
		{"int[]", "'{}'", "INTEGER[]", "[]"},
		{"text[]", `ARRAY['NULL', NULL, '', 'a,"b}\']`, "VARCHAR[]", `['NULL', NULL, '', 'a,"b}\']`},
		{"bytea[]", `ARRAY['\x00ff'::bytea]`, "BLOB[]", "[unhex('00ff')]"},
		{"int[][]", "'{{1,2},{3,4}}'", "VARCHAR", "'{{1,2},{3,4}}'"},
	}
	var columns, values, checks []string
	for i, one := range cases {
		name := fmt.Sprintf(`"it's ""%d"""`, i)
		columns, values = append(columns, name+" "+one.source), append(values, one.value)
		checks = append(checks, fmt.Sprintf("CASE WHEN typeof(%[1]s) <> '%[2]s' OR %[1]s IS DISTINCT FROM CAST(%[3]s AS %[2]s) THEN concat(' %[4]s is ', typeof(%[1]s), ' ', %[1]s::VARCHAR) END",
			name, one.lake, one.want, one.source))
	}
	insert := func(id int) string {
		return fmt.Sprintf(`INSERT INTO "Odd ""Schema"""."all.kinds" VALUES (%d, %s)`, id, strings.Join(values, ", "))
	}
	c := newCapture(t, fmt.Sprintf(`
		CREATE DOMAIN price AS numeric(6,2); CREATE DOMAIN amount AS numeric; CREATE TYPE mood AS ENUM ('so, so'); CREATE SCHEMA "Odd ""Schema""";
		CREATE TABLE "Odd ""Schema"""."all.kinds" (id int PRIMARY KEY, %s); %s;
		CREATE TABLE unfit (id int PRIMARY KEY, amount numeric(6,2));
		ALTER DATABASE postgres SET datestyle = 'SQL, DMY'; ALTER DATABASE postgres SET timezone = 'Asia/Kathmandu';
		ALTER DATABASE postgres SET extra_float_digits = -5; ALTER DATABASE postgres SET bytea_output = 'escape';
		ALTER DATABASE postgres SET intervalstyle = 'iso_8601'`, strings.Join(columns, ", "), insert(1)),
		captured("kinds", `'Odd "Schema".all.kinds'`, "key=id", "FROM trigger_events"), mirrorOf("unfit")).serveDev()
	c.awaitRows("SELECT id FROM kinds", "1")
	c.exec(insert(2))
	c.awaitRows("SELECT count(*) FROM kinds", "2")
	c.exec(insert(3) + `; UPDATE "Odd ""Schema"""."all.kinds" SET id = 4 WHERE id = 3`)
	c.awaitRows("SELECT count(*) FROM kinds", "3")
	c.expectRows("SELECT concat(id, "+strings.Join(checks, ", ")+") FROM kinds ORDER BY id", "1 2 4")

	// A value that its type cannot hold never turns into NULL.
	c.mayFail = true
	c.exec("INSERT INTO unfit VALUES (1, 'NaN')")
	c.awaitTrigger("unfit", "held", `"amount" holds NaN`, "triggers resync")
	c.expectRows("SELECT count(*) FROM unfit", "0")
	c.exec("UPDATE unfit SET amount = 1.5")
	c.awaitRows("FROM unfit", "1,1.50")
}

func TestAMirrorFollowsAddedColumnsAndStopsAtWhatNoChangeTells(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE items (id int PRIMARY KEY, a int, twice int GENERATED ALWAYS AS (a * 2) STORED);
		INSERT INTO items SELECT n, n FROM generate_series(1, 3) n`, mirrorOf("items")).serveDev()
	c.awaitRows("FROM items ORDER BY id", "1,1 2,2 3,3")
	c.awaitTrigger("items", "running", "items.twice is left out")

	c.exec("ALTER TABLE items ADD c int DEFAULT 7", "INSERT INTO items VALUES (4, 4)")
	c.awaitRows("FROM items ORDER BY id", "1,1,7 2,2,7 3,3,7 4,4,7")
	c.exec("DELETE FROM items WHERE id > 1; INSERT INTO items VALUES (5, 5); ALTER TABLE items ADD d text DEFAULT 'it''s', DROP c; INSERT INTO items (id, a, d) VALUES (6, 6, 'new')")
	c.awaitRows("FROM items ORDER BY id", "1,1,it's 5,5,it's 6,6,new")

	for _, change := range []struct{ sql, cause, columns string }{
		{"ALTER TABLE items RENAME d TO e", "renamed", "id, a, e"},
		{"ALTER TABLE items ADD f serial", "rewritten", "id, a, e, f"},
		{"ALTER TABLE items ALTER f TYPE bigint USING f * 10000000000", "from INTEGER to BIGINT", "id, a, e, f"},
		{"ALTER TABLE items ALTER f TYPE bigint USING f + 1", "rewritten", "id, a, e, f"},
	} {
		c.exec(change.sql, "UPDATE items SET a = a + 1 WHERE id = 1")
		c.awaitTrigger("items", "needs_resync", change.cause)
		c.ok("triggers", "resync", "items")
		c.awaitRows("FROM items ORDER BY id", c.sourceRows("SELECT "+change.columns+" FROM items ORDER BY id"))
	}
	for _, harmless := range []string{"ALTER TABLE items ADD g int DEFAULT 1", "VACUUM FULL items", "ALTER TABLE items ALTER a SET NOT NULL"} {
		c.exec(harmless, "UPDATE items SET a = a + 1 WHERE id = 5")
		c.awaitSame("SELECT id, a, g FROM items ORDER BY id")
	}
}

func TestAPartitionedTableIsMirroredThroughItsRoot(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE rides (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF rides FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF rides FOR VALUES FROM (10) TO (20);
		INSERT INTO rides VALUES (1, `+largeText+`)`, mirrorOf("rides")).serveDev()
	const all = "SELECT id, md5(note) FROM rides ORDER BY id"
	c.awaitSame(all)
	c.exec("UPDATE rides SET id = 11", "CREATE TABLE later PARTITION OF rides FOR VALUES FROM (20) TO (30)", "INSERT INTO rides VALUES (21, 'later')")
	c.awaitSame(all)

	c.exec("CREATE TABLE filled (LIKE rides INCLUDING ALL); INSERT INTO filled VALUES (31, 'old')", "ALTER TABLE rides ATTACH PARTITION filled FOR VALUES FROM (30) TO (40)")
	c.awaitTrigger("rides", "needs_resync", "the partition filled may have had rows", "triggers resync")
	c.exits(1, "pipeline", "status", "p").says("may have had rows", "millrace triggers resync f/p/rides")
	c.ok("triggers", "resync", "rides")
	c.awaitSame(all)
	c.awaitFresh()
	if warnings := c.trigger("rides").Warnings; len(warnings) > 0 || strings.Contains(c.dev.stderr.String(), "partition later") {
		t.Fatalf("needless warnings: %q", warnings)
	}
}

func TestAnEditedMirrorIsCopiedAfreshAndABrokenScriptMissesNothing(t *testing.T) {
	t.Parallel()
	log := captured("log", "items", "append", "SELECT _op, id FROM trigger_events")
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY, a int); INSERT INTO items VALUES (1, 10), (2, 20)", mirrorOf("items"), log).serveDev()
	c.awaitRows("SELECT count(*) FROM items, log", "4")

	c.write(captured("items", "items", "key=id", "SELECT id, a + 1 AS b FROM trigger_events WHERE a > 10"))
	c.awaitRows("FROM items", "2,21")

	c.mayFail = true
	c.write(log.with("-- on postgres", "-- on postgres\n-- retry soon"))
	c.dev.awaitOutput("f/p/log.sql:3: ")
	c.exec("INSERT INTO items VALUES (3, 30)")
	c.awaitRows("FROM items ORDER BY id", "2,21 3,31")
	c.write(log)
	c.awaitRows("FROM log ORDER BY id", "copy,1 copy,2 insert,3")

	c.ok("query", "--write", "DELETE FROM items")
	c.ok("triggers", "resync", "items")
	c.awaitRows("FROM items ORDER BY id", "2,21 3,31")
	c.expectRows("SELECT count(*) FROM log", "3")
	c.db.expect(slotNames, "lake")
}

func TestAMirrorsQueryMayOnlyProjectAndFilter(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/db.resource.yaml": "resource_type: postgresql\nvalue: {host: 127.0.0.1, dbname: unused}"})
	cases := [][2]string{
		{"SELECT id, sum(a) AS a FROM trigger_events GROUP BY id", "groups rows"},
		{"SELECT id, max(a) AS a FROM trigger_events", "aggregates rows with max"},
		{"SELECT DISTINCT id FROM trigger_events", "has DISTINCT"},
		{"SELECT * FROM trigger_events LIMIT 5", "has a LIMIT"},
		{"SELECT id, row_number() OVER () AS n FROM trigger_events", "has a window"},
		{"SELECT e.* FROM trigger_events e JOIN range(3) r ON r.range = e.id", "joins it"},
		{"SELECT * FROM trigger_events WHERE a IN (SELECT 1)", "has a subquery"},
		{"SELECT id, unnest(tags) AS tag FROM trigger_events", "makes several rows of one"},
		{"FROM trigger_events UNION ALL FROM trigger_events", "combines queries"},
		{"WITH e AS (FROM trigger_events) FROM e", "is not one plain SELECT"},
		{"SELECT id + 1 AS id FROM trigger_events", "must pass its key through"},
		{"SELECT * REPLACE (-id AS id) FROM trigger_events", "must pass its key through"},
		{"SELECT * EXCLUDE (id) FROM trigger_events", "must pass its key through"},
		{"SELECT * EXCLUDE (b) RENAME (a AS c) FROM trigger_events e WHERE e.a IS DISTINCT FROM 1", ""},
		{"FROM trigger_events SELECT order_id AS id, extract(year FROM placed) AS placed_in, upper(name) loud ORDER BY 1", ""},
	}
	for i, one := range cases {
		w.write(captured(fmt.Sprint("q", i), "items", "key=id", one[0]))
	}
	w.write(captured("ordered", "items", "key=id order_by=a", "FROM trigger_events"))
	w.write(captured("slot", "items", "append", "SELECT count(*) AS n FROM trigger_events").with("slot_name: lake", "slot_name: Not-A-Slot"))
	check := w.exits(1, "pipeline", "check").says("order_by= has no meaning", "slot.postgres_trigger.yaml:4: ", "a second node")
	for i, one := range cases {
		_, said, found := strings.Cut(check.stdout.String()+check.stderr.String(), fmt.Sprintf("f/p/q%d.sql:4: ", i))
		if said, _, _ = strings.Cut(said, "\n"); found != (one[1] != "") || !strings.Contains(said, one[1]) {
			t.Errorf("%s\n got %q\nwant %q", one[0], said, one[1])
		}
	}
}

func TestScriptsGetEachChangeOrAWholeBatch(t *testing.T) {
	t.Parallel()
	scripts := files{
		"each.py": `
import wmill

def main(transaction_type: str, schema_name: str, table_name: str, row: dict, old_row: dict | None = None) -> None:
    wmill.set_state((wmill.get_state() or []) + [[transaction_type, schema_name, table_name, row, old_row]])`,
		"early.ts": `
import * as wmill from 'windmill-client'
type Change = { kind: string; transaction_type: string; table_name: string; row: { id: number } }
export function preprocessor(event: Change) { return { line: [event.kind, event.transaction_type, event.table_name, event.row.id].join(' ') } }
export async function main(line: string) { await wmill.setState([...((await wmill.getState()) ?? []), line]) }`,
		"batch.py": `
import wmill

def main(trigger_events: list[dict]) -> None:
    wmill.set_state((wmill.get_state() or []) + [f"{e['_op']} {e['_table']} {e['id']}" for e in trigger_events])`,
		"rows.ts": `
import * as wmill from 'windmill-client'
export async function main(trigger_events: { _op: string; id: number }[]) {
  await wmill.setState([...((await wmill.getState()) ?? []), ...trigger_events.map((e) => e._op + ' ' + e.id)])
}`,
	}
	c := newCapture(t, `
		CREATE TABLE items (id int PRIMARY KEY, price numeric(6,2), tags text[]); ALTER TABLE items REPLICA IDENTITY FULL;
		CREATE TABLE other (id bigint PRIMARY KEY); INSERT INTO items VALUES (0)`)
	for file, text := range scripts {
		name, _, _ := strings.Cut(file, ".")
		c.write(files{"f/p/" + file: text, "f/p/" + name + ".postgres_trigger.yaml": captureTrigger(name, map[bool]string{true: "items", false: "items, other"}[name == "each"])})
	}
	c.serveDev().awaitTrigger("each", "running")
	c.exec("INSERT INTO items VALUES (1, 2.5, '{a}'); INSERT INTO other VALUES (9007199254740993)", "UPDATE items SET price = NULL WHERE id = 1; DELETE FROM items WHERE id = 1")

	const first, second = `{"id":1,"price":"2.50","tags":["a"]}`, `{"id":1,"price":null,"tags":["a"]}`
	for script, want := range map[string]string{
		"each":  `[["insert","public","items",` + first + `,null],["update","public","items",` + second + `,` + first + `],["delete","public","items",` + second + `,null]]`,
		"early": `["postgresinsertitems1","postgresinsertother9007199254740993","postgresupdateitems1","postgresdeleteitems1"]`,
		"batch": `["copypublic.items0","insertpublic.items1","insertpublic.other9007199254740993","updatepublic.items1","deletepublic.items1"]`,
		"rows":  `["copy0","insert1","insert9007199254740993","update1","delete1"]`,
	} {
		c.until(func() string {
			return difference(script, strings.Join(strings.Fields(c.ok("state", "get", script)), ""), want)
		})
	}
}

func TestASlotAndAPublicationMadeElsewhereAreTakenOverAndShared(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE items (id int PRIMARY KEY, a int, secret text); INSERT INTO items VALUES (1, 1, 's'), (100, 1, 's');
		CREATE TABLE others (id int PRIMARY KEY); CREATE PUBLICATION lake FOR TABLE items (id, a) WHERE (id < 100)`,
		captured("log", "", "append", "FROM trigger_events"), captured("items", "", "key=id", "FROM trigger_events"))
	c.exec("SELECT pg_create_logical_replication_slot('lake', 'pgoutput')", "INSERT INTO items VALUES (2, 2, 's'), (101, 2, 's')")
	c.serveDev().awaitRows("FROM items ORDER BY id", "1,1 2,2")
	c.awaitRows("SELECT _op, id FROM log", "insert,2")

	// The backlog is older than the second publication.
	c.stop()
	c.exec("UPDATE items SET id = 3 WHERE id = 100; UPDATE items SET id = 102 WHERE id = 1; INSERT INTO others VALUES (1)")
	c.write(mirrorOf("others").with("publication_name: lake", "publication_name: second"))
	c.serveDev().awaitRows("FROM others", "1")
	c.exec("INSERT INTO others VALUES (2); DELETE FROM items WHERE id = 2")
	c.awaitRows("SELECT others.id, items.* FROM others, items ORDER BY 1", "1,3,1 2,3,1")
	c.awaitRows("SELECT _op, id FROM log ORDER BY _lsn, _ordinal", "insert,2 insert,3 delete,1 delete,2")
}

func TestTheChangeCaptureExample(t *testing.T) {
	t.Parallel()
	read := func(name string) string { return readFile("../examples/orders/" + name) }
	c := newCapture(t, read("schema.sql"))
	noError(t, os.CopyFS(c.dir, os.DirFS("../examples/orders")))
	const resource = "f/orders/db.resource.yaml"
	c.write(files{resource: read(resource)}.with("5432", must(url.Parse(c.cluster.URL)).Port(), "dbname: shop", "dbname: postgres"))
	c.env = []string{"SHOP_PASSWORD=unchecked"}
	contains(t, c.ok("pipeline", "check"), "0 errors, 0 warnings")

	c.serveDev().awaitRows("FROM revenue ORDER BY plan", "basic,1,20.00 plus,1,35.50")
	const sales = "SELECT sum(orders), sum(amount) FROM daily_sales"
	c.awaitRows(sales, "2,55.50")
	c.exec(strings.Split(strings.TrimSpace(read("changes.sql")), "\n")...)
	c.awaitRows("FROM revenue ORDER BY plan", "basic,2,32.25 plus,1,50.00")
	c.awaitRows("SELECT _op, id FROM order_changes ORDER BY _lsn, _ordinal", "copy,1 copy,2 copy,3 update,3 delete,2 insert,4")
	c.awaitRows(sales, "3,82.25")
	c.awaitRows("SELECT (SELECT string_agg(product || sold, '' ORDER BY product) FROM best_sellers), (SELECT amount FROM raw.refunds), count(*) FROM (DESCRIBE raw.orders)", "flour7yeast5,5.00,5")
	testenv.Eventually(t, "daily_sales is refreshed incrementally", func() bool {
		return slices.ContainsFunc(c.history().all("daily_sales"), func(r run) bool { return r.refresh().Mode == "incremental" })
	})
}
