package resolve

import (
	"errors"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// afterTable are the keywords that may follow a table's name, and so are not its alias.
var afterTable = append([]string{
	"JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "POSITIONAL", "ASOF", "SEMI", "ANTI",
	"ON", "USING", "PIVOT", "UNPIVOT", "TABLESAMPLE", "WITH",
}, fromClauseEnds...)

// Substitute rewrites a script to read each of the Substitutes in the place of its table, and keeps its lines.
// Writes stay as they are, and so does the query of a view that is stored. A substitute's own names are not
// substituted, so it may read the table that it stands for.
func (s Scope) Substitute(source string) (string, error) {
	if len(s.Substitutes) == 0 {
		return source, nil
	}
	statements, err := sqltext.Split(source)
	if err != nil {
		return "", err
	}
	r := s.New(statements)
	var edits []sqltext.Edit
	for _, statement := range statements {
		references := r.Follow(statement)
		if statement.Create().Kind.Is("VIEW") && slices.ContainsFunc(references, func(ref Reference) bool { return ref.Written }) {
			continue
		}
		var tables []sqltext.Edit
		var replaced []assets.Asset
		for _, ref := range references {
			if ref.name == nil {
				continue
			}
			tables = append(tables, ref.name.Replace(""))
			if asset, _ := ref.Table.Asset(); !ref.Written && s.Substitutes[asset] != "" {
				edit, err := replaceTable(statement.Tokens, ref, s.Substitutes[asset])
				if err != nil {
					return "", diagnostic.InvalidSQL.Errorf("%s cannot be substituted: %v", asset, err).WithLine(ref.Line).WithFix("give one query as its substitute, and read it without AT")
				}
				edits, replaced = append(edits, edit), append(replaced, asset)
			}
		}
		edits = append(edits, r.shortenColumns(statement.Tokens, tables, replaced)...)
	}
	return sqltext.Apply(source, edits), nil
}

// replaceTable puts a subquery in the place of a table's name, under that name unless the script gives it an alias.
func replaceTable(tokens sqltext.Tokens, ref Reference, query string) (sqltext.Edit, error) {
	query, ok := oneLine(query)
	start := slices.Index(tokens, ref.name[0])
	end := start + len(ref.name)
	before, after, text := tokens.At(start-1), tokens.At(end), "("+query+")"
	switch {
	case !ok:
		return sqltext.Edit{}, errors.New("the substitute is not one query")
	case after.Is("AT"):
		return sqltext.Edit{}, errors.New("a query has no earlier versions")
	case !before.Is(":", "COPY") && (!after.IsName() || after.Is(afterTable...)):
		text += " AS " + sqltext.QuoteName(ref.Table.Name)
	}
	// These keywords take a name, or else a whole query.
	if before.Is("TABLE") {
		start--
	}
	if before.Is("TABLE", "DESCRIBE", "SUMMARIZE") {
		text = "FROM " + text
	}
	return tokens[start:end].Replace(text), nil
}

// oneLine drops a query's comments and line breaks, which would shift the lines of the script's errors.
func oneLine(query string) (string, bool) {
	statements, err := sqltext.Split(query)
	if err != nil || len(statements) != 1 || !statements[0].IsQuery() {
		return "", false
	}
	var line strings.Builder
	tokens := statements[0].Tokens
	for i, token := range tokens {
		if i > 0 && tokens[i-1].End() < token.Offset {
			line.WriteByte(' ')
		}
		line.WriteString(token.Text)
	}
	return line.String(), true
}

// shortenColumns drops the database and the schema from the name of a replaced table's column, since a subquery has neither.
func (r *Resolver) shortenColumns(tokens sqltext.Tokens, tableNames []sqltext.Edit, replaced []assets.Asset) (edits []sqltext.Edit) {
	for i, token := range tokens {
		if len(replaced) == 0 || tokens.At(i-1).Is(".") || sqltext.Covers(tableNames, token.Offset) {
			continue
		}
		parts, _ := tokens.Name(i)
		for length := 2; length < len(parts); length++ {
			if asset, _ := r.Table(parts[:length]).Asset(); slices.Contains(replaced, asset) {
				edits = append(edits, tokens[i:i+2*(length-1)].Replace(" "))
				break
			}
		}
	}
	return edits
}
