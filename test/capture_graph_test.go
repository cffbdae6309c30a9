package test

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// wholeDatabase is the node raw, which mirrors every table of the schema public.
func wholeDatabase(options, query string) files {
	return captured("raw", "'public.*'", options, query).with("main/raw ", "main/raw.{table} ")
}

// tableStates gives each entry of `pipeline status` as its table, its state and its command.
func (c *capture) tableStates() string {
	status := c.start("pipeline", "status", "p", "--json")
	status.succeeded()
	var answer struct {
		Assets []struct{ Asset, State, Fix string }
	}
	if json.Unmarshal([]byte(status.stdout.String()), &answer) != nil {
		return status.String()
	}
	var states []string
	for _, entry := range answer.Assets {
		states = append(states, strings.TrimSpace(path.Base(entry.Asset)+" "+entry.State+" "+strings.TrimPrefix(entry.Fix, "millrace ")))
	}
	slices.Sort(states)
	return strings.Join(states, "; ")
}

func (c *capture) awaitStates(want ...string) {
	c.t.Helper()
	c.until(func() string { return difference("the status", c.tableStates(), strings.Join(want, "; ")) })
}

func TestEachTableOfAMirroredDatabaseIsAnAsset(t *testing.T) {
	t.Parallel()
	slack := newReceiver(t)
	c := newCapture(t, `
		CREATE TABLE orders (id int PRIMARY KEY, total int); CREATE TABLE lines (id int PRIMARY KEY, amount int);
		CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ann')`,
		captured("users", "users", "key=id", "FROM trigger_events").with("main/users", "main/raw.users"), files{"millrace.yaml": fmt.Sprintf("alerts: [{webhook: %q}]\nlineage: {url: %q}", slack.URL+"/all", slack.URL)})
	c.serveDev().awaitRows("FROM raw.users", "1,Ann")

	// One script takes the place of the table's own.
	c.stop()
	c.removeFiles("users.sql", "users.postgres_trigger.yaml")
	c.exec("CREATE TABLE logs (line text)")
	c.write(wholeDatabase("", "FROM trigger_events"))
	c.write(files{
		"f/p/names.sql": "-- pipeline\n-- materialize ducklake://main/names\nSELECT name FROM ducklake.main.raw.users",
		"f/p/top.sql":   "-- pipeline\n-- materialize ducklake://main/top\nSELECT max(name) AS name FROM ducklake.main.names",
		"f/p/gaps.sql": "-- pipeline\n-- materialize ducklake://main/gaps append\n" +
			"SELECT (SELECT sum(total) FROM ducklake.main.raw.orders) AS ordered, (SELECT sum(amount) FROM ducklake.main.raw.lines) AS listed",
	})
	c.serveDev()
	c.exec("UPDATE users SET name = 'Bea'")
	c.awaitRows("FROM top", "Bea")
	fresh := func(users, followers string) []string {
		return []string{"gaps fresh", "names " + followers, "raw.lines fresh", "raw.orders fresh", "raw.users " + users, "top " + followers}
	}
	c.awaitStates(slices.Insert(fresh("fresh", "fresh"), 3, "raw.logs blocked")...)
	contains(t, c.ok("triggers", "list"), "3 following, 1 stopped", "public.logs -> ducklake://main/raw.logs: stopped")
	testenv.Eventually(t, "the table's alert is sent", func() bool { return len(slack.with("ducklake://main/raw.logs is blocked")) == 1 })
	c.write(wholeDatabase("", "FROM trigger_events").with("batch:", "exclude_tables: [logs]\nbatch:"))

	before := len(c.history().all("names"))
	for i := 1; i <= 10; i++ {
		c.exec(fmt.Sprintf("INSERT INTO orders VALUES (%d, 5); INSERT INTO lines VALUES (%[1]d, 5)", i))
	}
	c.awaitRows("SELECT max(ordered), count(*) FILTER (ordered IS DISTINCT FROM listed) FROM gaps", "50,0")
	if after := len(c.history().all("names")); after != before {
		t.Errorf("a follower of another table ran %d times", after-before)
	}
	testenv.Eventually(t, "lineage names the tables of a run, and only those", func() bool {
		return slices.ContainsFunc(slack.with(`"name":"f/p/raw"`, "COMPLETE", "raw.lines"), func(event string) bool {
			return !strings.Contains(event, "raw.users") && !strings.Contains(event, "{table}")
		})
	})
	contains(t, c.ok("pipeline", "show", "p"), "writes ducklake://main/raw.lines (merge by its own key)", "f/p/gaps")
	if verified := c.ok("pipeline", "verify", "p"); len(regexp.MustCompile(`raw\.\w+ .*\bequal`).FindAllString(verified, -1)) != 3 {
		t.Errorf("not each table was compared:\n%s", verified)
	}
	c.exits(1, "pipeline", "replay", "raw", "--since", "1970-01-01").says("millrace triggers resync f/p/raw.postgres")
	c.exits(1, "ducklake", "rename", "raw.users", "raw.people").says("would find no table there")

	// A table that needs a resync, and one that has lost rows, are mended alone.
	const resync = " triggers resync f/p/raw.postgres --table public.users"
	c.exec("ALTER TABLE users RENAME id TO number", "UPDATE users SET name = 'Cy'")
	c.awaitStates(fresh("blocked"+resync, "stale"+resync)...)
	for line := range strings.Lines(c.exits(1, "pipeline", "status", "p").stdout.String()) {
		if strings.Count(line, resync) > 1 {
			t.Errorf("the command is repeated in %s", line)
		}
	}
	c.exits(1, "triggers", "resync", "raw", "--table", "public.user").says("did you mean public.users")
	c.ok("triggers", "resync", "raw", "--table", "users")
	c.awaitRows("FROM top", "Cy")
	c.ok("query", "--write", "DELETE FROM raw.users")
	c.awaitStates(fresh("blocked"+resync, "stale"+resync)...)
	c.ok(strings.Fields(resync)...)
	c.awaitRows("FROM top", "Cy")

	// A table that leaves the trigger keeps its rows.
	c.removeFiles("gaps.sql")
	c.write(wholeDatabase("", "FROM trigger_events").with("batch:", "exclude_tables: [logs, lines]\nbatch:"))
	c.awaitStates("gaps stale ducklake release ducklake://main/gaps", "names fresh", "raw.lines stale ducklake release ducklake://main/raw.lines", "raw.orders fresh", "raw.users fresh", "top fresh")
	contains(t, c.ok("ducklake", "release", "raw.*"), "1 table")

	c.stop()
	c.write(files{
		"f/p/typo.sql":   "-- pipeline\nFROM ducklake.main.raw.ordrs",
		"f/p/column.sql": "-- pipeline\nSELECT totl FROM ducklake.main.raw.orders",
	})
	c.exits(1, "pipeline", "check", "p").says("raw.ordrs is not among the tables that f/p/raw has copied", "did you mean main/raw.orders", `"totl" not found`)
}

func TestCorrectingARowReleasesABlockedMirror(t *testing.T) {
	t.Parallel()
	const tested = "-- data_test not_null amount\nFROM trigger_events"
	c := newCapture(t, `
		CREATE TABLE orders (id int PRIMARY KEY, amount numeric(6,2)); CREATE TABLE users (id int PRIMARY KEY);
		INSERT INTO orders VALUES (1, NULL), (2, 2)`,
		wholeDatabase("", tested), captured("one", "orders", "key=id", tested).with("10ms}", "10ms, inbox_bytes: 1KB}"), captured("versions", "orders", "key=id history", tested))
	c.mayFail = true
	const all = `SELECT (SELECT sum(amount) FROM one), (SELECT sum(amount) FROM versions_current), (SELECT sum(amount) FROM raw.orders), (SELECT count(*) FROM raw.users)`

	// The bad row is in the first copy, and its correction is behind more changes than the inbox takes.
	c.serveDev().awaitTrigger("one", "held", "not_null(amount)", "correcting the row in the source releases the table")
	c.awaitTrigger("raw", "held")
	failed := c.history().all("one")[0]
	refusal := c.exits(1, "runs", "skip", failed.ID)
	refusal.says("would differ from that for good", "millrace triggers resync f/p/one.postgres")
	c.exec("INSERT INTO orders SELECT i, 0 FROM generate_series(10, 60) i; INSERT INTO users VALUES (1)")
	c.until(func() string { return difference("the records that wait", fmt.Sprint(c.trigger("one").Waiting), "53") })
	c.exec("UPDATE orders SET amount = 1 WHERE id = 1")
	c.awaitRows(all, "3.00,3.00,3.00,1")

	// History keeps the bad version, but cannot hold NaN.
	c.exec("UPDATE orders SET amount = 'NaN' WHERE id = 2")
	c.awaitTrigger("versions", "held", "holds NaN", "and then run `millrace triggers resync f/p/versions.postgres`")
	c.exec("UPDATE orders SET amount = 4 WHERE id = 2")
	c.ok(printedFix(t, c.failingStatus("p"), "f/p/versions", api.Blocked, "holds NaN")...)
	c.awaitRows(all, "5.00,5.00,5.00,1")
	c.expectRows("SELECT coalesce(amount, -1) FROM versions WHERE id = 1 ORDER BY valid_from", "-1.00 1.00")
	c.awaitFresh()
}

func TestAMirroredDatabaseIsRenamedEditedAndGivenAnotherTarget(t *testing.T) {
	t.Parallel()
	node := func(name, target string) files {
		return captured(name, "'public.*'", "history", "FROM trigger_events").with("main/"+name+" ", "main/"+target+".{table} ")
	}
	c := newCapture(t, "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1, 1)", node("raw", "raw"))
	c.serveDev().awaitRows("SELECT n FROM raw.a_current", "1")
	c.stop()
	c.write(node("raw", "raw").with(" history", ""))
	c.exits(1, "pipeline", "check", "p").says("ducklake://main/raw.a keeps history, and its script does not")

	c.removeFiles("raw.sql", "raw.postgres_trigger.yaml")
	c.write(node("shop", "raw"))
	c.exec("UPDATE a SET n = 2")
	c.serveDev().awaitRows("SELECT n FROM raw.a ORDER BY valid_from", "1 2")
	c.awaitStates("raw.a fresh", "raw.a_current fresh", "raw.b fresh", "raw.b_current fresh")

	// A table that is moved while the trigger is paused takes its history along.
	c.ok("triggers", "pause", "shop")
	c.stop()
	c.write(node("shop", "next"))
	c.ok("triggers", "list")
	c.ok("ducklake", "rename", "raw.a", "next.a")
	c.ok("triggers", "resume", "shop")
	c.exec("UPDATE a SET n = 3")
	c.serveDev().awaitRows("SELECT n FROM next.a ORDER BY valid_from", "1 2 3")
	c.awaitStates("next.a fresh", "next.a_current fresh", "next.b fresh", "next.b_current fresh", "raw.b stale ducklake release ducklake://main/raw.b")
	c.ok("ducklake", "release", "raw.{table}")

	// The change of a dropped table holds the others, until that table alone is copied again.
	c.mayFail = true
	c.ok("query", "--write", "DROP VIEW next.b_current; DROP TABLE next.b")
	c.exec("INSERT INTO b VALUES (1); UPDATE a SET n = 4")
	const resync = " blocked triggers resync f/p/shop.postgres --table public.b"
	c.awaitStates("next.a"+resync, "next.a_current"+resync, "next.b"+resync, "next.b_current"+resync)
	c.ok("triggers", "resync", "shop", "--table", "next.b")
	c.awaitRows("SELECT (SELECT n FROM next.a_current), count(*) FROM next.b_current", "4,1")

	// A table that the run cannot write holds them too, until it is excluded.
	c.ok("query", "--write", "CREATE TABLE next.c AS SELECT 'mine' AS owner")
	c.exec("CREATE TABLE c (id int PRIMARY KEY)")
	c.awaitTrigger("shop", "held", "exclude_tables")
	c.exec("UPDATE a SET n = 5")
	c.write(node("shop", "next").with("batch:", "exclude_tables: [c]\nbatch:"))
	c.awaitRows("SELECT n, owner FROM next.a_current, next.c", "5,mine")
	c.awaitFresh()
}

func TestAChangeLogThatIsEditedToOneTableTakesOnlyThatOnesWaitingChanges(t *testing.T) {
	t.Parallel()
	c := newCapture(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (10)",
		wholeDatabase("append", "FROM trigger_events WHERE error('not yet')"))
	c.mayFail = true
	c.serveDev().awaitTrigger("raw", "held")
	for i, change := range []string{"INSERT INTO b VALUES (20)", "INSERT INTO b VALUES (30); INSERT INTO a VALUES (2)"} {
		c.exec(change)
		c.until(func() string {
			return difference("the records that wait", fmt.Sprint(c.trigger("raw").Waiting), fmt.Sprint(3+2*i))
		})
	}
	c.stop()
	c.write(captured("raw", "a", "append", "FROM trigger_events"))
	c.exec("INSERT INTO a VALUES (3)")
	c.serveDev().awaitRows("SELECT id FROM raw ORDER BY id", "1 2 3")
}
