package sqltext

import (
	"strings"

	"github.com/millrace/millrace/pkg/assets"
)

// PartitionMacro gives the key of the period that holds a time.
const PartitionMacro = "wm_partition"

// IsPartition reports whether a bare {partition} starts at token i.
func (ts Tokens) IsPartition(i int) bool {
	return ts.At(i).Is("{") && ts.At(i+1).Text == "partition" && ts.At(i+2).Is("}")
}

// WithPartition puts a key in the place of each {partition}: as a string where it is
// bare, and as part of the text within a string or a quoted name. Comments stay as they are.
// A URI that || joins from strings and {partition} becomes one string, so that it can be told what it names.
func WithPartition(src, key string) string {
	// An unclosed token is reported when the script is split.
	tokens, _ := Tokenize(src)
	fill := strings.NewReplacer(assets.PartitionToken, key).Replace
	var edits []Edit
	for i := 0; i < len(tokens); i++ {
		token := tokens[i]
		switch uri, last := tokens.joinedURI(i); {
		case strings.Contains(uri, assets.PartitionToken):
			edits, i = append(edits, Edit{token.Offset, tokens[last].End(), QuoteString(fill(uri))}), last
		case tokens.IsPartition(i):
			// The spaces keep it from running into a string or a prefix beside it.
			edits = append(edits, Edit{token.Offset, tokens[i+2].End(), " " + QuoteString(key) + " "})
		case !strings.Contains(token.Text, assets.PartitionToken):
		case token.Kind == String:
			edits = append(edits, Edit{token.Offset, token.End(), QuoteString(fill(token.Value()))})
		case token.Kind == QuotedName:
			edits = append(edits, Edit{token.Offset, token.End(), QuoteName(fill(token.Value()))})
		}
	}
	return Apply(src, edits)
}

// joinedURI reads an s3:// string at token i and the constants that || adds to it, if they are a whole element of a list.
func (ts Tokens) joinedURI(i int) (uri string, last int) {
	if ts[i].Kind != String || !ts.At(i-1).Is("(", "[", ",") || !strings.HasPrefix(ts[i].Value(), "s3://") {
		return "", i
	}
	for uri = ts[i].Value(); ts.At(i+1).Is("|") && ts.At(i+2).Is("|"); {
		switch {
		case ts.IsPartition(i + 3):
			uri, i = uri+assets.PartitionToken, i+5
		case ts.At(i+3).Kind == String:
			uri, i = uri+ts[i+3].Value(), i+3
		default:
			return "", i
		}
	}
	if !ts.At(i+1).Is(")", "]", ",") {
		return "", i
	}
	return uri, i
}

// CallOf returns the index of the first token that calls the named function, or -1.
func (ts Tokens) CallOf(function string) int {
	for i, token := range ts {
		if token.IsName() && ts.At(i+1).Is("(") && strings.EqualFold(token.Value(), function) {
			return i
		}
	}
	return -1
}
