package lake

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	sampleRows = 5
	// sampleRowLength bounds the JSON of one sample row.
	sampleRowLength = 1000
)

// Test is a data test, ready to run inside a write's transaction.
type Test struct {
	assets.DataTest
	// SQL is the query of a custom test, or the name of the table to which a relationship refers.
	SQL  string
	Args []any
	// Optional leaves the test out if the table lacks one of its columns.
	Optional bool
}

// TestOutcome is what one data test found.
type TestOutcome struct {
	Test string `json:"test"`
	Line int    `json:"line"`
	// Violating counts rows: those that are missing for min_rows, and for unique the values that repeat.
	Violating int64 `json:"violating"`
	// Warn is set for a test that cannot fail a write.
	Warn bool `json:"warn,omitempty"`
	// Finding puts the count in words, and is empty if the test passed.
	Finding string            `json:"finding,omitempty"`
	Sample  []json.RawMessage `json:"sample,omitempty"`
}

// String gives the finding, and then each sample row on a line of its own.
func (o TestOutcome) String() string {
	text := o.Test + " found " + o.Finding
	for _, sample := range o.Sample {
		text += "\n    " + string(sample)
	}
	return text
}

// Name is how Windmill reports the test.
func (test Test) Name() string {
	subject := strings.Join(test.Columns, ",")
	switch test.Type {
	case "relationships":
		subject += " -> " + test.To.Asset.Path + "." + test.To.Name
	case "min_rows":
		subject = fmt.Sprint(test.MinRows)
	case "custom":
		subject = test.Script
	}
	return test.Type + "(" + subject + ")"
}

// RunTests runs a write's tests on its table as a snapshot has it, or with 0 as it is. It writes nothing.
func (l *Lake) RunTests(ctx context.Context, conn *sql.Conn, w Write, snapshot int64) (outcomes []TestOutcome, err error) {
	t := l.target(conn, w, catalog.TableState{})
	t.snapshot = snapshot
	if t.columns, err = describe(ctx, conn, "FROM "+t.at(snapshot)); err != nil {
		return nil, err
	}
	outcomes, err = t.runTests(ctx)
	if failure, failed := diagnostic.As(err, diagnostic.InvalidData); failed && outcomes != nil {
		return outcomes, failure.WithFixf("correct the rows or the queries, or add severity=warn to the test; %s has these rows already", t.shortName())
	}
	return outcomes, err
}

// runTests runs every test, so that one failure tells of all that is wrong.
func (t *target) runTests(ctx context.Context) (outcomes []TestOutcome, err error) {
	var failure *diagnostic.Diagnostic
	for _, test := range t.request.Tests {
		if test.Optional && slices.ContainsFunc(test.Columns, func(name string) bool { return !t.has(name) }) {
			continue
		}
		outcome, err := t.runTest(ctx, test)
		if err != nil && duckerr.InvalidQuery.In(err.Error()) {
			cause, _ := duckerr.CutExcerpt(err.Error())
			err = diagnostic.InvalidData.Errorf("the data test %s cannot run: %s", test.Name(), strings.TrimSpace(cause)).WithLine(test.Line).WithFix("correct the test")
		}
		if err != nil {
			return nil, err
		}
		outcomes = append(outcomes, outcome)
		switch {
		case outcome.Violating == 0 || test.Warn:
		case failure == nil:
			failure = diagnostic.InvalidData.New("the data test "+outcome.String()).WithLine(test.Line).
				WithFixf("correct the rows or the query, or add severity=warn to the test; %s is as it was", t.shortName())
		default:
			failure.Message += fmt.Sprintf("\n  and on line %d, %s", test.Line, outcome)
		}
	}
	if failure != nil {
		return outcomes, failure
	}
	return outcomes, nil
}

func (t *target) runTest(ctx context.Context, test Test) (TestOutcome, error) {
	outcome := TestOutcome{Test: test.Name(), Line: test.Line, Warn: test.Warn}
	if test.Type == "min_rows" {
		size, err := countRows(ctx, t.conn, t.scope())
		if outcome.Violating = max(int64(test.MinRows)-size, 0); outcome.Violating > 0 {
			outcome.Finding = "only " + counted(size, "row")
		}
		return outcome, err
	}
	violations, err := t.violationsOf(test)
	if err != nil {
		return outcome, err
	}
	err = t.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT count(*) FROM (%s\n)", violations.counted), test.Args...).Scan(&outcome.Violating)
	if err != nil || outcome.Violating == 0 {
		return outcome, err
	}
	outcome.Finding = counted(outcome.Violating, violations.noun)
	outcome.Sample, err = sampleOf(ctx, t.conn, violations.rows, test.Args...)
	return outcome, err
}

// sampleOf gives a query's first rows as JSON.
func sampleOf(ctx context.Context, conn *sql.Conn, query string, args ...any) (samples []json.RawMessage, err error) {
	rows, err := catalog.QueryRows(ctx, conn, fmt.Sprintf(
		"SELECT left(CAST(to_json(_millrace_row) AS VARCHAR), %d) FROM (%s\n) AS _millrace_row LIMIT %d", sampleRowLength, query, sampleRows), args...)
	for _, r := range rows {
		sample := json.RawMessage(r[0])
		if !json.Valid(sample) { // It was cut short, or holds a NaN.
			sample, _ = json.Marshal(r[0])
		}
		samples = append(samples, sample)
	}
	return samples, err
}

// violations are the queries that give what a test counts, and the rows to show for it.
type violations struct{ counted, rows, noun string }

func (t *target) violationsOf(test Test) (violations, error) {
	var columns []Column
	for _, name := range test.Columns {
		i := slices.IndexFunc(t.columns, func(c Column) bool { return catalog.SameName(c.Name, name) })
		if i < 0 {
			return violations{}, diagnostic.InvalidData.Errorf("the data test %s names the column %q, but %s has %s", test.Name(), name, t.shortName(), quotedNames(t.columns)).WithLine(test.Line).
				WithFix("correct the name, or select the column")
		}
		columns = append(columns, t.columns[i])
	}
	from, list := "FROM "+t.scope()+" AS t", columnList(columns)
	rows := test.SQL
	switch test.Type {
	case "unique":
		var present []string
		for _, column := range columns {
			present = append(present, catalog.Identifier(column.Name)+" IS NOT NULL")
		}
		from += " WHERE " + strings.Join(present, " OR ")
		return violations{
			counted: fmt.Sprintf("SELECT 1 %s GROUP BY %s HAVING count(*) > 1", from, list),
			rows:    fmt.Sprintf("%s QUALIFY count(*) OVER (PARTITION BY %[2]s) > 1 ORDER BY %[2]s", from, list),
			noun:    "repeated value",
		}, nil
	case "not_null":
		rows = fmt.Sprintf("%s WHERE %s IS NULL", from, list)
	case "accepted_values":
		rows = fmt.Sprintf("%s WHERE %s IS NOT NULL AND NOT %s", from, list, isAmong(columns[0], test.Values))
	case "relationships":
		rows = fmt.Sprintf("%s ANTI JOIN %s AS r ON t.%s = r.%s WHERE t.%[3]s IS NOT NULL", from, test.SQL, list, catalog.Identifier(test.To.Name))
	}
	return violations{counted: rows, rows: rows, noun: "bad row"}, nil
}

// isAmong reads the values in the column's type. One that is not of that type matches nothing.
func isAmong(column Column, values []string) string {
	name, as := catalog.Identifier(column.Name), column.Type
	if as == untyped {
		name, as = "("+name+" ->> '$')", "VARCHAR"
	}
	casts := make([]string, len(values))
	for i, value := range values {
		casts[i] = fmt.Sprintf("TRY_CAST(%s AS %s)", catalog.Literal(value), as)
	}
	return fmt.Sprintf("coalesce(%s IN (%s), false)", name, strings.Join(casts, ", "))
}

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
