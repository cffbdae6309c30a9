package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// filesPerDelete bounds the paths in one statement.
const filesPerDelete = 1000

// File is a data file or a delete file that the catalog knows.
type File struct {
	Table Table
	// Path starts at the lake's folder, unless Absolute is set.
	Path     string
	Absolute bool
	Size     int64
	// Live is set if the newest snapshot reads the file, and Scheduled if none does and it awaits deletion.
	Live, Scheduled bool
}

// Files lists every data file and delete file, as of one moment.
func (c *Catalog) Files(ctx context.Context) ([]File, error) {
	const columns = "table_id, path, path_is_relative, file_size_bytes, end_snapshot"
	relative := func(alias string) string { return "CAST(" + alias + ".path_is_relative AS INTEGER)" }
	rows, err := c.query(ctx, fmt.Sprintf(`
		WITH named AS (SELECT *, row_number() OVER (PARTITION BY table_id ORDER BY begin_snapshot DESC) AS age FROM %[1]s)
		SELECT s.schema_name, t.table_name, f.file_size_bytes, CASE WHEN f.end_snapshot IS NULL AND t.end_snapshot IS NULL THEN 'live' END AS status,
			f.path AS file_path, %[7]s AS file_relative, t.path AS table_path, %[8]s AS table_relative, s.path AS schema_path, %[9]s AS schema_relative
		FROM (SELECT %[6]s FROM %[3]s UNION ALL SELECT %[6]s FROM %[4]s) f
		LEFT JOIN named t ON t.table_id = f.table_id AND t.age = 1 LEFT JOIN %[2]s s ON s.schema_id = t.schema_id
		UNION ALL SELECT '', '', 0, 'scheduled', f.path, %[7]s, '', 1, '', 1 FROM %[5]s f`,
		c.qualify("ducklake_table"), c.qualify("ducklake_schema"), c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"),
		c.qualify("ducklake_files_scheduled_for_deletion"), columns, relative("f"), relative("t"), relative("s")))
	if err != nil {
		return nil, fmt.Errorf("list the lake's files: %w", err)
	}
	files := make([]File, len(rows))
	for i, r := range rows {
		f := File{Table: Table{Schema: r[0], Name: r[1]}, Size: r.Int(2), Live: r[3] == "live", Scheduled: r[3] == "scheduled"}
		for part := 4; part < len(r) && !f.Absolute; part += 2 {
			f.Path, f.Absolute = r[part]+f.Path, r[part+1] != "1"
		}
		files[i] = f
	}
	return files, nil
}

// DeleteScheduledFiles calls remove with the paths of files that no snapshot has needed since a time, and then forgets them.
// It leaves files outside the lake's folder, which someone else put there. It returns how many were removed.
func (c *Catalog) DeleteScheduledFiles(ctx context.Context, since time.Time, remove func(paths []string) error) (removed int64, err error) {
	const table = "ducklake_files_scheduled_for_deletion"
	rows, err := c.query(ctx, fmt.Sprintf("SELECT path FROM %s WHERE path_is_relative AND %s", c.qualify(table), c.before("schedule_start", since)))
	if err != nil {
		return 0, fmt.Errorf("list the files that are scheduled for deletion: %w", err)
	}
	for chunk := range slices.Chunk(rows, filesPerDelete) {
		var paths, literals []string
		for _, r := range chunk {
			paths, literals = append(paths, r[0]), append(literals, Literal(r[0]))
		}
		if err = remove(paths); err == nil {
			err = c.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE path IN (%s)", c.writable(table), strings.Join(literals, ", ")))
		}
		if err != nil {
			return removed, err
		}
		removed += int64(len(chunk))
	}
	return removed, nil
}

// LiveFile is a data file that the newest snapshot reads.
type LiveFile struct {
	Size, Rows, Deleted int64
	Partition           string
}

// DeletedShare is the fraction of its rows that have been deleted.
func (f LiveFile) DeletedShare() float64 { return float64(f.Deleted) / float64(max(f.Rows, 1)) }

// LiveFiles lists a table's data files.
func (c *Catalog) LiveFiles(ctx context.Context, tableID int64) (files []LiveFile, err error) {
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT f.file_size_bytes, f.record_count, d.delete_count, p.partition_value FROM %[1]s f
		LEFT JOIN %[2]s d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL
		LEFT JOIN %[3]s p ON p.data_file_id = f.data_file_id AND p.partition_key_index = 0
		WHERE f.table_id = %[4]d AND f.end_snapshot IS NULL`,
		c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), c.qualify("ducklake_file_partition_value"), tableID))
	for _, r := range rows {
		files = append(files, LiveFile{Size: r.Int(0), Rows: r.Int(1), Deleted: r.Int(2), Partition: r[3]})
	}
	return files, err
}

// Stats counts what a lake holds.
type Stats struct {
	Snapshots int64
	Tables    []TableStats
}

// TableStats counts the files that a table's newest snapshot reads.
type TableStats struct {
	ID                     int64
	Table                  Table
	DataFiles, DeleteFiles int64
}

// Stats reads only the catalog.
func (c *Catalog) Stats(ctx context.Context) (stats Stats, err error) {
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT s.schema_name, t.table_name, count(f.data_file_id) AS data_files, count(d.delete_file_id) AS delete_files, t.table_id
		FROM %s t JOIN %s s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL
		LEFT JOIN %s f ON f.table_id = t.table_id AND f.end_snapshot IS NULL
		LEFT JOIN %s d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL
		WHERE t.end_snapshot IS NULL GROUP BY 1, 2, 5 UNION ALL SELECT '', '', count(*), 0, 0 FROM %s ORDER BY 1, 2`,
		c.qualify("ducklake_table"), c.qualify("ducklake_schema"), c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), c.qualify("ducklake_snapshot")))
	for _, r := range rows {
		if r[1] == "" {
			stats.Snapshots = r.Int(2)
		} else {
			stats.Tables = append(stats.Tables, TableStats{r.Int(4), Table{Schema: r[0], Name: r[1]}, r.Int(2), r.Int(3)})
		}
	}
	return stats, err
}
