package session

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/internal/sql/mirror"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// changesTable holds the changes as they were stored. Its rowid is their order.
	changesTable = "temp.main._millrace_changes"
	// lastTable has the touches that count: the last of each key, or for a history its last in each transaction.
	lastTable  = "temp.main._millrace_last"
	stepsTable = "_millrace_steps"
)

// planChanges sets a managed write up for Postgres changes. It reports whether there is nothing to write.
func (s *session) planChanges(ctx context.Context, body *sqltext.Managed, write *lake.Write) (needless bool, err error) {
	if s.Events == nil || s.Events.Kind != postgresKind {
		return false, nil
	}
	// The columns follow the source's unless the script says otherwise. Only a plain mirror has no use for a dropped one.
	if write.Strategy.Properties().Upserts {
		write.OnSchemaChange = cmp.Or(write.OnSchemaChange, "sync")
	} else if write.OnSchemaChange = cmp.Or(write.OnSchemaChange, "add"); !write.Strategy.Properties().KeepsHistory {
		return false, nil
	}
	r := reduction{session: s, history: write.Strategy.Properties().KeepsHistory}
	if r.changes, err = readChanges(s.Events.Batches); err != nil {
		return false, err
	}
	if r.query, err = mirror.Read(body.Query, write.Keys); err != nil {
		return false, err
	}
	if !slices.EqualFunc(r.Key, r.query.Key, strings.EqualFold) {
		return true, nil // The batch is from before an edit of the script, and the edit brings a new copy.
	}
	for i, name := range write.Keys {
		if !strings.EqualFold(name, r.Key[i]) && slices.ContainsFunc(r.table().Columns, func(c postgres.Column) bool {
			return strings.EqualFold(c.Name, name) && slices.Contains(r.query.Outputs(c.Name), c.Name)
		}) {
			return false, diagnostic.ScriptError.Errorf("the query has two columns named %s, which is its key", name).WithLine(body.Query.Line).WithFix("EXCLUDE one")
		}
	}
	s.Events = nil // The reduction makes trigger_events.
	if write.Mirror, err = r.reduce(ctx); err == nil && write.Mirror.Steps != "" {
		body.Query = r.query.Carrying(lake.StepColumn)
	}
	return false, err
}

// reduction turns changes into the rows that they leave, as trigger_events, and the steps by which a mirror follows.
//
// A change touches its key. One that changes the key touches the old key first, as if to delete it. Touches are numbered
// in order as steps, of which the even ones have a row. Keys are compared as stored, since a value has one spelling.
type reduction struct {
	changes
	session *session
	query   *mirror.Query
	history bool
	// cut is the truncate before which no change counts, or -1. A history keeps them all.
	cut int64
}

func (r reduction) reduce(ctx context.Context) (*lake.Mirror, error) {
	table := r.table()
	m := &lake.Mirror{Copy: !r.CopiedAt.IsZero(), At: r.CopiedAt, Before: map[string]string{}}
	for _, c := range table.Columns {
		for _, output := range r.query.Outputs(c.Name) {
			if c.Before != nil {
				m.Before[output] = c.Cast(sqltext.QuoteString(*c.Before))
			}
		}
	}
	all := r.inOrder(r.inLatestShape, "lsn", "n")
	if m.Copy || !r.Revises && !r.history {
		return m, r.session.defineView(ctx, fmt.Sprintf("SELECT %s FROM (%s) AS stored", strings.Join(typed(table, asStored), ", "), all))
	}
	if err := r.exec(ctx, "CREATE TEMP TABLE %s AS %s", changesTable, all); err != nil {
		return nil, err
	}
	var firstTruncate sql.NullTime
	if err := r.session.conn.QueryRowContext(ctx, `SELECT coalesce(max(rowid), -1), arg_min("at", rowid) FROM `+changesTable+` WHERE op = 'truncate'`).Scan(&r.cut, &firstTruncate); err != nil {
		return nil, err
	}
	m.Cleared, m.At, m.Steps = firstTruncate.Valid, firstTruncate.Time, stepsTable
	group := r.eachKey("k%d")
	if r.history {
		group, r.cut = group+", lsn", -1
	}
	touches := r.touches()
	if r.history && m.Cleared {
		touches = r.touchesWithTruncates()
	}
	if err := r.exec(ctx, `CREATE TEMP TABLE %s AS SELECT max(step) AS step, max("at") AS "at", %s FROM (%s) GROUP BY %s`,
		lastTable, r.eachKey("k%d"), touches, group); err != nil {
		return nil, err
	}
	large, err := r.traceUnchanged(ctx)
	if err != nil {
		return nil, err
	}
	for _, i := range large {
		m.Kept = append(m.Kept, r.query.Outputs(table.Columns[i].Name)...)
	}
	if err := r.defineSteps(ctx, large); err != nil {
		return nil, err
	}
	return m, r.defineRows(ctx, large)
}

func (r reduction) exec(ctx context.Context, format string, args ...any) error {
	if _, err := r.session.conn.ExecContext(ctx, fmt.Sprintf(format, args...)); err != nil {
		return fmt.Errorf("read the trigger's batch: %w", err)
	}
	return nil
}

// inLatestShape gives a row the columns that were added after it. old<i> is the i-th column of a key that was changed.
func (r reduction) inLatestShape(s shape) []string {
	selected := []string{"op", "lsn", "n", `"at"`, "unchanged"}
	for i, c := range r.table().Columns {
		value := "CAST(NULL AS VARCHAR)"
		if then := s.Index(c.Name); then >= 0 {
			value = asStored(then)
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

// touches says of each whether a row arrives under the key there.
func (r reduction) touches() string {
	return fmt.Sprintf(`
		SELECT rowid * 2 + 2 AS step, lsn, "at", op = 'insert' OR old0 IS NOT NULL AS arrives, unchanged, %[3]s FROM %[1]s WHERE rowid > %[2]d AND op <> 'truncate'
		UNION ALL SELECT rowid * 2 + 1, lsn, "at", false, NULL, %[4]s FROM %[1]s WHERE rowid > %[2]d AND old0 IS NOT NULL`,
		changesTable, r.cut, r.eachKey("c%c AS k%d"), r.eachKey("old%d"))
}

// touchesWithTruncates has the first truncate touch every key, and each later one those that were touched since the one before.
func (r reduction) touchesWithTruncates() string {
	return fmt.Sprintf(`
		WITH touches AS (%[1]s), truncates AS (SELECT rowid * 2 + 1 AS step, lsn, "at" FROM %[2]s WHERE op = 'truncate')
		SELECT step, lsn, "at", %[3]s FROM touches
		UNION ALL SELECT t.*, %[3]s FROM touches, (FROM truncates ORDER BY step LIMIT 1) AS t
		UNION ALL SELECT t.*, %[3]s FROM touches ASOF JOIN truncates AS t ON touches.step < t.step`,
		r.touches(), changesTable, r.eachKey("k%d"))
}

func (r reduction) defineSteps(ctx context.Context, large []int) error {
	table := r.table()
	selected, from := []string{"step", `CAST("at" AS TIMESTAMP) AS "at"`}, lastTable
	for i, name := range r.Key {
		key := table.Columns[table.Index(name)]
		if selected = append(selected, fmt.Sprintf("%s AS key%d", key.Cast(fmt.Sprintf("k%d", i)), i)); len(large) > 0 {
			selected = append(selected, fmt.Sprintf("%s AS origin%d", key.Cast(fmt.Sprintf("first%d", i)), i))
		}
	}
	if len(large) > 0 {
		kept := []string{"CAST(NULL AS VARCHAR)"}
		for _, i := range large {
			for _, output := range r.query.Outputs(table.Columns[i].Name) {
				kept = append(kept, fmt.Sprintf("CASE WHEN sent%d IS NULL THEN %s END", i, sqltext.QuoteString(output)))
			}
		}
		selected = append(selected, fmt.Sprintf("list_filter([%s], lambda name: name IS NOT NULL) AS kept", strings.Join(kept, ", ")))
		from += " LEFT JOIN " + tracedTable + " USING (step)"
	}
	return r.exec(ctx, "CREATE TEMP TABLE %s AS SELECT %s FROM %s", stepsTable, strings.Join(selected, ", "), from)
}

func (r reduction) defineRows(ctx context.Context, large []int) error {
	steps, joins := lastTable, ""
	for _, i := range large {
		steps = tracedTable
		joins += fmt.Sprintf(" LEFT JOIN %s AS earlier%d ON earlier%[2]d.rowid * 2 + 2 = s.sent%[2]d", changesTable, i)
	}
	values := typed(r.table(), func(i int) string {
		if slices.Contains(large, i) {
			return fmt.Sprintf("earlier%d.c%[1]d", i)
		}
		return asStored(i)
	})
	return r.session.defineView(ctx, fmt.Sprintf("SELECT %s, s.step AS %s FROM %s AS stored JOIN %s AS s ON stored.rowid * 2 + 2 = s.step%s WHERE stored.op <> 'delete'",
		strings.Join(values, ", "), lake.StepColumn, changesTable, steps, joins))
}
