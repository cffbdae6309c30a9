package catalog

import "fmt"

// DuckDB skips files, and whole scans, by the statistics in the catalog. These triggers correct those that would
// hide rows. They act within the commit, so every client reads rightly, whichever client wrote.

// correction is a trigger on one of DuckLake's tables.
type correction struct {
	name, event, table, when string
	// unknown names the columns of the new row that become NULL. Without any, the trigger runs statements.
	unknown    []string
	statements []string
	// repair does for what the catalog holds already what the trigger does for new commits.
	repair string
}

func (c *Catalog) corrections() []correction {
	tables, columns, files := c.qualify("ducklake_table_stats"), c.qualify("ducklake_table_column_stats"), c.qualify("ducklake_file_column_stats")
	saved := c.qualify("millrace_statistics")
	const bounds = "contains_null, contains_nan, min_value, max_value, extra_stats"
	return []correction{
		// A table has one set of statistics for all its snapshots, and a rewrite narrows them to the rows that are left.
		{
			name: "millrace_save_statistics", event: "UPDATE", table: "ducklake_table_stats", when: "NEW.record_count < OLD.record_count",
			statements: []string{fmt.Sprintf("INSERT INTO %s SELECT (SELECT max(snapshot_id) FROM %s), OLD.record_count, table_id, column_id, %s FROM %s WHERE table_id = OLD.table_id",
				saved, c.qualify("ducklake_snapshot"), bounds, columns)},
			// What they were is not known, and DuckLake does without those that are missing.
			repair: fmt.Sprintf(`DELETE FROM %s WHERE table_id IN (SELECT t.table_id FROM %s t JOIN (SELECT DISTINCT changes_made FROM %s WHERE changes_made LIKE '%%rewrite_delete:%%') r
				ON ',' || r.changes_made || ',' LIKE '%%,rewrite_delete:' || t.table_id || ',%%')`, columns, tables, c.qualify("ducklake_snapshot_changes")),
		},
		// The count is put back too: while it equals the number of rows, DuckDB answers min and max from the bounds.
		{
			name: "millrace_restore_statistics", event: "INSERT", table: "ducklake_snapshot_changes", when: "NEW.changes_made LIKE '%rewrite_delete:%'",
			statements: []string{
				fmt.Sprintf("DELETE FROM %s WHERE snapshot_id <> NEW.snapshot_id", saved),
				fmt.Sprintf("UPDATE %[1]s SET record_count = (SELECT max(record_count) FROM %[2]s s WHERE s.table_id = %[1]s.table_id) WHERE table_id IN (SELECT table_id FROM %[2]s)", tables, saved),
				fmt.Sprintf("DELETE FROM %s WHERE table_id IN (SELECT table_id FROM %s)", columns, saved),
				fmt.Sprintf("INSERT INTO %s (table_id, column_id, %s) SELECT table_id, column_id, %[2]s FROM %[3]s", columns, bounds, saved),
				"DELETE FROM " + saved,
			},
		},
		// NaN is greater than any number, but a file's maximum leaves it out, and DuckDB notes it only in a file's last row group.
		// Only columns of floats have contains_nan. The statistics in the Parquet files are right, and still skip row groups.
		{
			name: "millrace_file_nan", event: "INSERT", table: "ducklake_file_column_stats", when: "NEW.contains_nan IS NOT NULL",
			unknown: []string{"max_value", "contains_nan"},
			repair:  fmt.Sprintf("UPDATE %s SET max_value = NULL, contains_nan = NULL WHERE contains_nan IS NOT NULL", files),
		},
		// Once it is unknown for a table, no later write makes it known.
		{
			name: "millrace_table_nan", event: "INSERT", table: "ducklake_table_column_stats", when: "NEW.contains_nan IS NOT NULL",
			unknown: []string{"contains_nan"},
			repair:  fmt.Sprintf("UPDATE %s SET contains_nan = NULL WHERE contains_nan IS NOT NULL", columns),
		},
	}
}

// statisticsObjects gives the corrections in the catalog's dialect.
func (c *Catalog) statisticsObjects() (objects []schemaObject) {
	for _, fix := range c.corrections() {
		var object schemaObject
		if c.postgres {
			object = fix.onPostgres()
		} else {
			object = fix.onSQLite()
		}
		if fix.repair != "" {
			object.install += "; " + fix.repair
		}
		objects = append(objects, object)
	}
	return objects
}

func (fix correction) onSQLite() schemaObject {
	statements := fix.statements
	for _, column := range fix.unknown {
		statements = append(statements, fmt.Sprintf("UPDATE %s SET %s = NULL WHERE rowid = NEW.rowid", fix.table, column))
	}
	return sqliteTrigger(fix.name, fix.event, fix.table, fix.when, statements...)
}

func (fix correction) onPostgres() schemaObject {
	timing, body := "AFTER ", "BEGIN "
	for _, column := range fix.unknown {
		timing, body = "BEFORE ", body+"NEW."+column+" := NULL; "
	}
	for _, statement := range fix.statements {
		body += statement + "; "
	}
	return postgresTrigger(fix.name, timing+fix.event, fix.table, fix.when, body+"RETURN NEW; END")
}

// createSavedStatistics makes the table that holds statistics while a rewrite commits. It is empty at other times.
func (c *Catalog) createSavedStatistics() string {
	return fmt.Sprintf(`CREATE TABLE %s (snapshot_id BIGINT, record_count BIGINT, table_id BIGINT, column_id BIGINT,
		contains_null BOOLEAN, contains_nan BOOLEAN, min_value TEXT, max_value TEXT, extra_stats TEXT);`, c.qualify("millrace_statistics"))
}
