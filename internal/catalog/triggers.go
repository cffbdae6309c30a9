package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// schemaObject is a trigger or an index that exactly-once loading needs.
type schemaObject struct {
	name string
	// definition is the text that the database keeps of it, if that can be compared.
	definition string
	// install makes it, in place of any other of its name.
	install string
}

// damaged lists the triggers and indexes that are missing or turned off. With exact, it also lists those whose text differs.
func (c *Catalog) damaged(ctx context.Context, query func(context.Context, string) ([]Row, error), exact bool) ([]schemaObject, error) {
	expected, statement := c.sqliteObjects, "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
	if c.postgres {
		expected = c.postgresObjects
		statement = `SELECT t.tgname::text, p.prosrc FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
			WHERE p.pronamespace = 'public'::regnamespace AND t.tgenabled IN ('O', 'A')
			UNION ALL SELECT c.relname::text, '' FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
			WHERE c.relnamespace = 'public'::regnamespace AND i.indisunique AND i.indisvalid`
	}
	rows, err := query(ctx, statement)
	if err != nil {
		return nil, fmt.Errorf("read the catalog's triggers: %w", err)
	}
	objects := expected()
	if exact { // The first format lacks these.
		objects = append(append(objects, c.handWriteTrigger()), c.statisticsObjects()...)
	} else {
		objects = slices.DeleteFunc(objects, func(s schemaObject) bool { return s.name == newReceipt })
	}
	return slices.DeleteFunc(objects, func(s schemaObject) bool {
		return slices.ContainsFunc(rows, func(r Row) bool {
			return r[0] == s.name && (!exact || slices.Equal(strings.Fields(r[1]), strings.Fields(s.definition)))
		})
	}), nil
}

// installTriggers leaves intact ones alone, since on Postgres dropping one waits for every reader of the lake.
func (c *Catalog) installTriggers(ctx context.Context, tx *sql.Tx) error {
	damaged, err := c.damaged(ctx, func(ctx context.Context, query string) ([]Row, error) { return QueryRows(ctx, tx, query) }, true)
	if err != nil {
		return err
	}
	for _, s := range damaged {
		if _, err := tx.ExecContext(ctx, s.install); err != nil {
			return fmt.Errorf("install %s in the catalog: %w", s.name, err)
		}
	}
	return c.recoverReceipts(ctx, tx)
}

// recoverReceipts inserts again each managed commit that was made while the triggers were missing, so that they fire. Such
// commits all took the same sequence number, so each gets the next one.
func (c *Catalog) recoverReceipts(ctx context.Context, tx *sql.Tx) error {
	changes, receipts := c.qualify("ducklake_snapshot_changes"), c.qualify("millrace_receipts")
	rows, err := QueryRows(ctx, tx, fmt.Sprintf(`SELECT snapshot_id, commit_extra_info, changes_made, commit_message FROM %s WHERE %s
		AND snapshot_id IN (SELECT snapshot_id FROM %s EXCEPT SELECT snapshot_id FROM %s) ORDER BY snapshot_id`,
		changes, strings.ReplaceAll(isManagedCommit, "NEW.", ""), c.qualify("ducklake_snapshot"), receipts))
	if err != nil {
		return err
	}
	for _, r := range rows {
		s, err := parseCommitInfo(r[1])
		if err != nil {
			return fmt.Errorf("read the receipt in snapshot %s: %w", r[0], err)
		}
		lost, err := c.lostReceipts(ctx, tx, r.Int(0), s)
		if err != nil {
			return err
		} else if len(lost) == 0 {
			continue
		}
		if _, err := tx.ExecContext(ctx, fmt.Sprintf(`DELETE FROM %s WHERE snapshot_id = %d;
			INSERT INTO %[1]s (snapshot_id, changes_made, author, commit_message, commit_extra_info) VALUES (%[2]d, %s, %s, %s, %s)`,
			changes, r.Int(0), Literal(r[2]), Literal(Author), Literal(r[3]), Literal(s.WithReceipts(lost).String()))); err != nil {
			return fmt.Errorf("recover the receipt of snapshot %s: %w", r[0], err)
		}
	}
	return nil
}

// lostReceipts gives those of a commit's receipts that the catalog should have and lacks, each with its table's next sequence number.
func (c *Catalog) lostReceipts(ctx context.Context, tx *sql.Tx, snapshot int64, info CommitInfo) (lost []*Receipt, err error) {
	for _, r := range info.receipts() {
		if r.TableUnchanged {
			if has, err := c.hasReceipt(ctx, tx, CommitInfo{Origin: info.Origin, Receipt: r}); err != nil {
				return nil, err
			} else if has {
				continue
			}
		}
		state, err := QueryRow(ctx, tx, fmt.Sprintf("SELECT (SELECT max(sequence) FROM %s WHERE target = %s), (SELECT min(begin_snapshot) FROM %s WHERE table_id IN (%s))",
			c.qualify("millrace_receipts"), Literal(r.Target), c.qualify("ducklake_table"), c.tableIDQuery(Literal(r.Schema), Literal(r.Table))))
		if err != nil {
			return nil, err
		}
		// A table that has been dropped since has forgotten its inputs.
		if state[1] != "" && state.Int(1) <= snapshot {
			r.Sequence, lost = state.Int(0)+1, append(lost, r)
		}
	}
	return lost, nil
}

// copyReceipt is the statement by which a trigger turns a commit's info into a
// receipt. The field function gives the SQL that reads one field of the info.
func (c *Catalog) copyReceipt(field func(name string) string) string {
	// A receipt names a snapshot only if that changed its table.
	values := []string{"(" + c.tableIDQuery(field("schema"), field("table")) + ")", "CASE WHEN " + field("table_unchanged") + " IS NULL THEN NEW.snapshot_id END"}
	for _, name := range []string{"target", "part", "input", "versions", "run"} {
		values = append(values, field(name))
	}
	for _, name := range []string{"sequence", "attempt", "inserted", "updated", "deleted"} {
		values = append(values, "CAST("+field(name)+" AS BIGINT)")
	}
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", c.qualify("millrace_receipts"), receiptColumns, strings.Join(values, ", "))
}

// copyObjects is the statement by which a trigger notes the objects that a commit's info lists, which are the values of elements.
func (c *Catalog) copyObjects(field func(name string) string, elements string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), %s, '%s', value, NEW.snapshot_id FROM %s",
		c.qualify("millrace_inputs"), c.tableIDQuery(field("schema"), field("table")), field("part"), objectInput, elements)
}

// copyRestored is the statement by which a trigger gives a restored table the inputs that its rows came from.
func (c *Catalog) copyRestored(field func(name string) string) string {
	const columns = "part, input, versions, snapshot_id"
	then := fmt.Sprintf("table_id = CAST(%s AS BIGINT) AND snapshot_id <= CAST(%s AS BIGINT)", field("restored_table"), field("restored_snapshot"))
	return fmt.Sprintf(`INSERT INTO %[1]s SELECT (%[2]s), %[3]s FROM (SELECT %[3]s FROM %[1]s WHERE %[4]s
		UNION ALL SELECT %[3]s FROM %[5]s WHERE %[4]s) AS taken`,
		c.qualify("millrace_inputs"), c.tableIDQuery(field("schema"), field("table")), columns, then, c.qualify("millrace_receipts"))
}

// isManagedCommit is true of the new row of ducklake_snapshot_changes when it carries a receipt.
const isManagedCommit = `NEW.author = '` + Author + `' AND NEW.commit_extra_info LIKE '{"format":%"sequence":%'`

// isRewrite is true of it when compaction has left a table's rows as they were.
const isRewrite = `NEW.author = '` + Author + `' AND NEW.commit_extra_info LIKE '{"format":%"keeps":{"table":%'`

func sqliteTrigger(name, event, table, when string, statements ...string) schemaObject {
	definition := fmt.Sprintf("CREATE TRIGGER %s AFTER %s ON %s WHEN %s BEGIN %s; END", name, event, table, when, strings.Join(statements, "; "))
	return schemaObject{name, definition, "DROP TRIGGER IF EXISTS " + name + "; " + definition}
}

// newReceipt is the SQLite view into which each receipt of a commit is inserted.
const newReceipt = "millrace_new_receipt"

// sqliteProcedure is an empty view whose trigger runs statements for each row that is inserted, since a SQLite trigger has no loop.
func sqliteProcedure(name string, statements ...string) schemaObject {
	definition := fmt.Sprintf("CREATE TRIGGER %[1]s INSTEAD OF INSERT ON %[1]s BEGIN %s; END", name, strings.Join(statements, "; "))
	return schemaObject{name, definition, fmt.Sprintf("DROP VIEW IF EXISTS %[1]s; CREATE VIEW %[1]s AS SELECT 0 AS snapshot_id, '' AS commit_extra_info LIMIT 0; %s", name, definition)}
}

func (c *Catalog) sqliteObjects() []schemaObject {
	// As a subquery a field is read once. SQLite would otherwise go through the whole info for each row that it is compared with.
	field := func(name string) string { return "(SELECT json_extract(NEW.commit_extra_info, '$." + name + "'))" }
	trigger := func(name, when string, statements ...string) schemaObject {
		return sqliteTrigger(name, "INSERT", "ducklake_snapshot_changes", when, statements...)
	}
	return []schemaObject{
		trigger("millrace_receipt", isManagedCommit,
			"INSERT INTO "+newReceipt+" SELECT NEW.snapshot_id, NEW.commit_extra_info WHERE "+field("target")+" IS NOT NULL",
			"INSERT INTO "+newReceipt+" SELECT NEW.snapshot_id, value FROM json_each(NEW.commit_extra_info, '$.tables')"),
		sqliteProcedure(newReceipt, c.copyReceipt(field), c.copyObjects(field, "json_each(NEW.commit_extra_info, '$.objects')"),
			c.copyPositions(field, "json_each(NEW.commit_extra_info, '$.positions')"), c.copyProvenance(field), c.copyRenamed(field), c.copyQuarantinedInput(field),
			c.copyShadowInputs(field, "json_each(NEW.commit_extra_info, '$.shadow.inputs')"), c.copyShadowProvenance(field, "json_each(NEW.commit_extra_info, '$.shadow.partitions')")),
		trigger("millrace_restore", isManagedCommit+" AND "+field("restored_table")+" IS NOT NULL", c.copyRestored(field), c.copyRestoredPositions(field), c.copyRestoredProvenance(field),
			c.copyRestoredHandWrites(field)),
		trigger("millrace_version", isRewrite,
			fmt.Sprintf("INSERT INTO millrace_versions VALUES (%s, NEW.snapshot_id, %s)", field("keeps.table"), field("keeps.version"))),
	}
}

// postgresObjects also fix two faults that show when writers overlap: a
// process that pauses inside its commit would block every other, and two deletes
// from one file would both commit and double its rows.
func (c *Catalog) postgresObjects() []schemaObject {
	field := func(name string) string { return "(stamp ->> '" + name + "')" }
	index := func(name, on string) schemaObject {
		return schemaObject{name, "", fmt.Sprintf("DROP INDEX IF EXISTS public.%s; CREATE UNIQUE INDEX %[1]s ON public.%s", name, on)}
	}
	return []schemaObject{
		index("millrace_receipts_pkey", "millrace_receipts (target, sequence)"),
		index("millrace_one_delete_file", "ducklake_delete_file (data_file_id) WHERE end_snapshot IS NULL"),
		postgresTrigger("millrace_receipt", "AFTER INSERT", "ducklake_snapshot_changes", isManagedCommit, fmt.Sprintf(`
			DECLARE info jsonb := NEW.commit_extra_info; stamp jsonb;
			BEGIN
				FOR stamp IN SELECT jsonb_array_elements(coalesce(info -> 'tables', jsonb_build_array(info))) LOOP
					%s ON CONFLICT DO NOTHING;
					IF NOT FOUND THEN
						RAISE EXCEPTION 'another writer of the table was first';
					END IF;
					IF stamp -> 'objects' IS NOT NULL THEN %s; END IF;
					IF stamp -> 'positions' IS NOT NULL THEN %s; END IF;
					IF stamp -> 'restored_table' IS NOT NULL THEN %s; %s; %s; %s; END IF;
					IF stamp -> 'shadow' IS NOT NULL THEN %s; %s; END IF;
					%s;
					IF stamp -> 'renamed_to' IS NOT NULL THEN %s; END IF;
					IF stamp -> 'table_unchanged' IS NOT NULL THEN %s; END IF;
				END LOOP;
				RETURN NULL;
			END`, c.copyReceipt(field), c.copyObjects(field, "jsonb_array_elements_text(stamp -> 'objects')"),
			c.copyPositions(field, "jsonb_array_elements(stamp -> 'positions')"),
			c.copyRestored(field), c.copyRestoredPositions(field), c.copyRestoredProvenance(field), c.copyRestoredHandWrites(field),
			c.copyShadowInputs(field, "jsonb_array_elements(stamp -> 'shadow' -> 'inputs')"),
			c.copyShadowProvenance(field, "jsonb_array_elements(stamp -> 'shadow' -> 'partitions')"), c.copyProvenance(field), c.copyRenamed(field), c.copyQuarantinedInput(field))),
		postgresTrigger("millrace_version", "AFTER INSERT", "ducklake_snapshot_changes", isRewrite, `
			DECLARE kept jsonb := NEW.commit_extra_info::jsonb -> 'keeps';
			BEGIN
				INSERT INTO public.millrace_versions VALUES ((kept ->> 'table')::bigint, NEW.snapshot_id, (kept ->> 'version')::bigint);
				RETURN NULL;
			END`),
		postgresTrigger("millrace_limit_stall", "BEFORE INSERT", "ducklake_snapshot", "true", fmt.Sprintf(`
			BEGIN
				PERFORM set_config('idle_in_transaction_session_timeout', '%d', true);
				RETURN NEW;
			END`, stallLimit.Milliseconds())),
	}
}

func postgresTrigger(name, event, table, when, body string) schemaObject {
	return schemaObject{name, body, fmt.Sprintf(`
		CREATE OR REPLACE FUNCTION public.%[1]s() RETURNS trigger LANGUAGE plpgsql AS $$ %[5]s $$;
		DO $$ BEGIN
			IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'public.%[3]s'::regclass AND tgname = '%[1]s') THEN
				CREATE TRIGGER %[1]s %[2]s ON public.%[3]s FOR EACH ROW WHEN (%[4]s) EXECUTE FUNCTION public.%[1]s();
			END IF;
		END $$;
		ALTER TABLE public.%[3]s ENABLE TRIGGER %[1]s`, name, event, table, when, body)}
}
