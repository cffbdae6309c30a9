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

// inScope is true of the rows that the write may touch.
func (t *target) inScope() string {
	if t.partition == "" {
		return "true"
	}
	return identifier(PartitionColumn) + " = " + literal(t.partition)
}

// scope is the partition being written, or else the whole table.
func (t *target) scope() string {
	if t.partition == "" {
		return t.sql()
	}
	return fmt.Sprintf("(FROM %s WHERE %s)", t.sql(), t.inScope())
}

// measurePartition counts the rows themselves, since the catalog's counts and the receipts' checksums are of whole tables.
func (t *target) measurePartition(ctx context.Context) (err error) {
	if !slices.ContainsFunc(t.columns, isPartitionColumn) {
		return &jobs.Failure{
			Message: fmt.Sprintf("%s was made without partitions, so its rows belong to none", t.shortName()),
			Fix:     "rebuild it with `millrace pipeline run --full-refresh`, or give the partitioned script a table of its own",
		}
	}
	t.size, t.checksum, err = measure(ctx, t.conn, t.scope(), false)
	return err
}

// createPartitioned declares the partitioning before the first row, so that no file is without it.
func (t *target) createPartitioned(ctx context.Context, verb string, b batch) (rows int64, err error) {
	for _, statement := range []string{
		fmt.Sprintf("%s %s AS %s LIMIT 0", verb, t.sql(), b.query()),
		fmt.Sprintf("ALTER TABLE %s SET PARTITIONED BY (%s)", t.sql(), identifier(PartitionColumn)),
	} {
		if _, err := t.conn.ExecContext(ctx, statement); err != nil {
			return 0, err
		}
	}
	return t.insert(ctx, b.query())
}

// ownColumns leaves out the column that Millrace adds to a partitioned table.
func (t *target) ownColumns() []Column {
	if t.partition == "" {
		return t.columns
	}
	return slices.DeleteFunc(slices.Clone(t.columns), isPartitionColumn)
}
