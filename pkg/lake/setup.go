package lake

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/jobs"
)

// format is the version of what Millrace keeps in a catalog: its tables, its
// triggers and the JSON in a commit's extra info.
const format = 1

// setupLimit is how long a paused process may hold up the creation of a lake on Postgres.
const setupLimit = 10 * time.Minute

// Ready reports whether the lake exists and has its receipts. It fails for a
// lake that a later version of Millrace has changed.
func (c *Catalog) Ready(ctx context.Context) (bool, error) {
	if found, err := c.has(ctx, "millrace_format"); err != nil || !found {
		return false, err
	}
	rows, err := c.query(ctx, "SELECT max(version) FROM "+c.qualify("millrace_format"))
	if err != nil {
		return false, fmt.Errorf("read the catalog: %w", err)
	}
	if version := rows[0].number(0); version != format {
		return false, fmt.Errorf("read the catalog: %w", &jobs.FormatError{Found: int(version), Known: format})
	}
	return true, nil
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
	rows, err := c.query(ctx, query+literal(table))
	if err != nil {
		return false, fmt.Errorf("read the catalog: %w", err)
	}
	return len(rows) > 0, nil
}

// SetUp makes the lake ready, once, however many processes call it. It calls
// create under a lock to have DuckDB make the DuckLake, or check one that exists.
// A set-up that is cut short is finished by the next.
func (c *Catalog) SetUp(ctx context.Context, create func(context.Context) error) error {
	unlock, err := c.lockSetup(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if ready, err := c.Ready(ctx); err != nil || ready {
		return err
	}
	triggers := c.postgresTriggers
	if !c.postgres {
		triggers = c.sqliteTriggers
		// Readers and the writer then never wait for each other.
		if _, err := c.query(ctx, "PRAGMA journal_mode = WAL"); err != nil {
			return fmt.Errorf("prepare the catalog: %w", err)
		}
	}
	if err := create(ctx); err != nil {
		return err
	}
	if _, err := c.db.ExecContext(ctx, "BEGIN;"+c.tables()+triggers()+"COMMIT;"); err != nil {
		return fmt.Errorf("add receipts to the catalog: %w", err)
	}
	return nil
}

func (c *Catalog) lockSetup(ctx context.Context) (unlock func(), err error) {
	if !c.postgres {
		return c.lockWriters(ctx, contest{})
	}
	return c.lockAdvisory(ctx, "pg_advisory_xact_lock", setupLockKey, setupLimit)
}

// tables also sets two options of the lake, which other clients obey. Inlining is off.
// So are folders named after partitions, since a key may be too long for a folder's name.
func (c *Catalog) tables() string {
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
		c.qualify("millrace_receipts"), c.qualify("millrace_format"), format, c.qualify("ducklake_metadata"), c.qualify("millrace_inputs"),
		c.qualify("millrace_versions"), rand.Text(), time.Now().Unix())
}

// copyReceipt is the statement by which a trigger turns a commit's stamp into a
// receipt. The field function gives the SQL that reads one field of the stamp.
func (c *Catalog) copyReceipt(field func(name string) string) string {
	values := []string{"(" + c.tableIDQuery(field("schema"), field("table")) + ")", "NEW.snapshot_id"}
	for _, name := range []string{"target", "part", "input", "versions", "run"} {
		values = append(values, field(name))
	}
	for _, name := range []string{"sequence", "attempt", "inserted", "updated", "deleted"} {
		values = append(values, "CAST("+field(name)+" AS BIGINT)")
	}
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", c.qualify("millrace_receipts"), receiptColumns, strings.Join(values, ", "))
}

// copyObjects is the statement by which a trigger notes the objects that a stamp lists, which are the values of elements.
func (c *Catalog) copyObjects(field func(name string) string, elements string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), %s, '%s', value, NEW.snapshot_id FROM %s",
		c.qualify("millrace_inputs"), c.tableIDQuery(field("schema"), field("table")), field("part"), objectInput, elements)
}

// copyRestored is the statement by which a trigger gives a restored table the inputs that its rows came from.
func (c *Catalog) copyRestored(field func(name string) string) string {
	const columns = "part, input, versions, snapshot_id"
	then := fmt.Sprintf("table_id = CAST(%s AS BIGINT) AND snapshot_id <= CAST(%s AS BIGINT)", field("restored_table"), field("restored_snapshot"))
	return fmt.Sprintf(`INSERT INTO %[1]s SELECT (%[2]s), %[3]s FROM (SELECT %[3]s FROM %[1]s WHERE %[4]s
		UNION ALL SELECT %[3]s FROM %[5]s WHERE %[4]s AND input NOT LIKE 'run:%%') AS taken`,
		c.qualify("millrace_inputs"), c.tableIDQuery(field("schema"), field("table")), columns, then, c.qualify("millrace_receipts"))
}

// isManagedCommit is true of the new row of ducklake_snapshot_changes when it carries a receipt.
const isManagedCommit = `NEW.author = '` + commitAuthor + `' AND NEW.commit_extra_info LIKE '{"format":%"sequence":%'`

// isRewrite is true of it when upkeep has left a table's rows as they were.
const isRewrite = `NEW.author = '` + commitAuthor + `' AND NEW.commit_extra_info LIKE '{"format":%"keeps":{"table":%'`

func (c *Catalog) sqliteTriggers() string {
	field := func(name string) string { return "json_extract(NEW.commit_extra_info, '$." + name + "')" }
	return fmt.Sprintf(`
		CREATE TRIGGER millrace_receipt AFTER INSERT ON ducklake_snapshot_changes WHEN %[1]s
		BEGIN %[2]s; %[3]s; END;
		CREATE TRIGGER millrace_restore AFTER INSERT ON ducklake_snapshot_changes WHEN %[1]s AND %[4]s IS NOT NULL
		BEGIN %[5]s; END;
		CREATE TRIGGER millrace_version AFTER INSERT ON ducklake_snapshot_changes WHEN %[6]s
		BEGIN INSERT INTO millrace_versions VALUES (%[7]s, NEW.snapshot_id, %[8]s); END;`,
		isManagedCommit, c.copyReceipt(field), c.copyObjects(field, "json_each(NEW.commit_extra_info, '$.objects')"), field("restored_table"), c.copyRestored(field),
		isRewrite, field("keeps.table"), field("keeps.version"))
}

// postgresTriggers also mends two faults that show when writers overlap: a
// process that pauses inside its commit would block every other, and two deletes
// from one file would both commit and double its rows.
func (c *Catalog) postgresTriggers() string {
	field := func(name string) string { return "(stamp ->> '" + name + "')" }
	return fmt.Sprintf(`
		CREATE FUNCTION public.millrace_receipt() RETURNS trigger LANGUAGE plpgsql AS $$
		DECLARE stamp jsonb := NEW.commit_extra_info;
		BEGIN
			%s ON CONFLICT DO NOTHING;
			IF NOT FOUND THEN
				RAISE EXCEPTION 'another writer of the table was first';
			END IF;
			IF stamp -> 'objects' IS NOT NULL THEN %s; END IF;
			IF stamp -> 'restored_table' IS NOT NULL THEN %s; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER millrace_receipt AFTER INSERT ON public.ducklake_snapshot_changes
			FOR EACH ROW WHEN (%s) EXECUTE FUNCTION public.millrace_receipt();

		CREATE FUNCTION public.millrace_version() RETURNS trigger LANGUAGE plpgsql AS $$
		DECLARE kept jsonb := NEW.commit_extra_info::jsonb -> 'keeps';
		BEGIN
			INSERT INTO public.millrace_versions VALUES ((kept ->> 'table')::bigint, NEW.snapshot_id, (kept ->> 'version')::bigint);
			RETURN NULL;
		END $$;
		CREATE TRIGGER millrace_version AFTER INSERT ON public.ducklake_snapshot_changes
			FOR EACH ROW WHEN (%s) EXECUTE FUNCTION public.millrace_version();

		CREATE FUNCTION public.millrace_limit_stall() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM set_config('idle_in_transaction_session_timeout', '%d', true);
			RETURN NEW;
		END $$;
		CREATE TRIGGER millrace_limit_stall BEFORE INSERT ON public.ducklake_snapshot
			FOR EACH ROW EXECUTE FUNCTION public.millrace_limit_stall();

		CREATE UNIQUE INDEX millrace_one_delete_file ON public.ducklake_delete_file (data_file_id) WHERE end_snapshot IS NULL;`,
		c.copyReceipt(field), c.copyObjects(field, "jsonb_array_elements_text(stamp -> 'objects')"), c.copyRestored(field),
		isManagedCommit, isRewrite, stallLimit.Milliseconds())
}
