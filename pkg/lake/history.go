package lake

import (
	"context"
	"fmt"
	"slices"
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
	adopted, err := t.adoptHistory(ctx, b.now)
	if err != nil {
		return effect{}, err
	}
	if b, done.altered, err = t.fit(ctx, b); err != nil {
		return effect{}, err
	}
	done.altered = done.altered || adopted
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
	closing := fmt.Sprintf("EXISTS (FROM %s AS m WHERE m.changed AND %s)", matchesTable, b.sameKey(inTable("t"), inMatches))
	if t.request.CloseDeletes {
		done.rows.Deleted += table.Int(0) - found.rows
		closing = fmt.Sprintf("NOT EXISTS (FROM %s AS m WHERE NOT m.changed AND %s)", matchesTable, b.sameKey(inTable("t"), inMatches))
	}
	if done.rows.Updated+done.rows.Deleted > 0 {
		if err := t.exec(ctx, fmt.Sprintf("UPDATE %s AS t SET valid_to = %s, is_current = false WHERE t.is_current AND %s", t.sql(), at, closing)); err != nil {
			return effect{}, err
		}
	}
	b.columns[slices.IndexFunc(b.schema(), func(c Column) bool { return catalog.SameName(c.Name, validFrom.Name) })].value = at
	return done, t.insertUnmatched(ctx, b, found)
}

// adoptHistory makes the rows of a table that another strategy filled its first versions.
func (t *target) adoptHistory(ctx context.Context, now string) (adopted bool, err error) {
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
