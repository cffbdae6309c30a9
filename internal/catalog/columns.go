package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Column is a column's name and its DuckDB type.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// catalogTypes gives DuckDB's name for each type that a DuckLake catalog spells differently.
var catalogTypes = map[string]string{
	"int8": "TINYINT", "int16": "SMALLINT", "int32": "INTEGER", "int64": "BIGINT", "int128": "HUGEINT",
	"uint8": "UTINYINT", "uint16": "USMALLINT", "uint32": "UINTEGER", "uint64": "UBIGINT", "uint128": "UHUGEINT",
	"float32": "FLOAT", "float64": "DOUBLE", "timestamp_us": "TIMESTAMP",
}

// Columns lists the columns of each table, in order, from the catalog alone. Views have none there.
func (c *Catalog) Columns(ctx context.Context) (map[Table][]Column, error) {
	return c.columnsWhere(ctx, "true")
}

// ColumnsOf lists those of one table, and none if there is no such table.
func (c *Catalog) ColumnsOf(ctx context.Context, table Table) ([]Column, error) {
	found, err := c.columnsWhere(ctx, "c.table_id IN ("+c.tableIDQuery(Literal(table.Schema), Literal(table.Name))+")")
	return slices.Concat(slices.Collect(maps.Values(found))...), err
}

func (c *Catalog) columnsWhere(ctx context.Context, condition string) (map[Table][]Column, error) {
	rows, err := c.query(ctx, `
		SELECT s.schema_name, t.table_name, CAST(c.column_id AS TEXT), coalesce(CAST(c.parent_column AS TEXT), ''), c.column_name, c.column_type
		FROM `+c.qualify("ducklake_column")+` c
		JOIN `+c.qualify("ducklake_table")+` t ON t.table_id = c.table_id AND t.end_snapshot IS NULL
		JOIN `+c.qualify("ducklake_schema")+` s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL
		WHERE c.end_snapshot IS NULL AND `+condition+` ORDER BY c.column_order`)
	if err != nil {
		return nil, fmt.Errorf("list columns: %w", err)
	}
	const schema, table, id, parent, name, kind = 0, 1, 2, 3, 4, 5
	children := map[[3]string][]Row{}
	for _, r := range rows {
		key := [3]string{r[schema], r[table], r[parent]}
		children[key] = append(children[key], r)
	}
	var typeOf func(r Row) string
	typeOf = func(r Row) string {
		var parts []string
		for _, child := range children[[3]string{r[schema], r[table], r[id]}] {
			if r[kind] == "struct" {
				parts = append(parts, Identifier(child[name])+" "+typeOf(child))
			} else {
				parts = append(parts, typeOf(child))
			}
		}
		switch known := catalogTypes[r[kind]]; {
		case known != "":
			return known
		case len(parts) == 0:
			return strings.ToUpper(r[kind])
		case r[kind] == "list":
			return parts[0] + "[]"
		}
		return strings.ToUpper(r[kind]) + "(" + strings.Join(parts, ", ") + ")"
	}
	columns := map[Table][]Column{}
	for _, r := range rows {
		if of := (Table{Schema: r[schema], Name: r[table]}); r[parent] == "" {
			columns[of] = append(columns[of], Column{Name: r[name], Type: typeOf(r)})
		}
	}
	return columns, nil
}
