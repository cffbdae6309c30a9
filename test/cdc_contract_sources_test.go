package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// cdcSource is a database of any kind, and a workspace whose resource f/p/db leads to it.
type cdcSource struct {
	*capture
	kind, schema string
	// settings are the lines that each of its trigger files needs.
	settings string
	// timestamp is the type of a date and time with no zone.
	timestamp string
	// session opens a connection that runs one statement at a time.
	session func() func(sql string) error
	// values gives the first column of a query.
	values func(sql string) []string
}

var cdcSources = map[string]func(*testing.T) *cdcSource{
	"postgres": postgresSource,
	"mysql":    func(t *testing.T) *cdcSource { s, _ := mysqlSource(t, "mysql"); return s },
	"mariadb":  func(t *testing.T) *cdcSource { s, _ := mysqlSource(t, "mariadb"); return s },
}

func postgresSource(t *testing.T) *cdcSource {
	c := newCapture(t, "SELECT 1")
	return &cdcSource{
		capture: c, kind: "postgres", schema: "public", timestamp: "timestamp",
		settings: "postgres_resource_path: f/p/db\npublication_name: lake\nreplication_slot_name: lake\n",
		session: func() func(string) error {
			conn := c.connect()
			return func(sql string) error {
				_, err := conn.Exec(t.Context(), sql)
				return err
			}
		},
		values: func(sql string) []string { return strings.Fields(c.sourceRows(sql)) },
	}
}

func mysqlSource(t *testing.T, flavor string) (*cdcSource, *testenv.MySQL) {
	db := testenv.SharedMySQL(t, flavor)
	w := newWorkspace(t, files{"f/p/db.resource.yaml": "resource_type: mysql\nvalue: " + asJSON(must(db.Reader()))})
	return &cdcSource{
		capture: &capture{workspace: w}, kind: "mysql", schema: db.Database, timestamp: "datetime", settings: "mysql_resource_path: f/p/db\n",
		session: func() func(string) error {
			conn := must(db.Connect())
			t.Cleanup(func() { _ = conn.Close() })
			return func(sql string) error {
				_, err := conn.Execute(sql)
				return err
			}
		},
		values: func(sql string) (values []string) {
			for _, row := range must(db.Rows(sql)) {
				values = append(values, row[0])
			}
			return values
		},
	}, db
}

// follow writes a trigger file for a script. Its tables are in the source's schema.
func (s *cdcSource) follow(script string, tables ...string) {
	s.write(files{fmt.Sprintf("f/p/%s.%s_trigger.yaml", script, s.kind): fmt.Sprintf("script_path: f/p/%s\n%stables: [%s.%s]\nresync: auto\nbatch: {max_wait: 10ms}\n",
		script, s.settings, s.schema, strings.Join(tables, ", "+s.schema+"."))})
}

// mirrorAll writes a script that has each of the tables in the lake's schema of its own name.
func (s *cdcSource) mirrorAll(script, strategy string, tables ...string) {
	s.write(files{"f/p/" + script + ".sql": fmt.Sprintf("-- pipeline\n-- on %s\n-- materialize ducklake://main/%s.{table} %s\nFROM trigger_events\n", s.kind, script, strategy)})
	s.follow(script, tables...)
}
