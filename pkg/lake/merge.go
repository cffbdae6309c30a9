package lake

import (
	"context"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/pkg/jobs"
)

// matchesTable has a row for each key that is in both the batch and the table, and pairsTable one for each of the table's rows with such a key.
const (
	matchesTable = "temp.main._millrace_matches"
	pairsTable   = "temp.main._millrace_pairs"
)

// mergeRows deletes the rows whose key has new values, then inserts those and the
// new keys. Rows that are the same already are left alone.
func mergeRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	if err := t.checkSuperseded(b); err != nil {
		return effect{}, err
	}
	if b, done.altered, err = t.conform(ctx, b); err != nil {
		return effect{}, err
	}
	repeats, err := t.keepLatestRows(ctx, b)
	if err != nil {
		return effect{}, err
	}
	found, err := t.match(ctx, b)
	if err != nil {
		return effect{}, err
	}
	done.rows = jobs.Rows{Inserted: b.size - found.keys, Updated: found.changed, Deleted: repeats + found.duplicates}
	if found.changed > 0 {
		if _, err := t.deleteWhere(ctx, "(FROM "+matchesTable+" WHERE changed) AS m", b.sameKey(inTable("t"), inMatches)+" AND "+t.inScope()); err != nil {
			return effect{}, err
		}
	}
	return done, t.insertUnmatched(ctx, b, found)
}

// insertUnmatched inserts the rows whose keys are new or changed, and drops matchesTable.
func (t *target) insertUnmatched(ctx context.Context, b batch, found matches) error {
	fresh, unchanged := b.query(), found.keys-found.changed
	if unchanged > 0 {
		fresh = fmt.Sprintf("FROM (%s) AS b ANTI JOIN (FROM %s WHERE NOT changed) AS m ON %s", fresh, matchesTable, b.sameKey(inTable("b"), inMatches))
	}
	if unchanged < b.size {
		if _, err := t.insert(ctx, fresh); err != nil {
			return err
		}
	}
	return t.exec(ctx, "DROP TABLE "+matchesTable)
}

// matches counts the batch's keys that the table has.
type matches struct {
	keys, changed int64
	// rows counts the table's rows with those keys. It may have a key more than once if
	// another strategy first filled it, and duplicates counts the extra rows of changed keys.
	rows, duplicates int64
}

func (t *target) match(ctx context.Context, b batch) (matches, error) {
	var keys []string
	for i, key := range b.keys {
		keys = append(keys, fmt.Sprintf("%s AS key%d", catalog.Identifier("b", key.name), i))
	}
	key, pairs := strings.Join(keys, ", "), fmt.Sprintf("%s AS t JOIN (%s) AS b ON %s", t.scope(), b.query(), b.sameKey(inTable("t"), inTable("b")))
	statements := []string{fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT %s, count(*) AS copies, %s AS changed FROM %s GROUP BY ALL", matchesTable, key, t.supersedes(b), pairs)}
	if t.request.Mirror != nil {
		// A large transaction is written in little memory, in which a join and a grouping cannot both spill.
		statements = []string{
			fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT %s, %s AS differs FROM %s", pairsTable, key, t.differs(b), pairs),
			fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT * EXCLUDE (differs), count(*) AS copies, count(*) > 1 OR bool_or(differs) AS changed FROM %s GROUP BY ALL", matchesTable, pairsTable),
			"DROP TABLE " + pairsTable,
		}
	}
	if err := t.exec(ctx, statements...); err != nil {
		return matches{}, err
	}
	counts, err := catalog.QueryRow(ctx, t.conn, "SELECT count(*), count(*) FILTER (changed), sum(copies)::BIGINT, (sum(copies - 1) FILTER (changed))::BIGINT FROM "+matchesTable)
	if err != nil {
		return matches{}, err
	}
	return matches{keys: counts.Int(0), changed: counts.Int(1), rows: counts.Int(2), duplicates: counts.Int(3)}, nil
}

// differs compares the tracked columns of the batch's row b and the table's row t.
func (t *target) differs(b batch) string {
	differs := []string{"false"}
	for _, column := range b.columns {
		if t.tracks(column.Column) && !b.isKey(column.Name) {
			compare := "%s IS DISTINCT FROM %s"
			if sqltype.Parse(column.Type).Contains(isInterval) {
				compare = "CAST(%s AS VARCHAR) IS DISTINCT FROM CAST(%s AS VARCHAR)" // A month equals 30 days.
			}
			differs = append(differs, fmt.Sprintf(compare, catalog.Identifier("b", column.Name), catalog.Identifier("t", column.Name)))
		}
	}
	return strings.Join(differs, " OR ")
}

// supersedes is an aggregate over one key that is true if the batch's row b is to take the place of the table's rows t.
func (t *target) supersedes(b batch) string {
	changed := fmt.Sprintf("(count(*) > 1 OR bool_or(%s))", t.differs(b))
	if t.request.OrderBy == "" {
		return changed
	}
	return fmt.Sprintf("%s AND bool_and(%[2]s IS NULL OR coalesce(%[3]s >= %[2]s, false))", changed,
		b.ranked(catalog.Identifier("t", t.request.OrderBy)), b.ranked(catalog.Identifier("b", t.request.OrderBy)))
}
