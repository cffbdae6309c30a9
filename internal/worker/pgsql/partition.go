package pgsql

import "github.com/millrace/millrace/internal/sql/sqltext"

// withPartition puts the key in place of each {partition}, as text.
func withPartition(sql, key string) string {
	// A fault in the text is reported when it is split again.
	statements, _ := sqltext.Split(sql)
	var edits []sqltext.Edit
	for _, statement := range statements {
		if !hasBody(statement) {
			edits = append(edits, sqltext.Edit{Start: statement.Offset, End: statement.End(), Text: sqltext.WithPartition(statement.Text, key)})
			continue
		}
		for _, token := range statement.Tokens {
			if token.Kind != sqltext.String {
				continue
			}
			if body := sqltext.WithPartition(token.Value(), key); body != token.Value() {
				edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: sqltext.QuoteString(body)})
			}
		}
	}
	return sqltext.Apply(sql, edits)
}

// hasBody reports whether the statement's string is itself SQL, in which the key must be quoted again.
func hasBody(statement sqltext.Statement) bool {
	tokens, kind := statement.Tokens, 1
	for tokens.At(kind).Is("OR", "REPLACE") {
		kind++
	}
	return tokens[0].Is("DO") || tokens[0].Is("CREATE") && tokens.At(kind).Is("FUNCTION", "PROCEDURE")
}
