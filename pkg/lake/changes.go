package lake

import (
	"context"
	"fmt"
	"regexp"
	"slices"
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

// changesByID are the entries that alter what a reader sees. Compaction does
// not, and a table that is dropped has not been produced.
var changesByID = []string{"inserted_into_table", "deleted_from_table", "inlined_insert", "inlined_delete", "altered_table", "altered_view"}

// ChangesOf lists what the commits of a run changed, over all its attempts.
// No snapshot much older than since is looked at.
func (c *Catalog) ChangesOf(ctx context.Context, run string, since time.Time) ([]Change, error) {
	changes, _, err := c.changesStamped(ctx, c.snapshotAt(since.Add(-clockSlack)), runPrefix(run))
	return changes, err
}

// changesStamped reads the snapshots after the given one whose stamp begins with
// prefix, whatever its format, and reports whether there are any.
func (c *Catalog) changesStamped(ctx context.Context, after, prefix string) (changes []Change, found bool, err error) {
	_, afterFormat, _ := strings.Cut(prefix, ",")
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT snapshot_id, changes_made FROM %s WHERE snapshot_id > %s
		AND substr(ltrim(commit_extra_info, '{"format:0123456789'), 2, %d) = %s ORDER BY snapshot_id`,
		c.qualify("ducklake_snapshot_changes"), after, utf8.RuneCountInString(afterFormat), literal(afterFormat)))
	if err != nil {
		return nil, false, fmt.Errorf("read snapshots: %w", err)
	}
	for _, r := range rows {
		tables, err := c.tablesChanged(ctx, r.number(0), r[1])
		if err != nil {
			return nil, false, fmt.Errorf("read snapshot %s: %w", r[0], err)
		}
		for _, table := range tables {
			changes = append(changes, Change{Table: table, Snapshot: r.number(0)})
		}
	}
	return changes, len(rows) > 0, nil
}

func (c *Catalog) tablesChanged(ctx context.Context, snapshot int64, changesMade string) ([]Table, error) {
	var tables []Table
	var ids []string
	for _, entry := range changeEntry.FindAllStringSubmatch(changesMade, -1) {
		switch kind := entry[1]; {
		case kind == "created_table" || kind == "created_view":
			tables = append(tables, createdIn(entry))
		case slices.Contains(changesByID, kind):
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

// Version gives the last snapshot, up to the given one, that changed a table.
// For a view, whose rows may change with any table, it gives that snapshot itself.
func (c *Catalog) Version(ctx context.Context, table Table, upTo int64) (int64, error) {
	// Expiry removes a snapshot's list of changes, but not its mark on files and columns.
	var marks []string
	for _, source := range []string{"ducklake_data_file", "ducklake_delete_file", "ducklake_column"} {
		marks = append(marks, fmt.Sprintf(
			`SELECT max(CASE WHEN end_snapshot <= %[2]d THEN end_snapshot ELSE begin_snapshot END) AS snapshot
			FROM %[1]s WHERE table_id IN (SELECT table_id FROM live) AND begin_snapshot <= %[2]d`, c.qualify(source), upTo))
	}
	// A later delete from the same file leaves its mark only here, and so does the last of the files that were merged into one.
	for _, source := range []string{"ducklake_data_file", "ducklake_delete_file"} {
		marks = append(marks, fmt.Sprintf(
			"SELECT max(partial_max) FROM %s WHERE table_id IN (SELECT table_id FROM live) AND begin_snapshot <= %d", c.qualify(source), upTo))
	}
	// Upkeep adds marks and removes them, and notes what the version was.
	rows, err := c.query(ctx, fmt.Sprintf(`WITH live AS (%s), marked AS (SELECT max(snapshot) AS snapshot FROM (%s) AS marks)
		SELECT coalesce((SELECT max(version) FROM %s WHERE table_id IN (SELECT table_id FROM live) AND through >= marked.snapshot AND version <= %d), snapshot) AS version
		FROM marked`, c.tableIDQuery(literal(table.Schema), literal(table.Name)), strings.Join(marks, " UNION ALL "), c.qualify("millrace_versions"), upTo))
	if err != nil {
		return 0, fmt.Errorf("find the last change of %s: %w", table, err)
	}
	if rows[0][0] == "" {
		return upTo, nil
	}
	return min(rows[0].number(0), upTo), nil
}

// PartitionVersion is like Version, but for a table to which managed writes have given the
// partition it gives the last of those. Writes to other partitions then make no new version.
func (c *Catalog) PartitionVersion(ctx context.Context, table Table, partition string, upTo int64) (int64, error) {
	if partition == "" {
		return c.Version(ctx, table, upTo)
	}
	rows, err := c.query(ctx, fmt.Sprintf(
		"SELECT max(snapshot_id) FROM %s WHERE target = %s AND part <> '' AND part = %s AND snapshot_id <= %d AND table_id IN (%s)",
		c.qualify("millrace_receipts"), literal(identifier(table.Schema, table.Name)), literal(storable(partition)), upTo,
		c.tableIDQuery(literal(table.Schema), literal(table.Name))))
	switch {
	case err != nil:
		return 0, fmt.Errorf("find the last change of %s: %w", table, err)
	case rows[0][0] == "":
		return c.Version(ctx, table, upTo)
	}
	return rows[0].number(0), nil
}
