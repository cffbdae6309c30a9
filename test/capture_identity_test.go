package test

import (
	"regexp"
	"strings"
	"testing"
)

// runAdvisedSQL runs the SQL that a trigger's error advises.
func (c *capture) runAdvisedSQL(name string) {
	c.t.Helper()
	advice := c.trigger(name).LastError
	steps := regexp.MustCompile(`ALTER PUBLICATION \S+ SET \(.*?\)|ALTER TABLE \S+ REPLICA IDENTITY FULL`).FindAllString(advice, -1)
	if len(steps) == 0 {
		c.t.Fatalf("there is no SQL in %q", advice)
	}
	c.exec(steps...)
}

func (c *capture) expectNoAdviceOfFull(name string) {
	c.t.Helper()
	if s := c.trigger(name); strings.Contains(s.LastError+strings.Join(s.Warnings, " "), "IDENTITY FULL") {
		c.t.Fatalf("the advice would break the application: %+v", s)
	}
}

const storedColumn = "(id int PRIMARY KEY, a int, twice int GENERATED ALWAYS AS (a * 2) STORED)"

func TestStoredGeneratedColumnsArePublishedWhereTheServerCan(t *testing.T) {
	t.Parallel()
	c := newCapture18(t, `
		CREATE TABLE items `+storedColumn+`; ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 1), (2, 2);
		CREATE TABLE added (LIKE items INCLUDING ALL); ALTER TABLE added REPLICA IDENTITY FULL; INSERT INTO added VALUES (1, 1);
		CREATE TABLE plain (id int PRIMARY KEY); CREATE PUBLICATION older FOR TABLE plain;
		CREATE TABLE keyed (a int, id int GENERATED ALWAYS AS (a + 1) STORED PRIMARY KEY, v int GENERATED ALWAYS AS (a) VIRTUAL); INSERT INTO keyed VALUES (1)`,
		mirrorOf("items"), mirrorOf("keyed"), mirrorOf("added").onOwnSlot("older")).serveDev()
	c.awaitRows("SELECT (SELECT sum(twice) FROM items), (SELECT twice FROM added), (SELECT id FROM keyed)", "6,2,2")
	c.exec("UPDATE items SET a = 5 WHERE id = 1; DELETE FROM items WHERE id = 2; UPDATE added SET a = 3; UPDATE keyed SET a = 7")
	c.awaitRows("FROM items, added, keyed", "1,5,10,1,3,6,7,8")
	c.awaitTrigger("keyed", "running", "keyed.v is left out")
}

func TestATableIsNotPublishedInAWayThatPostgresRefuses(t *testing.T) {
	t.Parallel()
	c := newCapture18(t, `
		CREATE TABLE virtual (id int PRIMARY KEY, a int, v int GENERATED ALWAYS AS (a) VIRTUAL); ALTER TABLE virtual REPLICA IDENTITY FULL;
		CREATE TABLE keyless (a int, v int GENERATED ALWAYS AS (a) VIRTUAL);
		CREATE TABLE parted `+storedColumn+` PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT; ALTER TABLE part REPLICA IDENTITY FULL;
		CREATE TABLE theirs `+storedColumn+`; CREATE PUBLICATION shared FOR TABLE theirs WITH (publish_via_partition_root = true)`,
		mirrorOf("virtual"), captured("keyless", "keyless", "append", "FROM trigger_events"), mirrorOf("parted").onOwnSlot("shared")).serveDev()
	c.awaitTrigger("virtual", "failing", "would make the application's updates and deletes fail", "virtual generated column v")
	c.awaitTrigger("keyless", "failing", "has no primary key", "virtual generated column v")
	c.expectNoAdviceOfFull("keyless")
	// Sending generated columns would change what the publication's other readers get.
	c.awaitTrigger("parted", "failing", "leaves out the generated column twice", "name a publication that does not exist yet")
	c.exec("UPDATE virtual SET a = 1; UPDATE keyless SET a = 1; UPDATE parted SET a = 1")
	c.db.expect("SELECT string_agg(concat(pubname, '.', tablename, attnames), ' ') FROM pg_publication_tables", "shared.theirs{id,a}")
}

func TestReplicaIdentityFullIsAdvisedOnlyWhereItBreaksNothing(t *testing.T) {
	t.Parallel()
	const sized = "SELECT id, length(body) AS size FROM trigger_events"
	for name, start := range map[string]func(*testing.T, string, ...files) *capture{"default": newCapture, "18": newCapture18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, `
				CREATE TABLE listed (id int PRIMARY KEY, body text, secret text); CREATE TABLE elsewhere (LIKE listed INCLUDING ALL);
				CREATE TABLE generated (id int PRIMARY KEY, body text, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO generated VALUES (1, 'a');
				CREATE PUBLICATION lake FOR TABLE listed (id, body), generated; CREATE PUBLICATION theirs FOR TABLE elsewhere (id, body, secret)`,
				captured("listed", "listed", "key=id", sized), captured("elsewhere", "elsewhere", "key=id", sized), captured("generated", "generated", "key=id", sized),
				captured("filtered", "listed", "key=id", "FROM trigger_events WHERE id > 0")).serveDev()
			c.awaitTrigger("listed", "failing", "compute it in a second node", "the publication lake has a column list")
			c.awaitTrigger("elsewhere", "failing", "the publication theirs has a column list")
			c.awaitTrigger("filtered", "running", "filter in a second node")
			for _, name := range []string{"listed", "elsewhere", "filtered"} {
				c.expectNoAdviceOfFull(name)
			}
			c.runAdvisedSQL("generated")
			c.awaitRows("FROM generated", "1,1")
			c.exec("UPDATE generated SET body = 'abc'")
			c.awaitRows("FROM generated", "1,3")
		})
	}
}

func TestACombinationThatPostgresRefusesIsReported(t *testing.T) {
	t.Parallel()
	c := newCapture18(t, "CREATE TABLE items "+storedColumn+"; INSERT INTO items VALUES (1, 1); CREATE PUBLICATION lake FOR TABLE items", mirrorOf("items")).serveDev()
	c.awaitRows("FROM items", "1,1")
	const refuses = "Postgres refuses the application's updates and deletes of items"
	for _, one := range []struct{ harm, cause, undo string }{
		{"ALTER TABLE items REPLICA IDENTITY FULL", `ALTER PUBLICATION "lake" SET (publish_generated_columns = stored)`, "ALTER TABLE items REPLICA IDENTITY DEFAULT"},
		{"ALTER TABLE items REPLICA IDENTITY NOTHING", "no primary key or other replica identity", "ALTER TABLE items REPLICA IDENTITY DEFAULT"},
		{"CREATE PUBLICATION theirs FOR TABLE items (a)", "the column list of the publication theirs", "DROP PUBLICATION theirs"},
		{"CREATE PUBLICATION theirs FOR TABLE items WHERE (a > 0)", "the row filter of the publication theirs", "DROP PUBLICATION theirs"},
		{
			"CREATE PUBLICATION theirs FOR TABLES IN SCHEMA public; ALTER TABLE items REPLICA IDENTITY FULL", "the publication theirs leaves out the generated column",
			"DROP PUBLICATION theirs; ALTER TABLE items REPLICA IDENTITY DEFAULT",
		},
	} {
		c.exec(one.harm)
		if _, err := c.db.conn.Exec(t.Context(), "UPDATE items SET a = 2"); err == nil {
			t.Fatalf("Postgres takes an update after %s", one.harm)
		}
		c.until(func() string {
			said := strings.Join(c.trigger("items").Warnings, "\n")
			if strings.Contains(said, refuses) && strings.Contains(said, one.cause) {
				return ""
			}
			return one.harm + " gives: " + said
		})
		c.exec(one.undo)
	}
	c.exec("CREATE PUBLICATION theirs FOR TABLE items (id) WHERE (id > 0)", "UPDATE items SET a = 2")
	c.awaitRows("FROM items", "1,2")
	c.until(func() string {
		if said := strings.Join(c.trigger("items").Warnings, "\n"); strings.Contains(said, refuses) {
			return said
		}
		return ""
	})
}
