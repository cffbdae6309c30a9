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
// complete is false if one of those snapshots, or after itself, has expired.
func (c *Catalog) TableCommits(ctx context.Context, table Table, after, through int64) (commits []TableCommit, complete bool, err error) {
	found, err := c.query(ctx, c.everyIDQuery("table", table)+" UNION "+c.everyIDQuery("view", table))
	if err != nil {
		return nil, false, fmt.Errorf("find %s: %w", table, err)
	}
	ids := slices.Concat(found...)
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT snapshot_id, changes_made, author,
		CASE WHEN commit_extra_info LIKE '%%"provenance":%%' THEN 1 ELSE 0 END AS managed
		FROM %s WHERE snapshot_id >= %d AND snapshot_id <= %d ORDER BY snapshot_id`, c.qualify("ducklake_snapshot_changes"), after, through))
	if err != nil {
		return nil, false, fmt.Errorf("read snapshots: %w", err)
	}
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
		if commit.Inserts || commit.Deletes || commit.Redefines || commit.Moves {
			commits = append(commits, commit)
		}
	}
	return commits, int64(len(rows)) == through-after+1, nil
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

// FileChanges is what became of a table's data files between two snapshots. Their names have no folders.
type FileChanges struct {
	// Ended lost all their rows, and Thinned may have lost some.
	Ended, Thinned []string
	// Rows counts those of the files that were added, and of Ended. It leaves out files that have been merged since.
	Rows int64
	// Expired says that the earlier snapshot is gone, and perhaps some of Ended with it.
	Expired bool
}

// FileChanges covers the snapshots from after up to through, none of which may have moved rows.
func (c *Catalog) FileChanges(ctx context.Context, table Table, after, through int64) (changes FileChanges, err error) {
	// A later delete from the same data file is recorded only in partial_max.
	rows, err := c.query(ctx, fmt.Sprintf(`WITH files AS (SELECT * FROM %[1]s WHERE table_id IN (%[3]s) AND (end_snapshot IS NULL OR end_snapshot > %[4]d))
		SELECT 'ended' AS kind, path, record_count FROM files WHERE end_snapshot <= %[5]d
		UNION ALL SELECT 'thinned', path, 0 FROM files WHERE begin_snapshot <= %[5]d AND (end_snapshot IS NULL OR end_snapshot > %[5]d) AND data_file_id IN (
			SELECT data_file_id FROM %[2]s WHERE table_id IN (%[3]s) AND begin_snapshot <= %[5]d AND (begin_snapshot > %[4]d OR partial_max > %[4]d))
		UNION ALL SELECT 'added', '', CAST(coalesce(sum(record_count), 0) AS BIGINT) FROM files WHERE begin_snapshot > %[4]d AND begin_snapshot <= %[5]d AND partial_max IS NULL
		UNION ALL SELECT 'expired', '', 0 WHERE NOT EXISTS (SELECT 1 FROM %[6]s WHERE snapshot_id = %[4]d)`,
		c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), c.everyIDQuery("table", table), after, through, c.qualify("ducklake_snapshot")))
	if err != nil {
		return changes, fmt.Errorf("list the files of %s: %w", table, err)
	}
	for _, r := range rows {
		switch changes.Rows += r.Int(2); r[0] {
		case "ended":
			changes.Ended = append(changes.Ended, path.Base(r[1]))
		case "thinned":
			changes.Thinned = append(changes.Thinned, path.Base(r[1]))
		case "expired":
			changes.Expired = true
		}
	}
	return changes, nil
}

// ChangesRows is false of a commit that only moved them.
func (c TableCommit) ChangesRows() bool { return c.Inserts || c.Deletes || c.Redefines }

// ChangedBetween reports whether a table has other rows or columns in the snapshot through than it had in after.
func (c *Catalog) ChangedBetween(ctx context.Context, table Table, after, through int64) (bool, error) {
	commits, complete, err := c.TableCommits(ctx, table, after, through)
	if changed := slices.ContainsFunc(commits, TableCommit.ChangesRows); changed || complete || err != nil {
		return changed, err
	}
	version, err := c.Version(ctx, table, through)
	return version > after, err
}

// StoredRows counts the rows in each table's files, deleted ones included. It gives -1 for a name that is not a table's.
func (c *Catalog) StoredRows(ctx context.Context, tables []Table) (counts []int64, err error) {
	selected := make([]string, len(tables))
	for i, table := range tables {
		selected[i] = fmt.Sprintf("(SELECT (SELECT CAST(coalesce(sum(record_count), 0) AS BIGINT) FROM %s f WHERE f.table_id = live.table_id AND f.end_snapshot IS NULL) FROM (%s) AS live) AS rows%d",
			c.qualify("ducklake_data_file"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), i)
	}
	rows, err := c.query(ctx, "SELECT "+strings.Join(selected, ", "))
	if err != nil {
		return nil, fmt.Errorf("count the rows of tables: %w", err)
	}
	for i, count := range rows[0] {
		if counts = append(counts, rows[0].Int(i)); count == "" {
			counts[i] = -1
		}
	}
	return counts, nil
}
