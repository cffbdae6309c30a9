package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// clockSlack allows for the clocks of the machines that made a snapshot and that ask about it.
const clockSlack = time.Hour

// Change says that a snapshot changed a table or a view.
type Change struct {
	Table    Table
	Snapshot int64
}

// changeEntry matches one entry of a snapshot's changes_made. What is created
// is named as "schema"."name", and anything else by its id.
var changeEntry = regexp.MustCompile(`(\w+):(?:(\d+)|"((?:[^"]|"")*)"(?:\."((?:[^"]|"")*)")?)`)

// createdIn gives the name in a match of changeEntry.
func createdIn(entry []string) Table {
	return Table{Schema: strings.ReplaceAll(entry[3], `""`, `"`), Name: strings.ReplaceAll(entry[4], `""`, `"`)}
}

// ChangesOf lists what the commits of a run changed, over all its attempts.
// No snapshot much older than since is looked at.
func (c *Catalog) ChangesOf(ctx context.Context, run string, since time.Time) ([]Change, error) {
	changes, _, err := c.changesWithPrefix(ctx, c.snapshotAt(since.Add(-clockSlack)), runPrefix(run))
	return changes, err
}

// changesWithPrefix reads the snapshots after the given one whose commit info begins with
// prefix, whatever its format, and reports whether there are any.
func (c *Catalog) changesWithPrefix(ctx context.Context, after, prefix string) (changes []Change, found bool, err error) {
	_, afterFormat, _ := strings.Cut(prefix, ",")
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT snapshot_id, changes_made FROM %s WHERE snapshot_id > %s
		AND substr(ltrim(commit_extra_info, '{"format:0123456789'), 2, %d) = %s ORDER BY snapshot_id`,
		c.qualify("ducklake_snapshot_changes"), after, utf8.RuneCountInString(afterFormat), Literal(afterFormat)))
	if err != nil {
		return nil, false, fmt.Errorf("read snapshots: %w", err)
	}
	changes, err = c.changesIn(ctx, rows)
	return changes, len(rows) > 0, err
}

// OutsideChanges lists what other programs have changed after a snapshot, and gives the newest one.
func (c *Catalog) OutsideChanges(ctx context.Context, after int64) (changes []Change, newest int64, err error) {
	if newest, err = c.newestSnapshot(ctx); err != nil || newest <= after {
		return nil, newest, err
	}
	// Of the commits that made the same kind of change to the same tables, the last is enough.
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT max(snapshot_id), changes_made FROM %s
		WHERE snapshot_id > %d AND snapshot_id <= %d AND coalesce(author, '') <> %s GROUP BY changes_made ORDER BY 1`,
		c.qualify("ducklake_snapshot_changes"), after, newest, Literal(Author)))
	if err != nil {
		return nil, newest, fmt.Errorf("read snapshots: %w", err)
	}
	changes, err = c.changesIn(ctx, rows)
	return changes, newest, err
}

// changesIn reads rows of a snapshot's id and its changes_made.
func (c *Catalog) changesIn(ctx context.Context, rows []Row) (changes []Change, err error) {
	for _, r := range rows {
		tables, err := c.tablesChanged(ctx, r.Int(0), r[1])
		if err != nil {
			return nil, fmt.Errorf("read snapshot %s: %w", r[0], err)
		}
		for _, table := range tables {
			changes = append(changes, Change{Table: table, Snapshot: r.Int(0)})
		}
	}
	return changes, nil
}

// FindCommit reports whether a snapshot after the given one has this commit info, and what it changed.
func (c *Catalog) FindCommit(ctx context.Context, after int64, info CommitInfo) (changes []Change, found bool, err error) {
	return c.changesWithPrefix(ctx, strconv.FormatInt(after, 10), strings.TrimSuffix(CommitInfo{Origin: info.Origin, Token: info.Token}.String(), "}"))
}

func (c *Catalog) tablesChanged(ctx context.Context, snapshot int64, changesMade string) ([]Table, error) {
	var tables []Table
	var ids []string
	for _, entry := range changeEntry.FindAllStringSubmatch(changesMade, -1) {
		// A table that is dropped has not been produced.
		switch changeWords[entry[1]] {
		case "created":
			tables = append(tables, createdIn(entry))
		case "altered", "inserted", "deleted":
			ids = append(ids, entry[2])
		}
	}
	if len(ids) == 0 {
		return tables, nil
	}
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT s.schema_name, o.name
		FROM (SELECT table_id AS id, table_name AS name, schema_id, begin_snapshot, end_snapshot FROM %[1]s
		      UNION ALL
		      SELECT view_id, view_name, schema_id, begin_snapshot, end_snapshot FROM %[2]s) o
		JOIN %[3]s s ON s.schema_id = o.schema_id
		WHERE o.id IN (%[4]s) AND o.begin_snapshot <= %[5]d AND (o.end_snapshot IS NULL OR o.end_snapshot > %[5]d)
		ORDER BY o.id`,
		c.qualify("ducklake_table"), c.qualify("ducklake_view"), c.qualify("ducklake_schema"), strings.Join(ids, ", "), snapshot))
	for _, r := range rows {
		if table := (Table{Schema: r[0], Name: r[1]}); !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	return tables, err
}
