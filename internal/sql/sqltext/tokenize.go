package sqltext

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Tokenize returns every token of src, comments included. The only fault is a string, name or
// comment that is never closed; the tokens before it are returned with the error.
func Tokenize(src string) (Tokens, error) {
	tokens := make(Tokens, 0, len(src)/6)
	line := 1
	for offset := 0; offset < len(src); {
		rest := src[offset:]
		if r, size := utf8.DecodeRuneInString(rest); isSpace(r) {
			if r == '\n' {
				line++
			}
			offset += size
			continue
		}
		kind, size := scan(rest)
		if size < 0 {
			return tokens, unclosed(kind, line)
		}
		tokens = append(tokens, Token{Kind: kind, Text: rest[:size], Offset: offset, Line: line})
		line += strings.Count(rest[:size], "\n")
		offset += size
	}
	return tokens, nil
}

func unclosed(kind Kind, line int) *diagnostic.Diagnostic {
	switch kind {
	case Comment:
		return diagnostic.InvalidSQL.New("this comment is never closed").WithLine(line).WithFix("end it with */; comments nest, so each /* needs its own")
	case QuotedName:
		return diagnostic.InvalidSQL.New("this quoted name is never closed").WithLine(line).WithFix(`end it with "`)
	default:
		return diagnostic.InvalidSQL.New("this string is never closed").WithLine(line).WithFix("add the closing quote; a quote inside a string is written ''")
	}
}

// scan measures the token at the start of s. The size is negative if the token is never closed.
func scan(s string) (Kind, int) {
	switch c := s[0]; {
	case strings.HasPrefix(s, "--"):
		return Comment, prefixLength(s, func(r rune) bool { return r != '\r' && r != '\n' })
	case strings.HasPrefix(s, "/*"):
		return Comment, blockComment(s)
	case c == '\'':
		return String, quoted(s)
	case c == '"':
		return QuotedName, quoted(s)
	case strings.HasPrefix(s, "E'"), strings.HasPrefix(s, "e'"):
		return String, escapeString(s)
	case c == '$':
		return dollar(s)
	case isDigit(c), c == '.' && len(s) > 1 && isDigit(s[1]):
		return Number, number(s)
	case c == '_', c >= utf8.RuneSelf, unicode.IsLetter(rune(c)):
		return Word, prefixLength(s, func(r rune) bool { return isNamePart(r) || r == '$' })
	case strings.HasPrefix(s, "::"), strings.HasPrefix(s, ":="), strings.HasPrefix(s, "=>"):
		return Symbol, 2
	default:
		return Symbol, 1
	}
}

func blockComment(s string) int {
	depth := 0
	for i := 0; i+1 < len(s); i++ {
		switch s[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
			if depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func quoted(s string) int {
	for i := 1; i < len(s); i++ {
		if s[i] != s[0] {
			continue
		}
		if i++; i == len(s) || s[i] != s[0] {
			return i
		}
	}
	return -1
}

func escapeString(s string) int {
	for i := 2; i < len(s); i++ {
		switch {
		case s[i] == '\\', strings.HasPrefix(s[i:], "''"):
			i++
		case s[i] == '\'':
			return i + 1
		}
	}
	return -1
}

func dollar(s string) (Kind, int) {
	if tag := dollarTag(s); tag != "" {
		end := strings.Index(s[len(tag):], tag)
		if end < 0 {
			return String, -1
		}
		return String, end + 2*len(tag)
	}
	if size := prefixLength(s[1:], isNamePart); size > 0 {
		return Param, 1 + size
	}
	return Symbol, 1
}

// dollarTag returns the $tag$ that opens s, if there is one.
func dollarTag(s string) string {
	end := 1 + prefixLength(s[1:], isNamePart)
	if end == len(s) || s[end] != '$' || isDigit(s[1]) {
		return ""
	}
	return s[:end+1]
}

func number(s string) int {
	digits := func(r rune) bool { return r == '_' || '0' <= r && r <= '9' }
	end := prefixLength(s, digits)
	if end < len(s) && s[end] == '.' {
		end += 1 + prefixLength(s[end+1:], digits)
	}
	if end < len(s) && (s[end] == 'e' || s[end] == 'E') {
		exponent := end + 1
		if exponent < len(s) && (s[exponent] == '+' || s[exponent] == '-') {
			exponent++
		}
		if size := prefixLength(s[exponent:], digits); size > 0 {
			end = exponent + size
		}
	}
	return end
}

// prefixLength is the length of the prefix of s whose characters all belong.
func prefixLength(s string, belongs func(rune) bool) int {
	for i, r := range s {
		if !belongs(r) {
			return i
		}
	}
	return len(s)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isSpace(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }

func isNamePart(r rune) bool {
	return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || r >= utf8.RuneSelf && !isSpace(r)
}
