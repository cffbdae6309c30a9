package session

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/sqltext"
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
	if err := cmp.Or(s.checkCopiedDatabase(ctx, original), s.checkPreparedCopy(ctx, original)); err != nil {
		return "", err
	}
	original, prepared := preparedBy(original)
	_, copiesOut := original.CopyFile()
	defines := original.Create().Kind.Is("TABLE") || original.Tokens.At(0).Is("ALTER") && original.Tokens.At(1).Is("TABLE")
	if !copiesOut && (!defines || len(s.databases.writesOf(original).lakes) == 0) {
		return text, nil
	}
	statements, err := sqltext.Split(text)
	if err != nil || len(statements) != 1 {
		return text, err
	}
	statement, _ := preparedBy(statements[0])
	query, queryText := storedQuery(statement)
	if len(query) == 0 {
		if copiesOut {
			return text, nil
		}
		return sqltext.Apply(text, hugeIntEdits(statement.Tokens)), nil
	}
	// The line breaks keep an error on the author's line.
	source := strings.Repeat("\n", query[0].Line-1) + "FROM (" + queryText + ")"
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
	if prepared && err != nil {
		return text, nil // Its types depend on the values that EXECUTE gives, so it is checked then.
	} else if len(casts) == 0 {
		return text, err
	}
	exact := fmt.Sprintf("(SELECT * REPLACE (%s) %s)", strings.Join(casts, ", "), strings.TrimLeft(source, "\n"))
	return sqltext.Apply(text, []sqltext.Edit{query.Replace(exact)}), nil
}

// storedQuery finds what a CREATE TABLE … AS, or a COPY to Parquet, stores. It gives the tokens that say so, and a query with the same rows.
func storedQuery(statement sqltext.Statement) (query sqltext.Tokens, text string) {
	tokens := statement.Tokens
	if at, written := statement.CopyFile(); written {
		if !namesParquet(tokens[at:]) {
			return nil, ""
		}
		query = tokens[1 : at-1]
		switch name, end := query.Name(0); {
		case len(query) == 0:
			return nil, ""
		case name == nil:
			return query, statement.TextOf(query)
		case end == len(query):
			return query, "FROM " + statement.TextOf(query)
		case query[end].Is("(") && len(query.Inside(end)) > 0:
			return query, "SELECT " + statement.TextOf(query.Inside(end)) + " FROM " + statement.TextOf(query[:end])
		}
		return nil, ""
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
		if query = tokens[i+1 : end]; len(query) > 0 {
			return query, statement.TextOf(query)
		}
	}
	return nil, ""
}

func namesParquet(tokens sqltext.Tokens) bool {
	return slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return strings.HasSuffix(strings.ToLower(t.Value()), "parquet") })
}

// preparedBy gives the statement that a PREPARE holds, and any other statement as it is.
func preparedBy(statement sqltext.Statement) (inner sqltext.Statement, prepared bool) {
	i := slices.IndexFunc(statement.Tokens, func(t sqltext.Token) bool { return t.Is("AS") })
	if prepared = statement.Tokens.At(0).Is("PREPARE") && i > 0 && i+1 < len(statement.Tokens); prepared {
		statement.Tokens = statement.Tokens[i+1:]
	}
	return statement, prepared
}
