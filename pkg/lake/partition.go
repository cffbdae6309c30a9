package lake

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// partitionColumn holds each row's key in a partitioned table, whose files are split by it.
const partitionColumn = "_wm_partition"

func isPartitionColumn(c Column) bool { return sameName(c.Name, partitionColumn) }

// stampPartition puts the key last. It drops the column that SELECT * brings from a partitioned source.
func (b *batch) stampPartition(key string) {
	b.columns = slices.DeleteFunc(b.columns, func(c batchColumn) bool { return isPartitionColumn(c.Column) })
	b.columns = append(b.columns, batchColumn{Column{Name: partitionColumn, Type: "VARCHAR"}, literal(key)})
}

// partitionSize is the SQL for the number of rows in a partition of the table live, which costs far less than
// a scan. It gives -1 if a hand edit has left a file with several keys, or rows in the catalog itself.
func (c *Catalog) partitionSize(key string) string {
	const isLive = "table_id IN (SELECT table_id FROM live)"
	return fmt.Sprintf(`(
		SELECT CASE WHEN count(*) = (SELECT count(*) FROM %[1]s WHERE %[2]s AND end_snapshot IS NULL) AND NOT EXISTS (SELECT 1 FROM %[3]s WHERE %[2]s)
			THEN coalesce(sum(CASE WHEN s.min_value = %[4]s THEN f.record_count - coalesce(
				(SELECT sum(delete_count) FROM %[5]s d WHERE d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL), 0) END), 0)
			ELSE -1 END
		FROM %[6]s s JOIN %[1]s f ON f.data_file_id = s.data_file_id
		WHERE s.%[2]s AND f.end_snapshot IS NULL AND s.min_value = s.max_value AND s.null_count = 0 AND s.column_id IN (
			SELECT column_id FROM %[7]s WHERE %[2]s AND end_snapshot IS NULL AND parent_column IS NULL AND column_name = %[8]s))`,
		c.qualify("ducklake_data_file"), isLive, c.qualify("ducklake_inlined_data_tables"), literal(key), c.qualify("ducklake_delete_file"),
		c.qualify("ducklake_file_column_stats"), c.qualify("ducklake_column"), literal(partitionColumn))
}

// measurePartition counts the rows if the catalog could not.
func (t *target) measurePartition(ctx context.Context) (err error) {
	if !t.has(partitionColumn) {
		return diagnostic.InvalidData.Errorf("%s was made without partitions, so its rows belong to none", t.shortName()).
			WithFix("rebuild it with `millrace pipeline run --full-refresh`, or give the partitioned script a table of its own")
	}
	if t.size < 0 {
		t.size, _, err = measure(ctx, t.conn, t.scope(), false)
	}
	return err
}

// createPartitioned declares the partitioning before the first row, so that no file is without it.
func (t *target) createPartitioned(ctx context.Context, verb string, b batch) error {
	return t.exec(ctx,
		fmt.Sprintf("%s %s AS %s LIMIT 0", verb, t.sql(), b.query()),
		fmt.Sprintf("ALTER TABLE %s SET PARTITIONED BY (%s)", t.sql(), identifier(partitionColumn)),
		fmt.Sprintf("INSERT INTO %s %s", t.sql(), b.query()))
}
