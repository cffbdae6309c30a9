package catalog

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"time"
)

// format is the version of Millrace's tables and triggers in a catalog.
const format = len(migrations)

// migrations[n] gives the SQL that takes a catalog's tables from format n to the next. A new catalog goes through
// them all, and a released one is never edited. Triggers need no step, since any that differs is replaced.
var migrations = [...]func(*Catalog) string{(*Catalog).firstFormat, (*Catalog).secondFormat}

// migrate brings a catalog of the given format up to date in one transaction, so a crash leaves it as it was.
func (c *Catalog) migrate(ctx context.Context, from int) error {
	return c.transact(ctx, func(tx *sql.Tx) error {
		for i, step := range migrations[from:] {
			if _, err := tx.ExecContext(ctx, step(c)); err != nil {
				return fmt.Errorf("migrate the catalog to format %d: %w", from+i+1, err)
			}
		}
		if _, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET version = %d", c.qualify("millrace_format"), format)); err != nil {
			return err
		}
		return c.installTriggers(ctx, tx)
	})
}

// transact commits what body does. Through DuckDB that can only be inserts and deletes.
func (c *Catalog) transact(ctx context.Context, body func(*sql.Tx) error) error {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := body(tx); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

// firstFormat also sets two options of the lake, which other clients obey. Inlining is off.
// So are folders named after partitions, since a key may be too long for a folder's name.
func (c *Catalog) firstFormat() string {
	return fmt.Sprintf(`
		CREATE TABLE %[1]s (
			target      TEXT   NOT NULL,
			sequence    BIGINT NOT NULL,
			table_id    BIGINT NOT NULL,
			snapshot_id BIGINT,
			part        TEXT   NOT NULL,
			input       TEXT   NOT NULL,
			versions    TEXT   NOT NULL,
			run         TEXT   NOT NULL,
			attempt     BIGINT NOT NULL,
			inserted    BIGINT NOT NULL,
			updated     BIGINT NOT NULL,
			deleted     BIGINT NOT NULL,
			PRIMARY KEY (target, sequence)
		);
		CREATE INDEX millrace_receipts_input ON %[1]s (target, input, versions, part);
		CREATE INDEX millrace_receipts_part ON %[1]s (target, part, sequence) WHERE part <> '';
		CREATE INDEX millrace_receipts_run ON %[1]s (run, target);
		CREATE TABLE %[5]s (
			table_id    BIGINT NOT NULL,
			part        TEXT   NOT NULL,
			input       TEXT   NOT NULL,
			versions    TEXT   NOT NULL,
			snapshot_id BIGINT NOT NULL
		);
		CREATE INDEX millrace_inputs_input ON %[5]s (table_id, part, input, versions);
		CREATE TABLE %[6]s (table_id BIGINT NOT NULL, through BIGINT NOT NULL, version BIGINT NOT NULL);
		CREATE INDEX millrace_versions_table ON %[6]s (table_id, through);
		CREATE TABLE %[2]s (version BIGINT NOT NULL, id TEXT NOT NULL, created_at BIGINT NOT NULL);
		INSERT INTO %[2]s VALUES (%[3]d, '%[7]s', %[8]d);
		DELETE FROM %[4]s WHERE key IN ('data_inlining_row_limit', 'hive_file_pattern') AND scope IS NULL;
		INSERT INTO %[4]s (key, value) VALUES ('data_inlining_row_limit', '0'), ('hive_file_pattern', 'false');`,
		c.qualify("millrace_receipts"), c.qualify("millrace_format"), 1, c.qualify("ducklake_metadata"), c.qualify("millrace_inputs"),
		c.qualify("millrace_versions"), rand.Text(), time.Now().Unix())
}

func (c *Catalog) secondFormat() string {
	return c.createSavedStatistics() + fmt.Sprintf(`
		ALTER TABLE %s ADD COLUMN binding TEXT;
		CREATE TABLE %[2]s (
			table_id     BIGINT NOT NULL,
			history      TEXT   NOT NULL,
			first_offset BIGINT NOT NULL,
			last_offset  BIGINT NOT NULL,
			width        BIGINT NOT NULL,
			gaps         TEXT   NOT NULL,
			first_time   BIGINT NOT NULL,
			last_time    BIGINT NOT NULL,
			snapshot_id  BIGINT NOT NULL
		);
		CREATE INDEX millrace_positions_offset ON %[2]s (table_id, history, last_offset);
		CREATE INDEX millrace_positions_width ON %[2]s (table_id, history, width);
		CREATE TABLE %[3]s (
			table_id    BIGINT NOT NULL,
			part        TEXT   NOT NULL,
			sequence    BIGINT NOT NULL,
			snapshot_id BIGINT NOT NULL,
			run         TEXT   NOT NULL,
			record      TEXT   NOT NULL
		);
		CREATE INDEX millrace_provenance_part ON %[3]s (table_id, part, sequence);
		CREATE INDEX millrace_provenance_latest ON %[3]s (table_id, sequence, part);`,
		c.qualify("millrace_format"), c.qualify("millrace_positions"), c.qualify("millrace_provenance"))
}
