package catalog

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
)

// TableCommit is what one snapshot did to a table or a view.
type TableCommit struct {
	Snapshot int64
	// Inserts and Deletes are changes to the rows in data files.
	Inserts, Deletes bool
	// Redefines says that it created, dropped or altered the table, or changed rows that are inlined in the catalog.
	Redefines bool
	// Moves says that it gave unchanged rows other files, as a rewrite does.
	Moves bool
	// Managed is set for a script's managed write, and Outside for another program's commit.
	Managed, Outside bool
}

// TableCommits lists the commits to a table, or to another of its name, from the snapshot after up to through.
// complete is false if one of those, or after itself, has expired, or a snapshot of which that is not known. For a view, any counts.
func (c *Catalog) TableCommits(ctx context.Context, table Table, after, through int64) (commits []TableCommit, complete bool, err error) {
	found, err := c.query(ctx, fmt.Sprintf("SELECT table_id, 'table' AS kind FROM (%s) AS tables UNION SELECT view_id, 'view' FROM (%s) AS views",
		c.everyIDQuery("table", table), c.everyIDQuery("view", table)))
	if err != nil {
		return nil, false, fmt.Errorf("find %s: %w", table, err)
	}
	var ids []string
	isView := false
	for _, r := range found {
		ids, isView = append(ids, r[0]), isView || r[1] == "view"
	}
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT snapshot_id, changes_made, author,
		CASE WHEN commit_extra_info LIKE '%%"provenance":%%' THEN 1 ELSE 0 END AS managed,
		(SELECT count(*) FROM %s s WHERE s.snapshot_id = c.snapshot_id) AS kept
		FROM %s c WHERE snapshot_id >= %d AND snapshot_id <= %d ORDER BY snapshot_id`, c.qualify("ducklake_snapshot"), c.qualify("ducklake_snapshot_changes"), after, through))
	if err != nil {
		return nil, false, fmt.Errorf("read snapshots: %w", err)
	}
	complete = int64(len(rows)) == through-after+1
	for _, r := range rows {
		commit := TableCommit{Snapshot: r.Int(0), Managed: r.Int(3) == 1, Outside: r[2] != Author}
		for _, entry := range changeEntry.FindAllStringSubmatch(r[1], -1) {
			switch kind := entry[1]; {
			case commit.Snapshot == after, !slices.Contains(ids, entry[2]) && !createdIn(entry).is(table):
			case kind == "merge_adjacent": // A merged file keeps each row's snapshot.
			case kind == "inserted_into_table":
				commit.Inserts = true
			case kind == "deleted_from_table":
				commit.Deletes = true
			case changeWords[kind] != "":
				commit.Redefines = true
			default:
				commit.Moves = true
			}
		}
		changed := commit.Inserts || commit.Deletes || commit.Redefines || commit.Moves
		if changed {
			commits = append(commits, commit)
		}
		complete = complete && (r.Int(4) > 0 || !changed && !isView && commit.Snapshot != after)
	}
	return commits, complete, nil
}

// KindAt says whether a name was that of a "table" or a "view" in a snapshot. It is empty if it was neither.
func (c *Catalog) KindAt(ctx context.Context, table Table, snapshot int64) (string, error) {
	var queries []string
	for _, kind := range []string{"table", "view"} {
		queries = append(queries, fmt.Sprintf(`SELECT '%[1]s' AS kind FROM %[2]s WHERE %[1]s_id IN (%[3]s) AND lower(%[1]s_name) = lower(%[4]s)
			AND begin_snapshot <= %[5]d AND (end_snapshot IS NULL OR end_snapshot > %[5]d)`, kind, c.qualify("ducklake_"+kind), c.everyIDQuery(kind, table), Literal(table.Name), snapshot))
	}
	rows, err := c.query(ctx, strings.Join(queries, " UNION ALL "))
	if err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}

// FilesWithDeletes names, without their folders, the data files that may have lost rows from the snapshot after up to through.
// Those in ended lost all.
func (c *Catalog) FilesWithDeletes(ctx context.Context, table Table, after, through int64) (ended, thinned []string, err error) {
	// A later delete from the same data file is recorded only in partial_max.
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT f.path, CASE WHEN f.end_snapshot <= %[5]d THEN 1 ELSE 0 END AS ended FROM %[1]s f
		WHERE f.table_id IN (%[3]s) AND f.begin_snapshot <= %[5]d AND (f.end_snapshot > %[4]d AND f.end_snapshot <= %[5]d OR f.data_file_id IN (
			SELECT data_file_id FROM %[2]s WHERE table_id IN (%[3]s) AND begin_snapshot <= %[5]d AND (begin_snapshot > %[4]d OR partial_max > %[4]d)))`,
		c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), c.everyIDQuery("table", table), after, through))
	if err != nil {
		return nil, nil, fmt.Errorf("list the files of %s: %w", table, err)
	}
	for _, r := range rows {
		if r.Int(1) == 1 {
			ended = append(ended, path.Base(r[0]))
		} else {
			thinned = append(thinned, path.Base(r[0]))
		}
	}
	return ended, thinned, nil
}
