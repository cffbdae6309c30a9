package catalog

import (
	"context"
	"fmt"
	"time"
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
	return c.change(ctx, fmt.Sprintf("UPDATE %s SET binding = %s", c.writable("millrace_format"), Literal(binding)))
}

// Instance is the same for all connections to one Postgres database, by whatever address, until its server
// restarts. No copy of the database has it. It is empty for SQLite.
func (c *Catalog) Instance(ctx context.Context) (string, error) {
	if !c.postgres {
		return "", nil
	}
	r, err := QueryRow(ctx, c.db, "SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || oid FROM pg_database WHERE datname = current_database()")
	if err != nil {
		return "", fmt.Errorf("identify the catalog's server: %w", err)
	}
	return r[0], nil
}

// Identity gives what tells this catalog from any other, and when Millrace first used it.
func (c *Catalog) Identity(ctx context.Context) (id string, since time.Time, err error) {
	rows, err := c.query(ctx, "SELECT id, created_at FROM "+c.qualify("millrace_format"))
	if err != nil {
		return "", since, fmt.Errorf("read the catalog's identity: %w", err)
	} else if len(rows) != 1 {
		return "", since, fmt.Errorf("the catalog has %d rows in millrace_format, and should have one", len(rows))
	}
	return rows[0][0], time.Unix(rows[0].Int(1), 0), nil
}
