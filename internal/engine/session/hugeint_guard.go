package session

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// This file fails the statements that would round a 128-bit integer, and that cannot be rewritten to keep it.

// largeValuesTable holds what a statement's table had, before it, in its 128-bit columns.
const largeValuesTable = "temp.main._millrace_large_values"

// guardHugeInts gives the check that fails a statement, within its transaction, if it has added a value which may have been
// rounded to a 128-bit column. Only another client, or version 0.1, makes such a column.
func (s *session) guardHugeInts(ctx context.Context, statement sqltext.Statement) (check func() error, err error) {
	nothing := func() error { return nil }
	statement = s.followPrepared(statement)
	if !slices.Contains([]string{"INSERT", "UPDATE", "MERGE", "COPY"}, statement.Verb()) {
		return nothing, nil
	}
	name, written := writtenName(statement), s.databases.writesOf(statement)
	if len(written.lakes) != 1 || written.elsewhere {
		return nothing, nil
	}
	asWritten := strings.Join(name, ".")
	if _, length := s.databases.names.LakeOf(name); length > 0 {
		name = append([]string{written.lakes[0].Alias}, name[length:]...)
	}
	table := sqltext.QuoteName(name...)
	columns, err := s.files.describe(ctx, table)
	var selects []string
	for _, column := range columns {
		if isHugeInt(column.Type) {
			selects = append(selects, largeValues(table, column.Name))
		}
	}
	if len(selects) == 0 {
		return nothing, err
	}
	// A temporary table may hide the lake's.
	if hidden, err := s.files.texts(ctx, "SELECT '' FROM duckdb_tables() WHERE temporary AND lower(table_name) = lower(?)", asWritten); err != nil || len(hidden) > 0 {
		return nothing, err
	}
	large := strings.Join(selects, " UNION ALL ")
	_, err = s.conn.ExecContext(ctx, "CREATE OR REPLACE TEMP TABLE "+largeValuesTable+" AS "+large)
	return func() error {
		added, err := s.files.texts(ctx, fmt.Sprintf("SELECT name FROM (FROM (%s) EXCEPT ALL FROM %s) LIMIT 1", large, largeValuesTable))
		if len(added) == 0 {
			return err
		}
		full, err := s.fullName(ctx, written.lakes[0], name)
		if err != nil {
			return err
		}
		return roundingError(added[0]).WithFixf("run CREATE OR REPLACE TABLE %s AS FROM %[1]s with `millrace query --write`, which makes it %s", full, wholeNumber)
	}, err
}

// fullName spells the name of a lake's table so that it needs no ATTACH or USE.
func (s *session) fullName(ctx context.Context, in *attachment, name []string) (string, error) {
	schema, table := "main", name[len(name)-1]
	if len(name) == 1 {
		current, err := catalog.QueryRow(ctx, s.conn, "SELECT current_schema()")
		if err != nil {
			return "", err
		}
		schema = current[0]
	} else if len(name) > 2 || !strings.EqualFold(name[0], in.Alias) {
		schema = name[len(name)-2]
	}
	return "ducklake." + sqltext.QuoteName(in.base.Name, schema, table), nil
}

// followPrepared remembers what a PREPARE holds, and gives that for its EXECUTE. It gives any other statement as it is.
func (s *session) followPrepared(statement sqltext.Statement) sqltext.Statement {
	name := strings.ToLower(statement.Tokens.At(1).Value())
	if inner, prepared := preparedBy(statement); prepared {
		if s.prepared == nil {
			s.prepared = map[string]sqltext.Statement{}
		}
		s.prepared[name] = inner
	} else if inner, known := s.prepared[name]; known && statement.Tokens.At(0).Is("EXECUTE") {
		return inner
	}
	return statement
}

// checkCopiedDatabase refuses a COPY FROM DATABASE to a lake, or an EXPORT DATABASE to Parquet, that would round a value.
func (s *session) checkCopiedDatabase(ctx context.Context, statement sqltext.Statement) error {
	tokens, source, instead := statement.Tokens, "current_database()", "CREATE TABLE … AS"
	switch {
	case tokens.At(0).Is("EXPORT") && tokens[len(tokens)-1].Is(")") && namesParquet(tokens[tokens.Enclosing(len(tokens)-2):]):
		if instead = "COPY … TO"; tokens.At(3).Is("TO") {
			source = sqltext.QuoteString(tokens[2].Value())
		}
	case tokens.At(0).Is("COPY") && tokens.At(1).Is("FROM") && s.databases.attached[strings.ToLower(tokens.At(5).Value())] != nil && !tokens.At(7).Is("SCHEMA"):
		source = sqltext.QuoteString(tokens[3].Value())
	default:
		return nil
	}
	columns, err := catalog.QueryRows(ctx, s.conn, `SELECT database_name, schema_name, table_name, column_name, data_type
		FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (database_name, schema_name, table_name) WHERE lower(database_name) = lower(`+source+")")
	for _, column := range columns {
		table := sqltext.QuoteName(column[:3]...)
		if rounds, err := s.wouldRound(ctx, table, column[3], column[4]); err != nil {
			return err
		} else if rounds {
			return roundingError(column[3]).WithFixf("copy %s with %s, which makes it %s", table, instead, wholeNumber)
		}
	}
	return err
}

// checkPreparedCopy refuses an EXECUTE of a COPY to Parquet that would round a value with the arguments that it gives.
func (s *session) checkPreparedCopy(ctx context.Context, execute sqltext.Statement) error {
	prepared, known := s.prepared[strings.ToLower(execute.Tokens.At(1).Value())]
	if !known || !execute.Tokens[0].Is("EXECUTE") || !execute.Tokens.At(2).Is("(") || !prepared.Tokens[0].Is("COPY") {
		return nil
	}
	arguments := map[string]string{}
	for i, argument := range execute.Tokens.Inside(2).SplitCommas() {
		name := strconv.Itoa(i + 1)
		if argument.At(1).Is(":") && argument.At(2).Is("=") {
			name, argument = argument[0].Value(), argument[3:]
		}
		arguments[strings.ToLower(name)] = execute.TextOf(argument)
	}
	_, query := storedQuery(prepared)
	tokens, _ := sqltext.Tokenize(query) // It was made from tokens.
	var edits []sqltext.Edit
	for i, token := range tokens {
		if token.Text == "?" {
			edits = append(edits, tokens[i:i+1].Replace("("+arguments[strconv.Itoa(len(edits)+1)]+")"))
		} else if token.Kind == sqltext.Param {
			edits = append(edits, tokens[i:i+1].Replace("("+arguments[strings.ToLower(token.Text[1:])]+")"))
		}
	}
	// DuckDB says what is wrong with a statement that cannot be described.
	statements, _ := sqltext.Split(sqltext.Apply(query, edits))
	if len(statements) != 1 {
		return nil
	}
	query, _, _ = s.translate(statements[0])
	columns, _ := catalog.QueryRows(ctx, s.conn, "DESCRIBE FROM ("+query+")")
	for _, column := range columns {
		if rounds, err := s.wouldRound(ctx, "("+query+")", column[0], column[1]); err != nil {
			return err
		} else if rounds {
			return roundingError(column[0]).WithFix("cast it to " + wholeNumber + " in the prepared statement")
		}
	}
	return nil
}

// wouldRound reports whether a column of a FROM item has a value that Parquet would not keep.
func (s *session) wouldRound(ctx context.Context, from, column, columnType string) (bool, error) {
	if !isHugeInt(columnType) {
		return false, nil
	}
	large, err := catalog.QueryRows(ctx, s.conn, largeValues(from, column)+" LIMIT 1")
	return len(large) > 0, err
}

func isHugeInt(columnType string) bool {
	tokens, _ := sqltext.Tokenize(columnType) // DuckDB printed it.
	return len(hugeIntEdits(tokens)) > 0
}

// largeValues gives the query of the numbers from 2^53 on in a column, at any depth.
func largeValues(table, column string) string {
	return fmt.Sprintf(`SELECT %s AS name, digits FROM (SELECT unnest(regexp_extract_all(CAST(%s AS VARCHAR), '\d{16,}')) AS digits FROM %s)
		WHERE CAST(digits AS DOUBLE) >= 9007199254740992`, sqltext.QuoteString(column), sqltext.QuoteName(column), table)
}

func roundingError(column string) *diagnostic.Diagnostic {
	return diagnostic.ScriptError.Errorf("the column %q holds a 128-bit integer, which a lake or a Parquet file rounds from 9007199254740992 on", column).WithoutRetry()
}
