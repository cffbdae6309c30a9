package lake

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/jobs"
)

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
	if m.Cleared {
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
