package lake

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/jobs"
)

// PartitionColumn holds each row's key in a partitioned table, whose files are split by it.
const PartitionColumn = "_wm_partition"

func isPartitionColumn(c Column) bool { return sameName(c.Name, PartitionColumn) }

// stampPartition puts the key last. It drops the column that SELECT * brings from a partitioned source.
func (b *batch) stampPartition(key string) {
	b.columns = slices.DeleteFunc(b.columns, func(c batchColumn) bool { return isPartitionColumn(c.Column) })
	b.columns = append(b.columns, batchColumn{Column{Name: PartitionColumn, Type: "VARCHAR"}, literal(key)})
}

// measurePartition counts the rows themselves, since the catalog's counts and the receipts' checksums are of whole tables.
func (t *target) measurePartition(ctx context.Context) (err error) {
	if !t.has(PartitionColumn) {
		return &jobs.Failure{
			Message: fmt.Sprintf("%s was made without partitions, so its rows belong to none", t.shortName()),
			Fix:     "rebuild it with `millrace pipeline run --full-refresh`, or give the partitioned script a table of its own",
		}
	}
	t.size, t.checksum, err = measure(ctx, t.conn, t.scope(), false)
	return err
}

// createPartitioned declares the partitioning before the first row, so that no file is without it.
func (t *target) createPartitioned(ctx context.Context, verb string, b batch) error {
	return t.exec(ctx,
		fmt.Sprintf("%s %s AS %s LIMIT 0", verb, t.sql(), b.query()),
		fmt.Sprintf("ALTER TABLE %s SET PARTITIONED BY (%s)", t.sql(), identifier(PartitionColumn)),
		fmt.Sprintf("INSERT INTO %s %s", t.sql(), b.query()))
}
