package lake

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

var (
	validFrom = Column{Name: "valid_from", Type: "TIMESTAMP"}
	validTo   = Column{Name: "valid_to", Type: "TIMESTAMP"}
	isCurrent = Column{Name: "is_current", Type: "BOOLEAN"}
)

func isHistoryColumn(c Column) bool {
	return catalog.SameName(c.Name, validFrom.Name) || catalog.SameName(c.Name, validTo.Name) || catalog.SameName(c.Name, isCurrent.Name)
}

// addHistoryColumns makes each row a version that opens now.
func (b *batch) addHistoryColumns(w Write) error {
	if i := slices.IndexFunc(b.schema(), isHistoryColumn); i >= 0 {
		return diagnostic.InvalidData.Errorf("the query has a column %q, but a history table keeps valid_from, valid_to and is_current itself", b.columns[i].Name).
			WithFix("rename the column, or leave it out, as in SELECT * EXCLUDE (valid_from, valid_to, is_current)")
	}
	for _, name := range w.Track {
		if _, err := b.require(name, "tracked", "track="); err != nil {
			return err
		}
	}
	b.now = timeLiteral(time.Now())
	if w.Mirror != nil && w.Mirror.Copy {
		b.now = timeLiteral(w.Mirror.At)
	}
	b.columns = append(b.columns,
		batchColumn{validFrom, "TIMESTAMP " + b.now}, batchColumn{validTo, "CAST(NULL AS TIMESTAMP)"}, batchColumn{isCurrent, "true"})
	return nil
}

// keepHistory closes the current version of each key that has changed, and opens the next at the same moment.
func keepHistory(ctx context.Context, t *target, b batch) (done effect, err error) {
	adopted, err := t.convertToHistory(ctx, b.now)
	if err != nil {
		return effect{}, err
	}
	if b, done.altered, err = t.conform(ctx, b); err != nil {
		return effect{}, err
	}
	done.altered = done.altered || adopted
	repeats, err := t.keepLatestRows(ctx, b)
	if err != nil {
		return effect{}, err
	}
	found, err := t.match(ctx, b)
	if err != nil {
		return effect{}, err
	}
	// A clock that is behind the last writer's must not open a version before the one that it follows.
	table, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf(
		"SELECT count(*) FILTER (is_current), CAST(greatest(TIMESTAMP %s, max(greatest(valid_from, valid_to)) + INTERVAL 1 MICROSECOND) AS VARCHAR) FROM %s", b.now, t.sql()))
	if err != nil {
		return effect{}, err
	}
	at := "TIMESTAMP " + catalog.Literal(table[1])
	done.rows = jobs.Rows{Inserted: b.size - found.keys, Updated: found.changed, Deleted: found.duplicates}
	t.rewritten = t.rewritten || repeats > 0
	closing := fmt.Sprintf("EXISTS (FROM %s AS m WHERE m.changed AND %s)", matchesTable, b.sameKey(inTable("t"), inMatches))
	if t.request.CloseDeletes {
		keptOpen, err := t.keptOpen(ctx, b)
		if err != nil {
			return effect{}, err
		}
		done.rows.Deleted += table.Int(0) - found.rows - t.open
		closing = fmt.Sprintf("NOT EXISTS (FROM %s AS m WHERE NOT m.changed AND %s) AND NOT (%s)", matchesTable, b.sameKey(inTable("t"), inMatches), keptOpen)
	}
	if done.rows.Updated+done.rows.Deleted > 0 {
		if err := t.exec(ctx, fmt.Sprintf("UPDATE %s AS t SET valid_to = %s, is_current = false WHERE t.is_current AND %s", t.sql(), at, closing)); err != nil {
			return effect{}, err
		}
	}
	b.columns[slices.IndexFunc(b.schema(), func(c Column) bool { return catalog.SameName(c.Name, validFrom.Name) })].value = at
	return done, t.insertUnmatched(ctx, b, found)
}

// convertToHistory makes the rows of a table that another strategy filled its first versions.
func (t *target) convertToHistory(ctx context.Context, now string) (adopted bool, err error) {
	if slices.ContainsFunc(t.columns, isHistoryColumn) {
		return false, nil
	}
	t.columns = append(t.columns, validFrom, validTo, isCurrent)
	return true, t.alter(ctx, "ADD COLUMN valid_from TIMESTAMP DEFAULT "+now, "ADD COLUMN valid_to TIMESTAMP", "ADD COLUMN is_current BOOLEAN DEFAULT 'true'")
}

// createCurrentView names its table alone, so that it works whatever a reader calls the lake.
func (t *target) createCurrentView(ctx context.Context) error {
	return t.exec(ctx, fmt.Sprintf("CREATE VIEW %s AS SELECT * FROM %s WHERE is_current", catalog.Identifier(t.alias, t.Schema, t.Current().Name), catalog.Identifier(t.Name)))
}

// versionsTable has a row for each key's current version, as step -1, and for each step that differs from the one before it.
const versionsTable = "temp.main._millrace_versions"

func timeLiteral(at time.Time) string {
	return catalog.Literal(at.UTC().Format("2006-01-02 15:04:05.999999"))
}

// addVersions gives each step a version from the time of its change, so that the history does not depend on how changes were batched.
func (t *target) addVersions(ctx context.Context, b batch) (done effect, err error) {
	if err := t.exec(ctx, fmt.Sprintf("CREATE TEMP TABLE %s AS %s", versionsTable, t.versionsQuery(b))); err != nil {
		return effect{}, err
	}
	counts, err := catalog.QueryRow(ctx, t.conn, `SELECT count(*) FILTER (present AND NOT follows AND step >= 0), count(*) FILTER (present AND follows),
		count(*) FILTER (NOT present), count(*) FILTER (step < 0 AND until IS NOT NULL) FROM `+versionsTable)
	if err != nil {
		return effect{}, err
	}
	done.rows = jobs.Rows{Inserted: counts.Int(0), Updated: counts.Int(1), Deleted: counts.Int(2)}
	if counts.Int(3) > 0 {
		if err := t.exec(ctx, fmt.Sprintf("UPDATE %s AS t SET valid_to = s.until, is_current = false FROM (FROM %s WHERE step < 0 AND until IS NOT NULL) AS s WHERE t.is_current AND %s",
			t.sql(), versionsTable, b.sameKey(inTable("t"), inSteps("key")))); err != nil {
			return effect{}, err
		}
	}
	if done.rows.Inserted+done.rows.Updated > 0 {
		if _, err := t.insert(ctx, fmt.Sprintf(
			"SELECT b.* EXCLUDE (%s) REPLACE (s.since AS valid_from, s.until AS valid_to, s.until IS NULL AS is_current) FROM (%s) AS b JOIN %s AS s ON s.step = b.%[1]s",
			StepColumn, b.queryWithSteps(), versionsTable)); err != nil {
			return effect{}, err
		}
	}
	return done, t.exec(ctx, "DROP TABLE "+versionsTable)
}

func (t *target) versionsQuery(b batch) string {
	m := t.request.Mirror
	var keys, ownKeys []string
	for i, k := range b.keys {
		keys, ownKeys = append(keys, fmt.Sprintf("key%d", i)), append(ownKeys, catalog.Identifier("t", k.name))
	}
	tracked := func(alias string) string {
		fields := []string{"present := true"}
		for i, column := range b.columns {
			if t.tracks(column.Column) {
				fields = append(fields, fmt.Sprintf("value%d := %s", i, catalog.Identifier(alias, column.Name)))
			}
		}
		return "struct_pack(" + strings.Join(fields, ", ") + ")"
	}
	key, ownKey, same := strings.Join(keys, ", "), strings.Join(ownKeys, ", "), b.sameKey(inTable("t"), inSteps("key"))
	current := fmt.Sprintf("SELECT %s, -1, t.valid_from, %s FROM %s AS t", ownKey, tracked("t"), t.scope())
	if m.Truncated {
		current += fmt.Sprintf(" UNION ALL SELECT %s, 0, TIMESTAMP %s, NULL FROM %s AS t ANTI JOIN %s AS s ON %s", ownKey, timeLiteral(m.At), t.scope(), m.steps(), same)
	} else {
		current += fmt.Sprintf(" SEMI JOIN %s AS s ON %s", m.steps(), same)
	}
	// A clock that has gone back must not open a version before the one that it follows.
	return fmt.Sprintf(`
		SELECT %[1]s, step, since, present, follows, lead(since) OVER (PARTITION BY %[1]s ORDER BY step) AS until FROM (
			SELECT %[1]s, step, max("at") OVER w AS since, content IS NOT NULL AS present, lag(content) OVER w IS NOT NULL AS follows FROM (
				SELECT %[2]s, s.step, s."at", CASE WHEN b.%[3]s IS NOT NULL THEN %[4]s END AS content FROM %[5]s AS s LEFT JOIN (%[6]s) AS b ON s.step = b.%[3]s
				UNION ALL %[7]s)
			WINDOW w AS (PARTITION BY %[1]s ORDER BY step) QUALIFY content IS DISTINCT FROM lag(content) OVER w)`,
		key, "s."+strings.Join(keys, ", s."), StepColumn, tracked("b"), m.steps(), b.queryWithSteps(), current)
}
