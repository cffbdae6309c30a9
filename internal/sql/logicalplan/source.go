package logicalplan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/syntax"
)

// Source is the column of a table that one of the query's columns is, or the time that it is a truncation of.
// DuckDB skips no file by a filter on a truncated time, so the filter must be put on the column too.
type Source struct {
	Column, Type string
	// before and after are the intervals by which the column's value may lie before the query's, and after it.
	before, after []string
}

// IsTruncated is false if the two columns have the same values.
func (s Source) IsTruncated() bool { return len(s.after) > 0 }

// Bounds gives the range of the table's column that holds each row for which the query's column is from low to high.
func (s Source) Bounds(low, high string) (from, to string) {
	const shifted = "CAST(CAST(%s AS TIMESTAMP) %s %s AS %s)"
	return fmt.Sprintf(shifted, low, "-", strings.Join(s.before, " - "), s.Type), fmt.Sprintf(shifted, high, "+", strings.Join(s.after, " + "), s.Type)
}

const (
	day = "INTERVAL 24 HOURS"
	// clockChange is more than any shift of daylight saving time, and zoneChange than any zone's offset.
	clockChange = "INTERVAL 3 HOURS"
	zoneChange  = "INTERVAL 48 HOURS"
)

// periods are the longest that each of date_trunc's can be.
var periods = map[string]string{
	"second": "INTERVAL 1 SECOND", "minute": "INTERVAL 1 MINUTE", "hour": "INTERVAL 1 HOUR", "day": day, "week": "INTERVAL 7 DAYS",
	"month": "INTERVAL 31 DAYS", "quarter": "INTERVAL 92 DAYS", "year": "INTERVAL 366 DAYS",
}

// truncation gives the source of an expression whose last operand is a time, and which stays near that.
func truncation(e syntax.Tree, operands []value) Source {
	if len(operands) == 0 || !IsTemporal(typeName(typeOf(e))) {
		return Source{}
	}
	s := operands[len(operands)-1].source
	if !IsTemporal(s.Type) {
		return Source{}
	}
	before, after := []string{clockChange}, []string{clockChange}
	switch name := e.Text("name"); {
	case e.Text("expression_class") == "BOUND_CAST":
		after = append(after, day)
	case len(operands) != 2 || !operands[0].constant:
		return Source{}
	case name == "date_trunc" || name == "datetrunc":
		period := periods[strings.ToLower(operandsOf(e)[0].Part("value").Text("value"))]
		if period == "" {
			return Source{}
		}
		after = append(after, period)
	case name == "time_bucket":
		width, written := resolve(operandsOf(e)[0], nil, nil)
		if !written {
			return Source{}
		}
		after = append(after, width.sql, width.sql) // A month from another day may be shorter than the bucket's.
	case name == "timezone":
		before, after = []string{zoneChange}, []string{zoneChange}
	default:
		return Source{}
	}
	s.before, s.after = slices.Concat(s.before, before), slices.Concat(s.after, after)
	return s
}
