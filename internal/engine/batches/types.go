package batches

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/mirror"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// Destination is the query and the table that take a source table's changes. They decide how a cdc.AnyDecimal or money is read.
// The zero value is that of a script with no managed table.
type Destination struct {
	write *lake.Write
	lake  *lake.Lake
	query sqltext.Statement
	// rowwise is nil unless the query only picks, computes and filters columns.
	rowwise *mirror.Query
	// columns are the table's, once they have been needed.
	columns []lake.Column
	// copied is set from the first copy on, since that ends a column's time as text.
	copied bool
}

// NewDestination completes the write as its changes are read. Its columns follow the source's, unless the script says otherwise.
func NewDestination(target *lake.Lake, write *lake.Write, query sqltext.Statement) *Destination {
	d := &Destination{lake: target, write: write, query: query}
	d.rowwise, _ = mirror.Read(query, nil) // A change log may have any query.
	// Only a plain mirror has no use for a dropped column.
	if write.Strategy.Properties().Upserts {
		write.OnSchemaChange = cmp.Or(write.OnSchemaChange, "sync")
	} else {
		write.OnSchemaChange = cmp.Or(write.OnSchemaChange, "add")
	}
	return d
}

// castColumns casts the stored values of some columns, which stored gives by position.
func castColumns(columns []cdc.Column, stored func(i int) string) string {
	values := make([]string, len(columns))
	for i, column := range columns {
		values[i] = column.Cast(stored(i)) + " AS " + sqltext.QuoteName(column.Name)
	}
	return strings.Join(values, ", ")
}

// typeColumns gives each AnyDecimal the digits that its values need in a relation, and leaves as text the numbers that must stay so.
func (d *Destination) typeColumns(ctx context.Context, conn *sql.Conn, columns []cdc.Column, stored func(i int) string, relation string) ([]cdc.Column, error) {
	columns = slices.Clone(columns)
	for i, c := range columns {
		if c.TextType() == c.Type {
			continue
		}
		kept, err := d.keptIn(ctx, c.Name)
		if err != nil {
			return nil, err
		}
		texts := slices.DeleteFunc(slices.Clone(kept), func(k lake.Column) bool { return k.Type != c.TextType() })
		if len(texts) > 0 && !d.copied || c.IsAnyDecimal() && d.onlyCasts(c.Name) {
			columns[i].Type = c.TextType()
			continue
		}
		// The rows that a copy does not replace are converted.
		if len(texts) > 0 && (d.write.Strategy.Properties().Upserts && d.write.OnSchemaChange == "sync" || d.write.Rebuild) {
			texts = nil
		}
		if c.IsAnyDecimal() {
			values := []string{fmt.Sprintf("SELECT %s FROM %s", stored(i), relation)}
			if c.Before != nil {
				values = append(values, "SELECT "+sqltext.QuoteString(*c.Before))
			}
			for _, k := range texts {
				values = append(values, fmt.Sprintf("SELECT %s FROM %s", asStored(k), sqltext.QuoteName(d.lake.Alias, d.write.Table.Schema, d.write.Table.Name)))
			}
			if columns[i].Precision, columns[i].Scale, err = decimalFor(ctx, conn, c, strings.Join(values, " UNION ALL "), kept); err != nil {
				return nil, err
			}
			if d.write != nil {
				d.write.WidensDecimals = true
			}
		}
		for _, k := range texts {
			if d.write.Converts == nil {
				d.write.Converts = map[string]string{}
			}
			if d.write.Converts[k.Name] == "" {
				d.write.Converts[k.Name] = columns[i].Cast(asStored(k))
			}
		}
	}
	return columns, nil
}

// asStored gives a text column of the lake's table as a part would have it.
func asStored(column lake.Column) string {
	if strings.HasSuffix(column.Type, "[]") {
		return "CAST(to_json(" + sqltext.QuoteName(column.Name) + ") AS VARCHAR)"
	}
	return sqltext.QuoteName(column.Name)
}

// keptIn gives the table's columns that hold a source column untouched.
func (d *Destination) keptIn(ctx context.Context, column string) (kept []lake.Column, err error) {
	if d.write == nil {
		return nil, nil
	}
	if d.columns == nil {
		if d.columns, err = d.lake.Columns(ctx, d.write.Table); err != nil {
			return nil, err
		}
	}
	names := []string{column}
	if d.rowwise != nil {
		names = d.rowwise.Outputs(column)
	}
	return slices.DeleteFunc(slices.Clone(d.columns), func(c lake.Column) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return catalog.SameName(name, c.Name) })
	}), nil
}

// onlyCasts reports whether the query casts a column wherever it uses it. The cast then starts from the source's own text, and so takes any value.
func (d *Destination) onlyCasts(column string) bool {
	if d.rowwise == nil || len(d.rowwise.Outputs(column)) > 0 {
		return false
	}
	tokens := d.query.Tokens
	for i, token := range tokens {
		if !token.IsName() || !strings.EqualFold(token.Value(), column) || tokens.At(i-1).Is("AS") {
			continue
		}
		around, next := tokens.At(tokens.Enclosing(i)-1), tokens.At(i+1)
		if !next.Is("::", ":") && !around.Is("EXCLUDE") && (!next.Is("AS") || !around.Is("CAST", "TRY_CAST") || !tokens.At(i-1).Is("(", ".")) {
			return false
		}
	}
	return true
}

// wholeDigits are those before the point of an AnyDecimal whose values need no more. A DECIMAL of all 38 digits has no room for
// the scale of another, so DuckDB would round that one wherever the two meet in a coalesce, a CASE or a UNION.
const wholeDigits = 20

// decimalFor gives the DECIMAL that a query's stored values need, with the scale of the table's columns if that is larger and leaves them room.
// A value that no DECIMAL holds does not count, and fails only if the script reads it.
func decimalFor(ctx context.Context, conn *sql.Conn, c cdc.Column, values string, kept []lake.Column) (precision, scale int, err error) {
	values = "(" + values + ") AS stored(v)"
	if _, isList := c.Element(); isList {
		values = fmt.Sprintf("(SELECT unnest(CAST(CAST(v AS JSON) AS VARCHAR[])) AS v FROM %s WHERE NOT starts_with(v, '%s'))", values, cdc.NestedMark)
	}
	var digits int
	err = catalog.RetryOnBusy(ctx, func() error {
		return conn.QueryRowContext(ctx, fmt.Sprintf(`SELECT coalesce(max(digits), 0), coalesce(max(scale), 0) FROM (
			SELECT length(ltrim(split_part(v, '.', 1), '-0')) AS digits, length(rtrim(split_part(v, '.', 2), '0')) AS scale FROM %s) WHERE digits + scale <= %d`,
			values, cdc.DecimalDigits)).Scan(&digits, &scale)
	})
	if err != nil {
		return 0, 0, fmt.Errorf("read the trigger's batch: %w", err)
	}
	isLong := digits > wholeDigits
	for _, k := range kept {
		stored := sqltype.Parse(strings.TrimSuffix(k.Type, "[]"))
		scale, isLong = max(scale, stored.Scale), isLong || stored.Precision-stored.Scale > wholeDigits
	}
	if scale = min(scale, cdc.DecimalDigits-digits); isLong {
		return cdc.DecimalDigits, scale, nil
	}
	return min(wholeDigits+scale, cdc.DecimalDigits), scale, nil
}
