package sqltext

import (
	"strings"

	"github.com/millrace/millrace/pkg/assets"
)

// IsPartition reports whether a bare {partition} starts at token i.
func (ts Tokens) IsPartition(i int) bool {
	return ts.At(i).Is("{") && ts.At(i+1).Text == "partition" && ts.At(i+2).Is("}")
}

// WithPartition puts a key in the place of each {partition}: as a string where it is
// bare, and as part of the text within a string or a quoted name. Comments stay as they are.
func WithPartition(src, key string) string {
	// An unclosed token is reported when the script is split.
	tokens, _ := Tokenize(src)
	var edits []Edit
	for i, token := range tokens {
		switch {
		case tokens.IsPartition(i):
			// The spaces keep it from running into a string or a prefix beside it.
			edits = append(edits, Edit{token.Offset, tokens[i+2].End(), " " + QuoteString(key) + " "})
		case !strings.Contains(token.Text, assets.PartitionToken):
		case token.Kind == String:
			edits = append(edits, Edit{token.Offset, token.End(), QuoteString(strings.ReplaceAll(token.Value(), assets.PartitionToken, key))})
		case token.Kind == QuotedName:
			edits = append(edits, Edit{token.Offset, token.End(), QuoteName(strings.ReplaceAll(token.Value(), assets.PartitionToken, key))})
		}
	}
	return Apply(src, edits)
}

// Call returns the first token that calls the named function.
func (ts Tokens) Call(function string) (Token, bool) {
	for i, token := range ts {
		if token.IsName() && ts.At(i+1).Is("(") && strings.EqualFold(token.Value(), function) {
			return token, true
		}
	}
	return Token{}, false
}
