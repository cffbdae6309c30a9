package test

import (
	"os"
	"strings"
	"testing"
)

func TestMySQLReachesEveryKindOfScriptWithExactValues(t *testing.T) {
	t.Parallel()
	s, db := mysqlSource(t, "mysql")
	const row = `18446744073709551615, 999.5, 'paid', 'a,c', '{"n": [1]}', b'1', 'é€', '0000-00-00', '2026-01-01 05:30:00.5', 0.1, '-100:00:00', x'ff')`
	noError(t, db.Exec("SET sql_mode = '', time_zone = '+05:30'",
		`CREATE TABLE orders (id int PRIMARY KEY, big bigint unsigned, total decimal(65,30), status enum('new', 'paid'), tags set('a', 'b', 'c'), doc json, ok bit(1),
			name text CHARACTER SET latin1, due date, paid_at timestamp(1), share float, took time, code binary(2))`,
		"INSERT INTO orders VALUES (1, "+row, "CREATE TABLE keyless (n int)"))
	s.mirrorAll("raw", "", "*")
	s.write(files{
		"f/p/paid.sql":  "-- pipeline\n-- on mysql\n-- materialize ducklake://main/paid key=id\nSELECT id, upper(name) AS name FROM trigger_events WHERE status = 'paid'",
		"f/p/each.py":   "# pipeline\n# on mysql\nimport wmill\ndef main(transaction_type, table_name, row, old_row):\n    wmill.set_state([transaction_type, table_name, row['big'], row['doc'], row['ok'], old_row and old_row['status']])",
		"f/p/wrong.sql": "-- pipeline\n-- on mysql\n-- materialize ducklake://main/wrong key=big\nFROM trigger_events",
	})
	for _, script := range []string{"paid", "each", "wrong"} {
		s.follow(script, "orders")
	}
	s.serveDev().awaitTrigger("each", "running")
	s.awaitRows("FROM paid", "1,É€")
	noError(t, db.Exec("INSERT INTO orders VALUES (2, "+row, "INSERT INTO orders (id, total, status) VALUES (3, 1100.25, 'paid')", "UPDATE orders SET status = 'new' WHERE id = 1",
		"ALTER TABLE orders ADD region char(2) NOT NULL DEFAULT 'eu'"))
	s.awaitRows("SELECT max(total), count(*) FILTER (region = 'eu'), (SELECT list(id ORDER BY id) = [2, 3] FROM paid) FROM raw.orders", "1100.25,3,true")
	s.expectRows(`SELECT DISTINCT typeof(big), big, total, tags = 'a,c', doc->>'$.n[0]', ok, name, due::text, epoch_ms(paid_at), share = 0.1::float, took, hex(code) FROM raw.orders WHERE id < 3`,
		"UBIGINT,18446744073709551615,999.50,true,1,true,é€,-infinity,1767225600500,true,-100:00:00,FF00")
	s.until(func() string {
		state := s.start("state", "get", "f/p/each")
		state.succeeded()
		return difference("the state", strings.Join(strings.Fields(state.stdout.String()), ""), `["update","orders",18446744073709551615,{"n":[1]},true,"paid"]`)
	})
	s.expectRows("ATTACH '$res:f/p/db' AS db (TYPE mysql); SELECT count(*) FROM db.orders JOIN raw.orders USING (id, region)", "3")
	contains(t, s.ok("triggers", "list"), "the key big is not unique", "keyless has no primary key")

	// A moved trigger goes on from its position, so it does not mend a row that was changed behind the binlog.
	s.dev.kill()
	for _, name := range []string{"wrong.sql", "wrong.mysql_trigger.yaml"} {
		noError(t, os.Remove(s.path("f/p/"+name)))
	}
	noError(t, os.Rename(s.path("f/p/raw.mysql_trigger.yaml"), s.path("f/p/moved.mysql_trigger.yaml")))
	noError(t, db.Exec("DROP TABLE keyless", "SET sql_log_bin = 0", "DELETE FROM orders WHERE id = 1", "SET sql_log_bin = 1", "DELETE FROM orders WHERE id = 3"))
	s.serveDev().awaitRows("SELECT id FROM raw.orders ORDER BY id", "1 2")
	contains(t, s.exits(1, "pipeline", "verify", "p").stdout.String(), "triggers resync f/p/moved.mysql --table "+db.Database+".orders")
	s.ok("triggers", "resync", "f/p/moved", "--table", db.Database+".orders")
	s.awaitRows("SELECT id FROM raw.orders", "2")
	s.ok("pipeline", "verify", "p")
}
