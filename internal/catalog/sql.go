package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Querier is a database, a connection or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Row is a result row as text. NULL is empty.
type Row []string

// Int reads a column that holds a whole number. NULL is 0.
func (r Row) Int(i int) int64 {
	n, _ := strconv.ParseInt(r[i], 10, 64)
	return n
}

// QueryRows runs a query, and reads every value as text.
func QueryRows(ctx context.Context, db Querier, query string, args ...any) ([]Row, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]sql.NullString, len(names))
	targets := make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	var result []Row
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		r := make(Row, len(values))
		for i, value := range values {
			r[i] = value.String
		}
		result = append(result, r)
	}
	return result, rows.Err()
}

// QueryColumn runs a query of one column.
func QueryColumn(ctx context.Context, db Querier, query string, args ...any) ([]string, error) {
	rows, err := QueryRows(ctx, db, query, args...)
	return slices.Concat(rows...), err
}

// QueryRow runs a query that gives exactly one row.
func QueryRow(ctx context.Context, db Querier, query string) (Row, error) {
	rows, err := QueryRows(ctx, db, query)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 {
		return nil, fmt.Errorf("got %d rows where one was expected", len(rows))
	}
	return rows[0], nil
}

// Literal quotes a string.
func Literal(text string) string {
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// Identifier quotes the parts of a name, and joins them with dots.
func Identifier(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ".")
}

// SameName compares as DuckDB does, which ignores the case of ASCII letters only.
func SameName(a, b string) bool {
	lower := func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}
	return strings.Map(lower, a) == strings.Map(lower, b)
}
