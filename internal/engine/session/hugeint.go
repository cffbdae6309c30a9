package session

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// DuckDB writes a 128-bit integer to Parquet as a double, which rounds it from 2^53 on. A script's own statements
// therefore store it as a managed write does.
const wholeNumber = "DECIMAL(38,0)"

// hugeIntEdits replaces each 128-bit integer type in a type, or in the definitions of columns.
func hugeIntEdits(tokens sqltext.Tokens) (edits []sqltext.Edit) {
	for i, token := range tokens {
		if !token.IsNamed("hugeint", "uhugeint", "int128", "uint128") {
			continue
		}
		// A column or a table may have such a name too.
		before := tokens.At(i - 1)
		if i == 0 || before.IsName() && !before.Is("TABLE", "EXISTS", "COLUMN", "ADD", "ALTER", "DROP", "RENAME", "TO") || tokens.At(tokens.Enclosing(i)-1).Is("MAP") {
			edits = append(edits, tokens[i:i+1].Replace(wholeNumber))
		}
	}
	return edits
}

// storeHugeIntsExactly rewrites the translated text of a statement that gives a lake's table a column, or that copies to Parquet.
func (s *session) storeHugeIntsExactly(ctx context.Context, original sqltext.Statement, text string, values []any) (string, error) {
	_, copiesOut := original.CopyFile()
	defines := original.Create().Kind.Is("TABLE") || original.Tokens.At(0).Is("ALTER") && original.Tokens.At(1).Is("TABLE")
	if !copiesOut && (!defines || len(s.databases.writesOf(original).lakes) == 0) {
		return text, nil
	}
	statements, err := sqltext.Split(text)
	if err != nil || len(statements) != 1 {
		return text, err
	}
	statement := statements[0]
	query, prefix := storedQuery(statement)
	if len(query) == 0 {
		if copiesOut {
			return text, nil
		}
		return sqltext.Apply(text, hugeIntEdits(statement.Tokens)), nil
	}
	// The line breaks keep an error on the author's line.
	source := strings.Repeat("\n", query[0].Line-1) + "FROM (" + prefix + statement.TextOf(query) + ")"
	values = slices.DeleteFunc(slices.Clone(values), func(value any) bool {
		named, _ := value.(sql.NamedArg)
		return !slices.ContainsFunc(query, func(t sqltext.Token) bool { return t.Kind == sqltext.Param && t.Value() == named.Name })
	})
	columns, err := catalog.QueryRows(ctx, s.conn, "DESCRIBE "+source, values...)
	var casts []string
	for _, column := range columns {
		tokens, _ := sqltext.Tokenize(column[1]) // DuckDB printed it.
		if edits := hugeIntEdits(tokens); len(edits) > 0 {
			casts = append(casts, fmt.Sprintf("CAST(%s AS %s) AS %[1]s", sqltext.QuoteName(column[0]), sqltext.Apply(column[1], edits)))
		}
	}
	if len(casts) == 0 {
		return text, err
	}
	exact := fmt.Sprintf("(SELECT * REPLACE (%s) %s)", strings.Join(casts, ", "), strings.TrimLeft(source, "\n"))
	return sqltext.Apply(text, []sqltext.Edit{query.Replace(exact)}), nil
}

// storedQuery finds what a CREATE TABLE … AS, or a COPY to Parquet, stores. With prefix before them, the tokens are a query.
func storedQuery(statement sqltext.Statement) (query sqltext.Tokens, prefix string) {
	tokens := statement.Tokens
	if at, written := statement.CopyFile(); written {
		if !slices.ContainsFunc(tokens[at:], func(t sqltext.Token) bool { return strings.HasSuffix(strings.ToLower(t.Value()), "parquet") }) {
			return nil, ""
		}
		query = tokens[1 : at-1]
		if name, end := query.Name(0); name != nil && end == len(query) {
			return query, "FROM "
		} else if name != nil {
			return nil, "" // It lists the table's columns.
		}
		return query, ""
	}
	for i := statement.Create().At; tokens[0].Is("CREATE") && i < len(tokens); i = tokens.Skip(i) {
		if !tokens[i].Is("AS") {
			continue
		}
		end := len(tokens)
		for _, length := range []int{2, 3} { // WITH DATA, or WITH NO DATA
			if tokens[len(tokens)-1].Is("DATA") && tokens.At(len(tokens)-length).Is("WITH") {
				end = max(len(tokens)-length, i+1)
			}
		}
		return tokens[i+1 : end], ""
	}
	return nil, ""
}

// largeValuesTable holds what a statement's table had, before it, in its 128-bit columns.
const largeValuesTable = "temp.main._millrace_large_values"

// guardHugeInts gives the check that fails a statement, within its transaction, if it has added a value which may have been
// rounded to a 128-bit column. Only another client, or version 0.1, makes such a column.
func (s *session) guardHugeInts(ctx context.Context, statement sqltext.Statement) (check func() error, err error) {
	nothing := func() error { return nil }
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
		if tokens, _ := sqltext.Tokenize(column.Type); len(hugeIntEdits(tokens)) > 0 {
			selects = append(selects, fmt.Sprintf(`SELECT %s AS name, digits FROM (SELECT unnest(regexp_extract_all(CAST(%s AS VARCHAR), '\d{16,}')) AS digits FROM %s)
				WHERE CAST(digits AS DOUBLE) >= 9007199254740992`, sqltext.QuoteString(column.Name), sqltext.QuoteName(column.Name), table))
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
		return diagnostic.ScriptError.Errorf("the column %q holds a 128-bit integer, which a lake rounds from 9007199254740992 on", added[0]).
			WithFixf("run CREATE OR REPLACE TABLE %s AS FROM %[1]s with `millrace query --write`, which makes it %s", asWritten, wholeNumber).WithoutRetry()
	}, err
}
