package catalog

import (
	"context"
	"fmt"
)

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
