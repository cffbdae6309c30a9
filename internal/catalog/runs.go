package catalog

import (
	"context"
	"fmt"
)

// RunsOf lists the runs that have left a receipt for a table, or for an earlier one of its name.
func (c *Catalog) RunsOf(ctx context.Context, table Table) ([]string, error) {
	return c.runs(ctx, table, fmt.Sprintf("SELECT DISTINCT run FROM %s WHERE target = %s", c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name))))
}

// UndoneRuns lists the runs that a restore of a table has undone, and whose inputs it has not taken again.
func (c *Catalog) UndoneRuns(ctx context.Context, table Table) ([]string, error) {
	// A restore makes a new table, and gives it inputs from before it was made. The runs in between are those that it may have undone.
	return c.runs(ctx, table, fmt.Sprintf(`
		WITH live AS (%[1]s),
		undone AS (SELECT run, table_id, snapshot_id, part, input, versions FROM %[2]s
			WHERE target = %[5]s AND table_id NOT IN (SELECT table_id FROM live)
			AND snapshot_id > (SELECT min(snapshot_id) FROM %[3]s WHERE table_id IN (SELECT table_id FROM live))
			AND snapshot_id < (SELECT min(begin_snapshot) FROM %[4]s WHERE table_id IN (SELECT table_id FROM live))),
		given AS (SELECT run, part, input, versions FROM undone
			UNION ALL SELECT u.run, i.part, i.input, i.versions FROM undone u JOIN %[3]s i ON i.table_id = u.table_id AND i.snapshot_id = u.snapshot_id)
		SELECT DISTINCT run FROM given g WHERE g.input NOT LIKE 'run:%%'
		AND NOT EXISTS (SELECT 1 FROM %[3]s i WHERE i.table_id = (SELECT table_id FROM live) AND i.part = g.part AND i.input = g.input AND i.versions = g.versions)
		AND NOT EXISTS (SELECT 1 FROM %[2]s r WHERE r.target = %[5]s AND r.table_id = (SELECT table_id FROM live)
			AND r.part = g.part AND r.input = g.input AND r.versions = g.versions)`,
		c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), c.qualify("millrace_receipts"), c.qualify("millrace_inputs"), c.qualify("ducklake_table"),
		Literal(Identifier(table.Schema, table.Name))))
}

func (c *Catalog) runs(ctx context.Context, table Table, query string) (runs []string, err error) {
	if found, err := c.has(ctx, "millrace_receipts"); !found {
		return nil, err
	}
	rows, err := c.query(ctx, query)
	if err != nil {
		return nil, fmt.Errorf("read the receipts of %s: %w", table, err)
	}
	for _, r := range rows {
		runs = append(runs, r[0])
	}
	return runs, nil
}
