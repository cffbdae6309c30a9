package logicalplan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/syntax"
)

var (
	integerTypes  = []string{"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"}
	temporalTypes = []string{"DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"}
	orderedTypes  = slices.Concat(integerTypes, temporalTypes, []string{"VARCHAR", "BOOLEAN", "UUID", "TIME", "BLOB"})
	plainTypes    = slices.Concat(orderedTypes, []string{"FLOAT", "DOUBLE", "INTERVAL"})
)

// IsInteger reports whether a type holds whole numbers.
func IsInteger(sqlType string) bool { return slices.Contains(integerTypes, sqlType) }

// IsTemporal reports whether a type holds dates or timestamps.
func IsTemporal(sqlType string) bool { return slices.Contains(temporalTypes, sqlType) }

// IsOrdered reports whether a type's values are equal only if they are the same, and have an order that a file's statistics keep.
func IsOrdered(sqlType string) bool {
	return slices.Contains(orderedTypes, sqlType) || strings.HasPrefix(sqlType, "DECIMAL(")
}

func typeOf(e syntax.Tree) syntax.Tree {
	switch e.Text("expression_class") {
	case "BOUND_CONSTANT":
		return e.Part("value", "type")
	case "BOUND_COMPARISON", "BOUND_CONJUNCTION", "BOUND_BETWEEN":
		return syntax.Tree{"id": "BOOLEAN"}
	}
	return e.Part("return_type")
}

// typeName is how DuckDB prints a type. It is empty for one that holds others, or that someone has defined.
func typeName(t syntax.Tree) string {
	id, info := t.Text("id"), t.Part("type_info")
	switch alias := info.Text("alias"); {
	case alias == "JSON":
		return alias
	case alias != "":
	case id == "DECIMAL":
		return fmt.Sprintf("DECIMAL(%d,%d)", info.Int("width"), info.Int("scale"))
	case slices.Contains(plainTypes, id):
		return id
	}
	return ""
}
