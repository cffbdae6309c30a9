// Package owntable lets a managed script read its own table before that exists. The table then reads as empty,
// with the columns that the script's query gives, which are found by binding the query against stand-ins.
package owntable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// standIn is the macro that is read in the table's place. A table or a view could not keep a column untyped.
	standIn = "_millrace_own"
	// bareStandIn has none of the query's columns, and serves a `SELECT *` while those are unknown.
	bareStandIn = "_millrace_own_bare"
	// untyped is the type of a NULL, which gives way to any other.
	untyped = `"NULL"`
)

// Substitutes has a script read the stand-in in place of its table.
func Substitutes(target assets.Asset, strategy assets.Strategy) map[assets.Asset]string {
	return SubstitutesFrom(target, strategy, "temp.main."+standIn+"()")
}

// SubstitutesFrom has a script read a relation in place of its table, and of any view of that table's current rows.
func SubstitutesFrom(target assets.Asset, strategy assets.Strategy, relation string) map[assets.Asset]string {
	substitutes := map[assets.Asset]string{target: "FROM " + relation}
	if lake, schema, name := target.Table(); strategy.Properties().KeepsHistory {
		substitutes[assets.NewTable(assets.Lake, lake, schema, catalog.Table{Name: name}.Current().Name)] = "FROM " + relation + " WHERE is_current"
	}
	return substitutes
}

// IsReadBy reports whether SQL reads the stand-in.
func IsReadBy(sql string) bool { return strings.Contains(sql, standIn) }

// Search finds the columns of a script's own table.
type Search struct {
	Target      assets.Asset
	Strategy    assets.Strategy
	Partitioned bool
	// Script is the setup and then the query, with the Substitutes in place.
	Script []sqltext.Statement
	// Earlier are the columns that the table had, if any. They are the last resort, since the query may have been edited.
	Earlier []catalog.Column
	// Try runs statements without lasting effect, and gives the rows of the last.
	Try func([]sqltext.Statement) ([][]string, error)

	// firstError is DuckDB's first objection to the script.
	firstError error
}

// Find gives the query's columns, and the statement that makes the stand-in with them.
func (s *Search) Find() (columns []catalog.Column, define sqltext.Statement, err error) {
	for guess, err := range s.guesses() {
		if err == nil {
			columns, err = s.confirm(guess)
		}
		if err != nil || columns != nil {
			return columns, s.define(standIn, columns), err
		}
	}
	return nil, define, s.refusal()
}

// confirm gives columns with which the script as it is written gives the same ones, or nil.
func (s *Search) confirm(columns []catalog.Column) ([]catalog.Column, error) {
	// A guess lacks the columns that depend on rows, as those of a PIVOT do.
	for range 2 {
		given, objection, err := s.describe([]sqltext.Statement{s.define(standIn, columns)}, s.Script)
		if objection != nil {
			s.firstError = objection // It says more than one about a rewritten script.
			return nil, err
		}
		if slices.EqualFunc(given, columns, func(a, b catalog.Column) bool { return catalog.SameName(a.Name, b.Name) }) {
			return s.withTypes(columns, given)
		}
		columns = given
	}
	return nil, nil
}

// withTypes fills in the types that a guess lacks, and refuses a column to which only the table could give one.
func (s *Search) withTypes(columns, given []catalog.Column) ([]catalog.Column, error) {
	query := s.Script[len(s.Script)-1]
	for i, column := range columns {
		if column.Type != untyped {
			continue
		}
		isColumn := func(c catalog.Column) bool { return catalog.SameName(c.Name, column.Name) }
		switch earlier := slices.IndexFunc(s.Earlier, isColumn); {
		case given[i].Type != untyped || s.selectsNullAs(column.Name):
			columns[i].Type = given[i].Type
		case earlier >= 0:
			columns[i].Type = s.Earlier[earlier].Type
		default:
			return nil, diagnostic.ScriptError.Errorf("the column %q comes only from %s itself, which starts empty, so its type is not known", column.Name, s.Target).
				WithLine(query.Line).WithFixf("cast it, as in CAST(%s AS VARCHAR)", column.Name).WithoutRetry()
		}
	}
	return columns, nil
}

func (s *Search) selectsNullAs(name string) bool {
	for _, statement := range s.Script {
		for i, token := range statement.Tokens {
			if token.Is("NULL") && statement.Tokens.At(statement.Tokens.SkipWords(i+1, "AS")).IsNamed(name) {
				return true
			}
		}
	}
	return false
}

func (s *Search) refusal() error {
	cause, line := "its columns depend on those that the table has", s.Script[len(s.Script)-1].Line
	if s.firstError != nil {
		failure := diagnostic.From(s.firstError, diagnostic.ScriptError)
		cause, _, _ = strings.Cut(failure.Message, "\n")
		if failure.Line > 0 {
			line = failure.Line
		}
	}
	return diagnostic.ScriptError.Errorf("%s starts empty, with the columns that the query gives, but those cannot be found: %s", s.Target, cause).WithLine(line).
		WithFix("correct the query; where it reads its own table, name the columns in place of *, cast them, and read only those that it selects").WithoutRetry()
}

// describe gives the query's columns without those that the write adds. An objection is an error that other stand-ins may avoid, and is also in err if not.
func (s *Search) describe(standIns, script []sqltext.Statement) (columns []catalog.Column, objection, err error) {
	// DESCRIBE would call an untyped column INTEGER.
	query := script[len(script)-1]
	types := statementAt(query.Line, "SELECT name, type FROM (SELECT typeof(COLUMNS(*)) FROM (SELECT 1 AS "+standIn+"_row) LEFT JOIN (SELECT * FROM ("+query.Text+
		") LIMIT 0) ON false) UNPIVOT (type FOR name IN (COLUMNS(*)))")
	rows, err := s.Try(slices.Concat(standIns, script[:len(script)-1], []sqltext.Statement{types}))
	if err != nil {
		if duckerr.Unbound.In(diagnostic.From(err, diagnostic.ScriptError).Message) {
			return nil, err, nil
		}
		return nil, err, err
	}
	for _, row := range rows[1:] {
		if !slices.ContainsFunc(s.generated(), func(c catalog.Column) bool { return catalog.SameName(c.Name, row[0]) }) {
			columns = append(columns, catalog.Column{Name: row[0], Type: row[1]})
		}
	}
	return columns, nil, nil
}

// generated are the columns that the write adds to the query's.
func (s *Search) generated() []catalog.Column {
	switch {
	case s.Partitioned:
		return []catalog.Column{{Name: catalog.PartitionColumn, Type: "VARCHAR"}}
	case s.Strategy.Properties().KeepsHistory:
		return []catalog.Column{{Name: "valid_from", Type: "TIMESTAMP"}, {Name: "valid_to", Type: "TIMESTAMP"}, {Name: "is_current", Type: "BOOLEAN"}}
	}
	return nil
}

// define makes a stand-in with these columns and the generated ones.
func (s *Search) define(macro string, columns []catalog.Column) sqltext.Statement {
	var selected []string
	for _, column := range slices.Concat(s.withoutGenerated(columns), s.generated()) {
		selected = append(selected, fmt.Sprintf("CAST(NULL AS %s) AS %s", column.Type, sqltext.QuoteName(column.Name)))
	}
	return statementAt(1, fmt.Sprintf("CREATE OR REPLACE TEMP MACRO %s() AS TABLE SELECT %s WHERE false", macro, strings.Join(selected, ", ")))
}

func (s *Search) withoutGenerated(columns []catalog.Column) []catalog.Column {
	for _, generated := range s.generated() {
		columns = without(columns, generated.Name)
	}
	return columns
}

func without(columns []catalog.Column, name string) []catalog.Column {
	return slices.DeleteFunc(slices.Clone(columns), func(c catalog.Column) bool { return catalog.SameName(c.Name, name) })
}

func statementAt(line int, sql string) sqltext.Statement {
	return sqltext.Snippet{Line: line, SQL: sql}.Statement()
}
