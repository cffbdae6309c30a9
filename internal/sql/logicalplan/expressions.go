package logicalplan

import (
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/sql/syntax"
)

var comparisons = map[string]string{
	"COMPARE_EQUAL": "=", "COMPARE_NOTEQUAL": "<>", "COMPARE_LESSTHAN": "<", "COMPARE_GREATERTHAN": ">", "COMPARE_LESSTHANOREQUALTO": "<=",
	"COMPARE_GREATERTHANOREQUALTO": ">=", "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM", "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
}

// operators are written with their first operand, and then the others with commas between.
var operators = map[string]string{
	"OPERATOR_NOT": "(NOT %[1]s)", "OPERATOR_IS_NULL": "(%[1]s IS NULL)", "OPERATOR_IS_NOT_NULL": "(%[1]s IS NOT NULL)", "OPERATOR_TRY": "TRY(%[1]s)",
	"COMPARE_IN": "(%s IN (%s))", "COMPARE_NOT_IN": "(%s NOT IN (%s))", "OPERATOR_COALESCE": "coalesce(%s, %s)",
}

// arithmetic on decimals keeps only a check for overflow beside its operands.
var arithmetic = []string{"+", "-", "*", "%"}

// identity is the same for two expressions over the same columns only if they have the same value.
func identity(e syntax.Tree, columns []column) string {
	if v, written := resolveWith(e, func(e syntax.Tree) (value, bool) {
		c, isColumn := columnOf(e, columns)
		return value{sql: c.name}, isColumn
	}); written {
		return v.sql
	}
	return fmt.Sprintf("%p", e)
}

// resolve writes an expression in terms of the values that are known.
func resolve(e syntax.Tree, columns []column, known map[string]value) (value, bool) {
	hasExpressions := false
	for name := range known {
		hasExpressions = hasExpressions || strings.ContainsAny(name, "( ")
	}
	return resolveWith(e, func(e syntax.Tree) (value, bool) {
		if !hasExpressions && e.Text("expression_class") != "BOUND_REF" {
			return value{}, false // The identity of each part would cost the square of the expression's size.
		}
		v, found := known[identity(e, columns)]
		return v, found
	})
}

func columnOf(e syntax.Tree, columns []column) (column, bool) {
	i := e.Int("index")
	if e.Text("expression_class") != "BOUND_REF" || i < 0 || i >= len(columns) || columns[i].sqlType != typeName(typeOf(e)) {
		return column{}, false
	}
	return columns[i], true
}

// resolveWith writes an expression as SQL again, if that is sure to give the same value. find gives the parts that need no writing.
func resolveWith(e syntax.Tree, find func(syntax.Tree) (value, bool)) (value, bool) {
	if v, found := find(e); found {
		return v, true
	}
	written := value{constant: true}
	var operands []value
	var texts []string
	for _, operand := range operandsOf(e) {
		v, found := resolveWith(operand, find)
		if !found || v.onlyEqual {
			return value{}, false
		}
		operands, texts, written.constant = append(operands, v), append(texts, v.sql), written.constant && v.constant
	}
	written.sql, written.source = write(e, texts), truncation(e, operands)
	return written, written.sql != ""
}

func operandsOf(e syntax.Tree) (operands []syntax.Tree) {
	for _, check := range e.Parts("case_checks") {
		operands = append(operands, check.Part("when_expr"), check.Part("then_expr"))
	}
	for _, key := range []string{"child", "left", "right", "else_expr"} {
		if operand := e.Part(key); operand != nil {
			operands = append(operands, operand)
		}
	}
	return append(operands, e.Parts("children")...)
}

// write gives nothing for an expression that it does not know.
func write(e syntax.Tree, operands []string) string {
	kind, sqlType := e.Text("type"), typeName(typeOf(e))
	switch class := e.Text("expression_class"); {
	case class == "BOUND_CONSTANT":
		return constant(e.Part("value"), sqlType)
	case class == "BOUND_CAST" && sqlType != "" && e.Is("try_cast"):
		return fmt.Sprintf("TRY_CAST(%s AS %s)", operands[0], sqlType)
	case class == "BOUND_CAST" && sqlType != "":
		return fmt.Sprintf("CAST(%s AS %s)", operands[0], sqlType)
	case class == "BOUND_COMPARISON" && comparisons[kind] != "":
		return fmt.Sprintf("(%s %s %s)", operands[0], comparisons[kind], operands[1])
	case class == "BOUND_CONJUNCTION":
		return "(" + strings.Join(operands, " "+strings.TrimPrefix(kind, "CONJUNCTION_")+" ") + ")"
	case class == "BOUND_OPERATOR" && operators[kind] != "" && (len(operands) > 1 || kind != "OPERATOR_COALESCE"):
		return fmt.Sprintf(operators[kind], operands[0], strings.Join(operands[1:], ", "))
	case class == "BOUND_CASE":
		text := "CASE"
		for ; len(operands) > 1; operands = operands[2:] {
			text += " WHEN " + operands[0] + " THEN " + operands[1]
		}
		return text + " ELSE " + operands[0] + " END"
	case class == "BOUND_FUNCTION" && dependsOnArgumentsAlone(e):
		call := fmt.Sprintf("%s(%s)", sqltext.QuoteName("system", "main", e.Text("name")), strings.Join(operands, ", "))
		if sqlType != "" {
			return fmt.Sprintf("CAST(%s AS %s)", call, sqlType)
		}
		return call
	}
	return ""
}

// dependsOnArgumentsAlone is false if binding has taken an argument away, or kept more than DuckDB could bind again from the call.
func dependsOnArgumentsAlone(call syntax.Tree) bool {
	name := call.Text("name")
	return len(call.Parts("original_arguments")) == 0 && (!call.Is("has_serialize") || slices.Contains(arithmetic, name)) && name != "alias" && name != "error"
}

func constant(v syntax.Tree, sqlType string) string {
	var text string
	switch held := v["value"].(type) {
	case string:
		if sqlType == "VARCHAR" && !strings.ContainsRune(held, 0) {
			text = sqltext.QuoteString(held)
		}
	case bool:
		text = fmt.Sprint(held)
	case json.Number:
		if IsInteger(sqlType) || sqlType == "DOUBLE" {
			text = sqltext.QuoteString(held.String())
		} else if strings.HasPrefix(sqlType, "DECIMAL") {
			scale := v.Part("type", "type_info").Int("scale")
			if number, valid := new(big.Rat).SetString(fmt.Sprintf("%se-%d", held, scale)); valid {
				text = sqltext.QuoteString(number.FloatString(scale))
			}
		}
	}
	switch {
	case v.Is("is_null") && sqlType == "":
		return "NULL"
	case v.Is("is_null"):
		text = "NULL"
	case text == "" || sqlType == "":
		return ""
	}
	return fmt.Sprintf("CAST(%s AS %s)", text, sqlType)
}
