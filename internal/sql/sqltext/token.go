// Package sqltext reads and rewrites DuckDB and PostgreSQL text without a database.
// It is the only place that knows where a string, a comment or a statement ends.
package sqltext

import (
	"slices"
	"strconv"
	"strings"
)

// Kind is the lexical class of a token.
type Kind uint8

// The kinds of token. The zero Token has none of them.
const (
	// Word is a keyword or an unquoted name.
	Word Kind = iota + 1
	// QuotedName is a name in double quotes.
	QuotedName
	// String is a literal in any spelling: 'a', E'a' or $tag$a$tag$.
	String
	// Number is a numeric literal.
	Number
	// Param is $name or $1.
	Param
	// Symbol is one of ::, := and =>, or any other single character.
	Symbol
	// Comment is a line comment without its line break, or a block comment.
	Comment
)

// Token is a piece of the source.
type Token struct {
	Kind Kind
	// Text is the token as written, quotes included.
	Text string
	// Offset counts bytes from the start of the source, and Line counts from 1.
	Offset, Line int
}

// End is the offset just past the token.
func (t Token) End() int { return t.Offset + len(t.Text) }

// Is reports whether the token is one of the given keywords or symbols, in any case.
// Strings and quoted names never are.
func (t Token) Is(texts ...string) bool {
	if t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for _, text := range texts {
		if len(text) == len(t.Text) && strings.EqualFold(t.Text, text) {
			return true
		}
	}
	return false
}

// IsName reports whether the token can name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

// IsNamed reports whether the token is one of the given lower-case names, in quotes or not.
func (t Token) IsNamed(names ...string) bool {
	return t.IsName() && slices.Contains(names, strings.ToLower(t.Value()))
}

// Value is what the token stands for: a string or a name with its quoting undone,
// or a parameter's name without the dollar sign.
func (t Token) Value() string {
	switch {
	case t.Kind == Param:
		return t.Text[1:]
	case t.Kind == QuotedName:
		return undouble(t.Text, `"`)
	case t.Kind != String:
		return t.Text
	case t.Text[0] == '\'':
		return undouble(t.Text, "'")
	case t.Text[0] == '$':
		tag := dollarTag(t.Text)
		return t.Text[len(tag) : len(t.Text)-len(tag)]
	default:
		return unescape(t.Text[2 : len(t.Text)-1])
	}
}

// Tokens is a run of tokens.
type Tokens []Token

// At returns token i, or the zero Token outside the run, which spares parsers their bounds checks.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// Skip returns the index after token i or, if that opens a bracket, after the bracket that closes it.
func (ts Tokens) Skip(i int) int {
	depth := 0
	for ; i < len(ts); i++ {
		switch {
		case ts[i].Is("(", "[", "{"):
			depth++
		case ts[i].Is(")", "]", "}"):
			depth--
		}
		if depth <= 0 {
			return i + 1
		}
	}
	return len(ts)
}

// SkipWords returns the index of the first token, from i on, that is none of the given keywords or symbols.
func (ts Tokens) SkipWords(i int, words ...string) int {
	for ts.At(i).Is(words...) {
		i++
	}
	return i
}

// Inside returns the tokens between the bracket at i and its partner.
func (ts Tokens) Inside(i int) Tokens { return ts[i+1 : max(ts.Skip(i)-1, i+1)] }

// Enclosing returns the index of the innermost bracket that is open at token i, or -1.
func (ts Tokens) Enclosing(i int) int {
	for depth := 0; i > 0; {
		if i--; ts[i].Is(")", "]", "}") {
			depth++
		} else if ts[i].Is("(", "[", "{") {
			if depth--; depth < 0 {
				return i
			}
		}
	}
	return -1
}

// SplitCommas cuts the tokens at each comma that is outside all brackets.
func (ts Tokens) SplitCommas() (items []Tokens) {
	for len(ts) > 0 {
		end := 0
		for end < len(ts) && !ts[end].Is(",") {
			end = ts.Skip(end)
		}
		items, ts = append(items, ts[:end]), ts[min(end+1, len(ts)):]
	}
	return items
}

// Has reports whether any token is one of the given keywords or symbols.
func (ts Tokens) Has(words ...string) bool {
	return slices.ContainsFunc(ts, func(t Token) bool { return t.Is(words...) })
}

// Name reads the dotted name that starts at token i, and returns its parts and the index after it.
func (ts Tokens) Name(i int) (parts []string, next int) {
	for ts.At(i).IsName() {
		parts = append(parts, ts[i].Value())
		if !ts.At(i+1).Is(".") || !ts.At(i+2).IsName() {
			return parts, i + 1
		}
		i += 2
	}
	return nil, i
}

func undouble(quoted, quote string) string {
	return strings.ReplaceAll(quoted[1:len(quoted)-1], quote+quote, quote)
}

// unescape decodes the inside of an E'...' string.
func unescape(s string) string {
	var out strings.Builder
	for s != "" {
		switch {
		case s[0] == '\'':
			out.WriteByte('\'')
			s = s[2:]
		case s[0] != '\\':
			out.WriteByte(s[0])
			s = s[1:]
		default:
			r, multibyte, rest, err := strconv.UnquoteChar(s, '\'')
			switch {
			case err != nil || s[1] == 'a' || s[1] == 'v':
				// SQL gives any other character after a backslash its own meaning.
				out.WriteByte(s[1])
				rest = s[2:]
			case multibyte:
				out.WriteRune(r)
			default:
				out.WriteByte(byte(r))
			}
			s = rest
		}
	}
	return out.String()
}
