package lake

import (
	"context"
	"fmt"
)

// Binding gives the text that Bind stored, or nothing.
func (c *Catalog) Binding(ctx context.Context) (string, error) {
	// The first format lacks the column.
	rows, err := c.query(ctx, "SELECT * FROM "+c.qualify("millrace_format"))
	if err != nil || len(rows) == 0 || len(rows[0]) < 4 {
		return "", err
	}
	return rows[0][3], nil
}

// Bind records in the catalog where it is, and which folder it belongs with.
func (c *Catalog) Bind(ctx context.Context, binding string) error {
	return c.change(ctx, fmt.Sprintf("UPDATE %s SET binding = %s", c.writable("millrace_format"), literal(binding)))
}

// Instance is the same for all connections to one Postgres database, by whatever address, until its server
// restarts. No copy of the database has it. It is empty for SQLite.
func (c *Catalog) Instance(ctx context.Context) (string, error) {
	if !c.postgres {
		return "", nil
	}
	r, err := queryRow(ctx, c.db, "SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || oid FROM pg_database WHERE datname = current_database()")
	if err != nil {
		return "", fmt.Errorf("identify the catalog's server: %w", err)
	}
	return r[0], nil
}
