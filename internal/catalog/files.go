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
			err = c.change(ctx, fmt.Sprintf("DELETE FROM %s WHERE path IN (%s)", c.writable(table), strings.Join(literals, ", ")))
		}
		if err != nil {
			return removed, err
		}
		removed += int64(len(chunk))
	}
	return removed, nil
}
