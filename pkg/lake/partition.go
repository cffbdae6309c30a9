package lake

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func isPartitionColumn(c Column) bool { return catalog.SameName(c.Name, catalog.PartitionColumn) }

// addPartitionColumn puts the key last. It drops the column that SELECT * brings from a partitioned source.
func (b *batch) addPartitionColumn(key string) {
	b.columns = slices.DeleteFunc(b.columns, func(c batchColumn) bool { return isPartitionColumn(c.Column) })
	b.columns = append(b.columns, batchColumn{Column{Name: catalog.PartitionColumn, Type: "VARCHAR"}, catalog.Literal(key)})
}

// measurePartition counts the rows if the catalog could not.
func (t *target) measurePartition(ctx context.Context) (err error) {
	if !t.has(catalog.PartitionColumn) {
		return diagnostic.InvalidData.Errorf("%s was made without partitions, so its rows belong to none", t.shortName()).
			WithFix("rebuild it with `millrace pipeline run --full-refresh`, or give the partitioned script a table of its own")
	}
	if t.size < 0 {
		t.size, err = countRows(ctx, t.conn, t.scope())
	}
	return err
}

// createPartitioned declares the partitioning before the first row, so that no file is without it.
func (t *target) createPartitioned(ctx context.Context, verb string, b batch) error {
	return t.exec(ctx,
		fmt.Sprintf("%s %s AS %s LIMIT 0", verb, t.sql(), b.query()),
		fmt.Sprintf("ALTER TABLE %s SET PARTITIONED BY (%s)", t.sql(), catalog.Identifier(catalog.PartitionColumn)),
		fmt.Sprintf("INSERT INTO %s %s", t.sql(), b.query()))
}
