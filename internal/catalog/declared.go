package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog/provenance"
)

// DeclaredColumns names the columns of a table whose types someone chose: those that a commit with no receipt
// defined, which is DDL, and those that the last managed write recorded. last is that record, or nil if no write made one, as in version 0.1.
func (c *Catalog) DeclaredColumns(ctx context.Context, table Table) (names []string, last *provenance.Record, err error) {
	id := c.tableIDQuery(Literal(table.Schema), Literal(table.Name))
	// The first test of the receipts has an index. The second finds those of a table that has been renamed.
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT c.column_name AS name, '' AS record FROM %[1]s c WHERE c.table_id IN (%[2]s) AND c.end_snapshot IS NULL AND c.parent_column IS NULL
		AND NOT EXISTS (SELECT 1 FROM %[3]s r WHERE r.target = %[4]s AND r.snapshot_id = c.begin_snapshot)
		AND NOT EXISTS (SELECT 1 FROM %[3]s r WHERE r.snapshot_id = c.begin_snapshot)
		UNION ALL SELECT '', record FROM %[5]s WHERE table_id IN (%[2]s) AND sequence = (SELECT max(sequence) FROM %[5]s WHERE table_id IN (%[2]s))`,
		c.qualify("ducklake_column"), id, c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), c.qualify("millrace_provenance")))
	if err != nil {
		return nil, nil, fmt.Errorf("read the declared columns of %s: %w", table, err)
	}
	for _, r := range rows {
		var record provenance.Record
		switch {
		case r[1] == "":
			names = append(names, r[0])
		case json.Unmarshal([]byte(r[1]), &record) != nil:
			return nil, nil, fmt.Errorf("the provenance of %s is not valid JSON", table)
		default:
			if names = append(names, record.Declared...); !record.Assumed {
				last = &record
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), last, nil
}

// IsPartitioned reports whether a table's files are split by the values of some column.
func (c *Catalog) IsPartitioned(ctx context.Context, table Table) (bool, error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT 1 FROM %s WHERE table_id IN (%s) AND end_snapshot IS NULL",
		c.qualify("ducklake_partition_info"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name))))
	return len(rows) > 0, err
}
