package batches

import (
	"cmp"
	"context"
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
	lastTable  = "temp.main._millrace_last"
	stepsTable = "_millrace_steps"
)

// PlanWrite sets a managed write up for CDC changes, and reports whether there is nothing to write.
// If it sets write.Mirror, it has made trigger_events, and Define must not be called.
func (e *Events) PlanWrite(ctx context.Context, conn *sql.Conn, body *sqltext.Managed, write *lake.Write) (needless bool, err error) {
	if !e.Changes {
		return false, nil
	}
	// The columns follow the source's unless the script says otherwise. Only a plain mirror has no use for a dropped one.
	if write.Strategy.Properties().Upserts {
		write.OnSchemaChange = cmp.Or(write.OnSchemaChange, "sync")
	} else if write.OnSchemaChange = cmp.Or(write.OnSchemaChange, "add"); !write.Strategy.Properties().KeepsHistory {
		return false, nil
	}
	r := reduction{conn: conn, history: write.Strategy.Properties().KeepsHistory}
	if r.changes, err = readChanges(e.Batches); err != nil {
		return false, err
	}
	if r.query, err = mirror.Read(body.Query, write.Keys); err != nil {
		return false, err
	}
	if !slices.EqualFunc(r.Key, r.query.Key, strings.EqualFold) {
		return true, nil // The batch is from before an edit of the script, and the edit brings a new copy.
	}
	for i, name := range write.Keys {
		if !strings.EqualFold(name, r.Key[i]) && slices.ContainsFunc(r.table().Columns, func(c cdc.Column) bool {
			return strings.EqualFold(c.Name, name) && slices.Contains(r.query.Outputs(c.Name), c.Name)
		}) {
			return false, diagnostic.ScriptError.Errorf("the query has two columns named %s, which is its key", name).WithLine(body.Query.Line).WithFix("EXCLUDE one")
		}
	}
	if write.Mirror, err = r.reduce(ctx); err == nil && write.Mirror.Steps != "" {
		body.Query = r.query.WithColumn(lake.StepColumn)
	}
	return false, err
}

// reduction turns changes into the rows that they leave, as trigger_events, and the steps by which a mirror follows.
//
// A step is what one change does to one key. A change of the key is two steps: the old key's comes first, as if to delete it.
// Steps are numbered in order, and the even ones have a row. Keys are compared as stored, since a value has one spelling.
type reduction struct {
	changes
	conn    *sql.Conn
	query   *mirror.Query
	history bool
	// lastTruncate is the rowid of the last truncate, before which no change counts, or -1. SCD type 2 keeps them all.
	lastTruncate int64
}

func (r reduction) reduce(ctx context.Context) (*lake.Mirror, error) {
	table := r.table()
	m := &lake.Mirror{Copy: !r.CopiedAt.IsZero(), At: r.CopiedAt, AddedDefaults: map[string]string{}}
	for _, c := range table.Columns {
		for _, output := range r.query.Outputs(c.Name) {
			if c.Before != nil {
				m.AddedDefaults[output] = c.Cast(sqltext.QuoteString(*c.Before))
			}
		}
	}
	all := r.inOrder(r.inLatestSchema, "lsn", "n")
	if m.Copy || !r.Revises && !r.history {
		return m, defineView(ctx, r.conn, fmt.Sprintf("SELECT %s FROM (%s) AS stored", strings.Join(castColumns(table, storedColumn), ", "), all))
	}
	if err := r.exec(ctx, "CREATE TEMP TABLE %s AS %s", changesTable, all); err != nil {
		return nil, err
	}
	var firstTruncate sql.NullTime
	if err := r.conn.QueryRowContext(ctx, `SELECT coalesce(max(rowid), -1), arg_min("at", rowid) FROM `+changesTable+` WHERE op = 'truncate'`).Scan(&r.lastTruncate, &firstTruncate); err != nil {
		return nil, err
	}
	m.Truncated, m.At, m.Steps = firstTruncate.Valid, firstTruncate.Time, stepsTable
	group := r.eachKey("k%d")
	if r.history {
		group, r.lastTruncate = group+", lsn", -1
	}
	steps := r.steps()
	if r.history && m.Truncated {
		steps = r.stepsWithTruncates()
	}
	if err := r.exec(ctx, `CREATE TEMP TABLE %s AS SELECT max(step) AS step, max("at") AS "at", %s FROM (%s) GROUP BY %s`,
		lastTable, r.eachKey("k%d"), steps, group); err != nil {
		return nil, err
	}
	omitted, err := r.traceUnchanged(ctx)
	if err != nil {
		return nil, err
	}
	for _, i := range omitted {
		m.UnchangedColumns = append(m.UnchangedColumns, r.query.Outputs(table.Columns[i].Name)...)
	}
	if err := r.defineSteps(ctx, omitted); err != nil {
		return nil, err
	}
	return m, r.defineRows(ctx, omitted)
}

func (r reduction) exec(ctx context.Context, format string, args ...any) error {
	return exec(ctx, r.conn, fmt.Sprintf(format, args...))
}

// inLatestSchema gives a row the columns that were added after it. old<i> is the i-th column of a key that was changed.
func (r reduction) inLatestSchema(s schema) []string {
	selected := []string{"op", "lsn", "n", `"at"`, "unchanged"}
	for i, c := range r.table().Columns {
		value := "CAST(NULL AS VARCHAR)"
		if then := s.Index(c.Name); then >= 0 {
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

// eachKey repeats some SQL for each column of the key. %d stands for its place in the key, and %c for that in the table.
func (r reduction) eachKey(format string) string {
	parts := make([]string, len(r.Key))
	for i, name := range r.Key {
		parts[i] = strings.NewReplacer("%d", fmt.Sprint(i), "%c", fmt.Sprint(r.table().Index(name))).Replace(format)
	}
	return strings.Join(parts, ", ")
}

// steps gives a query of the steps. arrives says that the key gets a new row there, by an insert or a change of key.
func (r reduction) steps() string {
	return fmt.Sprintf(`
		SELECT rowid * 2 + 2 AS step, lsn, "at", op = 'insert' OR old0 IS NOT NULL AS arrives, unchanged, %[3]s FROM %[1]s WHERE rowid > %[2]d AND op <> 'truncate'
		UNION ALL SELECT rowid * 2 + 1, lsn, "at", false, NULL, %[4]s FROM %[1]s WHERE rowid > %[2]d AND old0 IS NOT NULL`,
		changesTable, r.lastTruncate, r.eachKey("c%c AS k%d"), r.eachKey("old%d"))
}

// stepsWithTruncates adds a step for every key at the first truncate, and at each later one for the keys that changed since the one before.
func (r reduction) stepsWithTruncates() string {
	return fmt.Sprintf(`
		WITH steps AS (%[1]s), truncates AS (SELECT rowid * 2 + 1 AS step, lsn, "at" FROM %[2]s WHERE op = 'truncate')
		SELECT step, lsn, "at", %[3]s FROM steps
		UNION ALL SELECT t.*, %[3]s FROM steps, (FROM truncates ORDER BY step LIMIT 1) AS t
		UNION ALL SELECT t.*, %[3]s FROM steps ASOF JOIN truncates AS t ON steps.step < t.step`,
		r.steps(), changesTable, r.eachKey("k%d"))
}

func (r reduction) defineSteps(ctx context.Context, omitted []int) error {
	table := r.table()
	selected, from := []string{"step", `CAST("at" AS TIMESTAMP) AS "at"`}, lastTable
	for i, name := range r.Key {
		key := table.Columns[table.Index(name)]
		if selected = append(selected, fmt.Sprintf("%s AS key%d", key.Cast(fmt.Sprintf("k%d", i)), i)); len(omitted) > 0 {
			selected = append(selected, fmt.Sprintf("%s AS origin%d", key.Cast(fmt.Sprintf("first%d", i)), i))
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
	return r.exec(ctx, "CREATE TEMP TABLE %s AS SELECT %s FROM %s", stepsTable, strings.Join(selected, ", "), from)
}

func (r reduction) defineRows(ctx context.Context, omitted []int) error {
	steps, joins := lastTable, ""
	for _, i := range omitted {
		steps = tracedTable
		joins += fmt.Sprintf(" LEFT JOIN %s AS earlier%d ON earlier%[2]d.rowid * 2 + 2 = s.sent%[2]d", changesTable, i)
	}
	values := castColumns(r.table(), func(i int) string {
		if slices.Contains(omitted, i) {
			return fmt.Sprintf("earlier%d.c%[1]d", i)
		}
		return storedColumn(i)
	})
	return defineView(ctx, r.conn, fmt.Sprintf("SELECT %s, s.step AS %s FROM %s AS stored JOIN %s AS s ON stored.rowid * 2 + 2 = s.step%s WHERE stored.op <> 'delete'",
		strings.Join(values, ", "), lake.StepColumn, changesTable, steps, joins))
}

// tracedTable says of each step which earlier one last had the value of column i, as sent<i>.
// If none did, the mirror has it, under the key with which the row first appears: first<i>.
const tracedTable = "temp.main._millrace_traced"

// traceUnchanged finds the values that updates left out, such as Postgres's TOAST values, and gives the positions of their columns.
//
// A span is the run of steps that a row has under one key, and its number is that of its first step. A change of
// key ends one span and starts the next in the following step, so each row's spans can be chained to its first.
func (r reduction) traceUnchanged(ctx context.Context) (omitted []int, err error) {
	table := r.table()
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
	if err := r.exec(ctx, `CREATE TEMP TABLE %[1]s AS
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
func (r reduction) checkComputable(ctx context.Context, column int) error {
	table := r.table()
	name, lacking := table.Columns[column].Name, false
	if !r.query.Computes(name) {
		return nil
	}
	err := r.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT EXISTS (FROM %s WHERE step %% 2 = 0 AND sent%d IS NULL)", tracedTable, column)).Scan(&lacking)
	if err != nil || !lacking {
		return err
	}
	return diagnostic.ScriptError.Errorf("the query computes from %s.%s, and an update came without that value", table, name).
		WithFixf("compute it in a second node that reads the table; until then, %s gets past this update", diagnostic.Resync.Action()).WithoutRetry()
}
