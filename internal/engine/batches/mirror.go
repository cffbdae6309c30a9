package batches

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/mirror"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// changesTable holds the changes as they were stored. Its rowid is their order.
	changesTable = "temp.main._millrace_changes"
	// lastTable has the last step of each key, or for SCD type 2 its last in each transaction.
	lastTable = "temp.main._millrace_last"
)

// reduction turns changes into the rows that they leave, as trigger_events, and the steps by which a mirror follows.
//
// A step is what one change does to one key. A change of the key is two steps: the old key's comes first, as if to delete it.
// Steps are numbered in order, and the even ones have a row. Keys are compared as stored, since a value has one spelling.
type reduction struct {
	*changes
	to      *Destination
	conn    *sql.Conn
	query   *mirror.Query
	history bool
	// lastTruncate is the rowid of the last truncate, before which no change counts, or -1. SCD type 2 keeps them all.
	lastTruncate int64
}

// plan makes trigger_events, and describes its write. keys are the script's, or none if each table has its own.
// The part has no Mirror if the changes are from before an edit of the script, since that brings a new copy.
func (r *reduction) plan(ctx context.Context, keys []string) (part lake.Part, err error) {
	line := r.to.query.Line
	if r.query, err = mirror.Read(r.to.query, keys); err != nil || len(keys) > 0 && !slices.EqualFunc(r.Key, r.query.Key, strings.EqualFold) {
		return part, err
	}
	part.Keys = slices.Clone(keys)
	for i, column := range r.Key {
		if outputs := r.query.Outputs(column); len(keys) == 0 && len(outputs) == 0 {
			return part, diagnostic.ScriptError.Errorf("the query does not pass on %s, which is in the table's key", column).WithLine(line).
				WithFix("select it as it is, or add the table to exclude_tables").WithoutRetry()
		} else if len(keys) == 0 {
			part.Keys = append(part.Keys, outputs[len(outputs)-1])
		}
		if name := part.Keys[i]; !strings.EqualFold(name, column) && slices.ContainsFunc(r.table.Columns, func(c cdc.Column) bool {
			return strings.EqualFold(c.Name, name) && slices.Contains(r.query.Outputs(c.Name), c.Name)
		}) {
			return part, diagnostic.ScriptError.Errorf("the query has two columns named %s, which is its key", name).WithLine(line).WithFix("EXCLUDE one")
		}
	}
	part.Mirror = &lake.Mirror{Copy: r.isCopy(), At: r.CopiedAt}
	return part, r.reduce(ctx, part.Mirror)
}

func (r *reduction) reduce(ctx context.Context, m *lake.Mirror) error {
	queries := make([]string, len(r.schemas))
	for i, s := range r.schemas {
		queries[i] = fmt.Sprintf("SELECT %s FROM %s", strings.Join(r.inLatestSchema(i), ", "), r.scan(s))
	}
	all := inOrder(queries, "lsn", "n")
	// Each row of a copy, or of a batch of inserts, is the last of its key.
	if r.onlyCopy || !r.Revises && !r.history {
		return r.defineRows(ctx, m, "", "("+all+") AS stored")
	}
	if err := r.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS %s", changesTable, all); err != nil {
		return err
	}
	var firstTruncate sql.NullTime
	if err := r.conn.QueryRowContext(ctx, `SELECT coalesce(max(rowid), -1), arg_min("at", rowid) FROM `+changesTable+` WHERE op = 'truncate'`).Scan(&r.lastTruncate, &firstTruncate); err != nil {
		return err
	}
	m.Truncated, m.At, m.Steps = firstTruncate.Valid, firstTruncate.Time, "_millrace_steps_"+rand.Text()
	group := r.eachKey("k%d")
	if r.history {
		group, r.lastTruncate = group+", lsn", -1
	}
	steps := r.steps()
	if r.history && m.Truncated {
		steps = r.stepsWithTruncates()
	}
	if err := r.exec(ctx, `CREATE OR REPLACE TEMP TABLE %s AS SELECT max(step) AS step, max("at") AS "at", %s FROM (%s) GROUP BY %s`,
		lastTable, r.eachKey("k%d"), steps, group); err != nil {
		return err
	}
	omitted, err := r.traceUnchanged(ctx)
	if err != nil {
		return err
	}
	for _, i := range omitted {
		m.UnchangedColumns = append(m.UnchangedColumns, r.query.Outputs(r.table.Columns[i].Name)...)
	}
	if err := r.defineSteps(ctx, m.Steps, omitted); err != nil {
		return err
	}
	return r.defineLastRows(ctx, m, omitted)
}

func (r *reduction) exec(ctx context.Context, format string, args ...any) error {
	return exec(ctx, r.conn, fmt.Sprintf(format, args...))
}

// inLatestSchema gives a row the columns that were added after it. old<i> is the i-th column of a key that was changed.
func (r *reduction) inLatestSchema(at int) []string {
	s := r.schemas[at]
	selected := []string{"op", "lsn", "n", `"at"`, "unchanged"}
	for i, c := range r.table.Columns {
		value := "CAST(NULL AS VARCHAR)"
		if then := s.Index(c.Name); then >= 0 && !r.isAddedAfter(at, c.Name) {
			value = storedColumn(then)
		} else if c.Before != nil {
			value = sqltext.QuoteString(*c.Before)
		}
		selected = append(selected, fmt.Sprintf("%s AS c%d", value, i))
	}
	for i, name := range r.Key {
		selected = append(selected, fmt.Sprintf("o%d AS old%d", s.Index(name), i))
	}
	return selected
}

// isAddedAfter is true of a column that one of the schemas lacks, from the one at a position up to the latest.
func (r *reduction) isAddedAfter(at int, column string) bool {
	return slices.ContainsFunc(r.schemas[at:max(at, slices.Index(r.schemas, r.latest))], func(s *schema) bool { return s.Index(column) < 0 })
}

// eachKey repeats some SQL for each column of the key. %d stands for its place in the key, and %c for that in the table.
func (r *reduction) eachKey(format string) string {
	parts := make([]string, len(r.Key))
	for i, name := range r.Key {
		parts[i] = strings.NewReplacer("%d", fmt.Sprint(i), "%c", fmt.Sprint(r.table.Index(name))).Replace(format)
	}
	return strings.Join(parts, ", ")
}

// steps gives a query of the steps. arrives says that the key gets a new row there, by an insert or a change of key.
func (r *reduction) steps() string {
	return fmt.Sprintf(`
		SELECT rowid * 2 + 2 AS step, lsn, "at", op = 'insert' OR old0 IS NOT NULL AS arrives, unchanged, %[3]s FROM %[1]s WHERE rowid > %[2]d AND op <> 'truncate'
		UNION ALL SELECT rowid * 2 + 1, lsn, "at", false, NULL, %[4]s FROM %[1]s WHERE rowid > %[2]d AND old0 IS NOT NULL`,
		changesTable, r.lastTruncate, r.eachKey("c%c AS k%d"), r.eachKey("old%d"))
}

// stepsWithTruncates adds a step for every key at the first truncate, and at each later one for the keys that changed since the one before.
func (r *reduction) stepsWithTruncates() string {
	return fmt.Sprintf(`
		WITH steps AS (%[1]s), truncates AS (SELECT rowid * 2 + 1 AS step, lsn, "at" FROM %[2]s WHERE op = 'truncate')
		SELECT step, lsn, "at", %[3]s FROM steps
		UNION ALL SELECT t.*, %[3]s FROM steps, (FROM truncates ORDER BY step LIMIT 1) AS t
		UNION ALL SELECT t.*, %[3]s FROM steps ASOF JOIN truncates AS t ON steps.step < t.step`,
		r.steps(), changesTable, r.eachKey("k%d"))
}

func (r *reduction) defineSteps(ctx context.Context, stepsTable string, omitted []int) error {
	table := r.table
	selected, from := []string{"step", `CAST("at" AS TIMESTAMP) AS "at"`}, lastTable
	for i, name := range r.Key {
		// Every key that a step names is that of some step in lastTable.
		stored := fmt.Sprintf("k%d", i)
		typed, err := r.to.typeColumns(ctx, r.conn, table.Columns[table.Index(name):][:1], func(int) string { return stored }, lastTable)
		if err != nil {
			return err
		}
		if selected = append(selected, fmt.Sprintf("%s AS key%d", typed[0].Cast(stored), i)); len(omitted) > 0 {
			selected = append(selected, fmt.Sprintf("%s AS origin%d", typed[0].Cast(fmt.Sprintf("first%d", i)), i))
		}
	}
	if len(omitted) > 0 {
		kept := []string{"CAST(NULL AS VARCHAR)"}
		for _, i := range omitted {
			for _, output := range r.query.Outputs(table.Columns[i].Name) {
				kept = append(kept, fmt.Sprintf("CASE WHEN sent%d IS NULL THEN %s END", i, sqltext.QuoteString(output)))
			}
		}
		selected = append(selected, fmt.Sprintf("list_filter([%s], lambda name: name IS NOT NULL) AS kept", strings.Join(kept, ", ")))
		from += " LEFT JOIN " + tracedTable + " USING (step)"
	}
	return r.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT %s FROM %s", stepsTable, strings.Join(selected, ", "), from)
}

// defineLastRows makes trigger_events of the rows of the steps in lastTable.
func (r *reduction) defineLastRows(ctx context.Context, m *lake.Mirror, omitted []int) error {
	steps, joins := lastTable, ""
	for _, i := range omitted {
		steps = tracedTable
		joins += fmt.Sprintf(" LEFT JOIN %s AS earlier%d ON earlier%[2]d.rowid * 2 + 2 = s.sent%[2]d", changesTable, i)
	}
	values := make([]string, len(r.table.Columns))
	for i := range values {
		if values[i] = storedColumn(i); slices.Contains(omitted, i) {
			values[i] = fmt.Sprintf("earlier%d.c%[1]d AS c%[1]d", i)
		}
	}
	rows := fmt.Sprintf("SELECT %s, s.step FROM %s AS stored JOIN %s AS s ON stored.rowid * 2 + 2 = s.step%s WHERE stored.op <> 'delete'", strings.Join(values, ", "), changesTable, steps, joins)
	if r.query.Filtered {
		// This keeps DuckDB from moving the filter, with its casts, to values that later changes have replaced.
		rows += " OFFSET 0"
	}
	return r.defineRows(ctx, m, ", stored.step AS "+lake.StepColumn, "("+rows+") AS stored")
}

// defineRows makes trigger_events of a relation of stored values, and of some more columns.
func (r *reduction) defineRows(ctx context.Context, m *lake.Mirror, more, relation string) error {
	columns, err := r.to.typeColumns(ctx, r.conn, r.table.Columns, storedColumn, relation)
	if err != nil {
		return err
	}
	m.AddedDefaults = map[string]string{}
	for _, c := range columns {
		for _, output := range r.query.Outputs(c.Name) {
			if c.Before != nil {
				m.AddedDefaults[output] = c.Cast(sqltext.QuoteString(*c.Before))
			}
			if r.isAddedAfter(0, c.Name) {
				m.Added = append(m.Added, output)
			}
		}
	}
	return defineView(ctx, r.conn, fmt.Sprintf("SELECT %s%s FROM %s", castColumns(columns, storedColumn), more, relation))
}

// tracedTable says of each step which earlier one last had the value of column i, as sent<i>.
// If none did, the mirror has it, under the key with which the row first appears: first<i>.
const tracedTable = "temp.main._millrace_traced"

// traceUnchanged finds the values that updates left out, such as Postgres's TOAST values, and gives the positions of their columns.
//
// A span is the run of steps that a row has under one key, and its number is that of its first step. A change of
// key ends one span and starts the next in the following step, so each row's spans can be chained to its first.
func (r *reduction) traceUnchanged(ctx context.Context) (omitted []int, err error) {
	table := r.table
	var sent []string
	for i, c := range table.Columns {
		if slices.Contains(r.Unchanged, c.Name) {
			omitted = append(omitted, i)
			sent = append(sent, fmt.Sprintf("max(step) FILTER (step %% 2 = 0 AND list_contains(unchanged, %s) IS NOT true) OVER so_far AS sent%d", sqltext.QuoteString(c.Name), i))
		}
	}
	if len(omitted) == 0 {
		return nil, nil
	}
	if err := r.exec(ctx, `CREATE OR REPLACE TEMP TABLE %[1]s AS
		WITH RECURSIVE spans AS MATERIALIZED (
			SELECT *, coalesce(max(step) FILTER (arrives) OVER under_key, min(step) OVER under_key) AS span FROM (%[2]s)
			WINDOW under_key AS (PARTITION BY %[3]s ORDER BY step)),
		moves AS MATERIALIZED (SELECT span AS left_span, step + 1 AS next_span FROM spans WHERE step %% 2 = 1),
		chains AS (
			SELECT next_span AS span, left_span AS first_span FROM moves WHERE left_span NOT IN (SELECT next_span FROM moves)
			UNION ALL SELECT next_span, first_span FROM chains JOIN moves ON left_span = span)
		FROM (
			SELECT step, %[4]s, %[5]s FROM spans LEFT JOIN chains USING (span)
			WINDOW so_far AS (PARTITION BY coalesce(first_span, span) ORDER BY step))
		SEMI JOIN %[6]s USING (step)`,
		tracedTable, r.steps(), r.eachKey("k%d"), strings.Join(sent, ", "), r.eachKey("first_value(k%d) OVER so_far AS first%d"), lastTable); err != nil {
		return nil, err
	}
	for _, i := range omitted {
		if err := r.checkComputable(ctx, i); err != nil {
			return nil, err
		}
	}
	return omitted, nil
}

// checkComputable catches what the check at the start cannot: a short value that a very wide row has pushed out, or an identity that has changed since.
func (r *reduction) checkComputable(ctx context.Context, column int) error {
	table := r.table
	name, lacking := table.Columns[column].Name, false
	if !r.query.Computes(name) {
		return nil
	}
	err := r.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT EXISTS (FROM %s WHERE step %% 2 = 0 AND sent%d IS NULL)", tracedTable, column)).Scan(&lacking)
	if err != nil || !lacking {
		return err
	}
	return diagnostic.ScriptError.Errorf("the query computes from %s.%s, and an update came without that value", table, name).
		WithFixf("compute it in a second node that reads the table; until then, %s gets past this update", r.to.write.Resync()).WithoutRetry()
}
