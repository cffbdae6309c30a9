package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// duckLakeVersion is that of the specification which the DuckLake extension writes, and our SQL on its tables assumes.
const duckLakeVersion = "1.0"

// setupLimit is how long a paused process may hold up the creation of a lake on Postgres.
const setupLimit = 10 * time.Minute

// Ready reports whether the lake exists and has its receipts, and so can be read. It fails for a
// lake that a later version of Millrace has changed. One of an earlier format needs SetUp before a write.
func (c *Catalog) Ready(ctx context.Context) (bool, error) {
	found, err := c.format(ctx)
	return found > 0, err
}

// format is 0 for a catalog that Millrace has not set up.
func (c *Catalog) format(ctx context.Context) (int, error) {
	if found, err := c.has(ctx, "millrace_format"); err != nil || !found {
		return 0, err
	}
	rows, err := c.query(ctx, "SELECT max(version) FROM "+c.qualify("millrace_format"))
	if err != nil {
		return 0, fmt.Errorf("read the catalog: %w", err)
	}
	found := int(rows[0].Int(0))
	if found > format {
		return 0, fmt.Errorf("read the catalog: %w", diagnostic.NewerFormatError(found, format))
	}
	return found, nil
}

// Health is what SetUp would change in a catalog that is ready.
type Health struct {
	// Outdated says that the catalog has an earlier format.
	Outdated bool
	// Damaged names the triggers and indexes that are missing, turned off or altered.
	Damaged []string
}

// Writable reports whether the lake can be written as it is.
func (c Health) Writable() bool { return !c.Outdated && len(c.Damaged) == 0 }

// Check examines a catalog that is ready, and changes nothing. Another version of DuckLake has the code diagnostic.UnusableStore.
func (c *Catalog) Check(ctx context.Context) (Health, error) {
	found, err := c.format(ctx)
	if err != nil {
		return Health{}, err
	}
	rows, err := c.query(ctx, "SELECT max(value) FROM "+c.qualify("ducklake_metadata")+" WHERE key = 'version'")
	if err != nil {
		return Health{}, fmt.Errorf("read the catalog: %w", err)
	}
	if version := rows[0][0]; version != duckLakeVersion {
		return Health{}, diagnostic.UnusableStore.Errorf("the catalog is of DuckLake %s, and this version of Millrace writes DuckLake %s", version, duckLakeVersion).
			WithFix("if another DuckDB has migrated the catalog, upgrade Millrace, or restore the catalog from a backup")
	}
	condition := Health{Outdated: found < format}
	damaged, err := c.damaged(ctx, c.query, !condition.Outdated)
	for _, s := range damaged {
		condition.Damaged = append(condition.Damaged, s.name)
	}
	return condition, err
}

// Exists reports whether the database holds a DuckLake, whoever made it.
func (c *Catalog) Exists(ctx context.Context) (bool, error) {
	return c.has(ctx, "ducklake_metadata")
}

func (c *Catalog) has(ctx context.Context, table string) (bool, error) {
	query := "SELECT 1 FROM sqlite_master WHERE name = "
	if c.postgres {
		query = "SELECT 1 FROM pg_tables WHERE schemaname = 'public' AND tablename = "
	}
	rows, err := c.query(ctx, query+Literal(table))
	if err != nil {
		return false, fmt.Errorf("read the catalog: %w", err)
	}
	return len(rows) > 0, nil
}

// SetUp makes the lake ready to be written, however many processes call it. Under a lock, it migrates an earlier
// format and repairs the triggers. For a lake that is not ready it first calls create, to have DuckDB make the
// DuckLake, or check one that exists. A set-up that is cut short is finished by the next.
func (c *Catalog) SetUp(ctx context.Context, create func(context.Context) error) error {
	unlock, err := c.lockSetup(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	found, err := c.format(ctx)
	if err != nil {
		return err
	}
	if found > 0 {
		if condition, err := c.Check(ctx); err != nil || condition.Writable() {
			return err
		}
		return c.migrate(ctx, found)
	}
	if !c.postgres {
		// Readers and the writer then never wait for each other.
		if _, err := c.query(ctx, "PRAGMA journal_mode = WAL"); err != nil {
			return fmt.Errorf("prepare the catalog: %w", err)
		}
	}
	if err := create(ctx); err != nil {
		return err
	}
	return c.migrate(ctx, 0)
}

// MoveDataPath is the DuckDB statement that changes the data path of the lake that is attached as alias.
func MoveDataPath(alias string, postgres bool, from, to string) string {
	schema := "main"
	if postgres {
		schema = "public"
	}
	return fmt.Sprintf("UPDATE %s SET value = %s WHERE key = 'data_path' AND value = %s",
		Identifier(metadataPrefix+alias, schema, "ducklake_metadata"), Literal(to), Literal(from))
}

// CheckConnections is the DuckDB statement that turns on or off the check of each pooled connection to the Postgres catalog of the lake that was attached as alias.
func CheckConnections(alias string, check bool) string {
	query := ""
	if check {
		query = "SELECT 1"
	}
	return fmt.Sprintf("FROM postgres_configure_pool(catalog_name = %s, health_check_query = %s)", Literal(metadataPrefix+alias), Literal(query))
}

// Binding gives the catalog's record of its own address and its lake's folder, which Bind stored, or nothing.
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
	return c.exec(ctx, fmt.Sprintf("UPDATE %s SET binding = %s", c.writable("millrace_format"), Literal(binding)))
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
