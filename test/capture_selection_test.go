package test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestAPatternTakesNothingOfMillracesOwnAndNoExcludedColumn(t *testing.T) {
	t.Parallel()
	c := newCapture(t, `
		CREATE TABLE users (id int PRIMARY KEY, name text, ssn text); INSERT INTO users VALUES (1, 'Ann', 'hush-' || 'hush');
		CREATE TABLE by_datatable (id int PRIMARY KEY); CREATE TABLE by_resource (id int PRIMARY KEY)`,
		wholeDatabase("", "FROM trigger_events").with("tables:", "exclude_columns: [users.ssn]\ntables:"), files{
			"f/p/first.pg.sql":  "-- database datatable://main\nINSERT INTO by_datatable VALUES (1)",
			"f/p/second.pg.sql": "-- database f/p/db\nINSERT INTO public.by_resource VALUES (1)",
		})
	c.write(files{"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: %q}}\nhistory: {url: %[1]q}\n%s", c.db.url, c.db.settings())})
	c.serveDev().awaitRows("FROM raw.users", "1,Ann")
	c.exec("UPDATE users SET name = 'Bea'; CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (7)", "ALTER TABLE users ADD age int DEFAULT 3")
	c.awaitRows("FROM raw.users, raw.later", "1,Bea,3,7")
	c.db.expect("SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables", "later users")

	// A drift shows while no source runs, and only for its table.
	c.exec("ALTER TABLE later ALTER id TYPE int USING id + 1")
	const drifted = "raw.later blocked triggers resync f/p/raw.postgres --table public.later"
	c.awaitStates(drifted, "raw.users fresh")
	c.stop()
	c.awaitStates(drifted, "raw.users fresh")

	noError(t, filepath.WalkDir(c.dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && bytes.Contains(must(os.ReadFile(name)), []byte("hush-hush")) {
			t.Errorf("%s holds the excluded value", name)
		}
		return err
	}))
}
