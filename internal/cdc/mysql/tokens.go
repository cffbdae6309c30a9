package mysql

import (
	"regexp"
	"slices"
	"strings"
)

type tokenKind int

const (
	word tokenKind = iota + 1
	quotedName
	stringLiteral
	symbol
)

// token is part of a statement in MySQL's dialect, whose quotes, escapes and comments are not DuckDB's. A number is a word.
type token struct {
	kind tokenKind
	// text has no quotes or escapes.
	text string
}

// sqlMode is the sql_mode of a statement's session.
type sqlMode uint64

const (
	realAsFloat         sqlMode = 1 << 0
	ansiQuotes          sqlMode = 1 << 2
	noBackslashEscapes  sqlMode = 1 << 20
	strict              sqlMode = 1<<21 | 1<<22
	padCharToFullLength sqlMode = 1 << 31
)

var (
	// executableComment starts text that the server runs as if it were no comment. With an M, only MariaDB does.
	executableComment = regexp.MustCompile(`^/\*M?!\d{0,6}`)
	decimalNumber     = regexp.MustCompile(`^\d+\.\d*([eE][-+]?\d+)?|^\d+[eE][-+]\d+`)
	escapes           = map[byte]string{'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`}
)

func tokenize(text string, mode sqlMode, mariaDB bool) (all tokens) {
	for text != "" {
		switch first := text[0]; {
		case first <= ' ':
			text = text[1:]
		case first == '#' || strings.HasPrefix(text, "--") && (len(text) == 2 || text[2] <= ' '):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "/*"):
			if start := executableComment.FindString(text); start != "" && (mariaDB || start[2] != 'M') {
				text = text[len(start):]
			} else {
				_, text, _ = strings.Cut(text[2:], "*/")
			}
		case strings.HasPrefix(text, "*/"):
			text = text[2:]
		case first == '`' || first == '"' && mode&ansiQuotes != 0:
			all = append(all, token{kind: quotedName})
			all[len(all)-1].text, text = unquote(text, false)
		case first == '\'' || first == '"':
			all = append(all, token{kind: stringLiteral})
			all[len(all)-1].text, text = unquote(text, mode&noBackslashEscapes == 0)
		case isWordByte(first):
			end := 0
			if first <= '9' {
				end = len(decimalNumber.FindString(text))
			}
			for end < len(text) && isWordByte(text[end]) {
				end++
			}
			all, text = append(all, token{word, text[:end]}), text[end:]
		default:
			all, text = append(all, token{symbol, text[:1]}), text[1:]
		}
	}
	return all
}

func isWordByte(b byte) bool {
	return b >= 0x80 || b == '_' || b == '$' || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
}

func unquote(text string, hasEscapes bool) (value, rest string) {
	var unquoted strings.Builder
	for quote, i := text[0], 1; i < len(text); i++ {
		switch more := i+1 < len(text); {
		case text[i] == quote && (!more || text[i+1] != quote):
			return unquoted.String(), text[i+1:]
		case text[i] == quote:
			i++
		case text[i] == '\\' && hasEscapes && more:
			if i++; escapes[text[i]] != "" {
				unquoted.WriteString(escapes[text[i]])
				continue
			}
		}
		unquoted.WriteByte(text[i])
	}
	return unquoted.String(), ""
}

// is reports whether the token is one of the keywords or symbols.
func (t token) is(options ...string) bool {
	return (t.kind == word || t.kind == symbol) && slices.ContainsFunc(options, func(option string) bool { return strings.EqualFold(option, t.text) })
}

// tokens is what is left of a statement. The methods of its pointer take from the front.
type tokens []token

func (t tokens) at(i int) token {
	if i < 0 || i >= len(t) {
		return token{}
	}
	return t[i]
}

func (t *tokens) next() token {
	first := t.at(0)
	*t = (*t)[min(1, len(*t)):]
	return first
}

// accept takes the keywords, if they all come next.
func (t *tokens) accept(keywords ...string) bool {
	for i, keyword := range keywords {
		if !t.at(i).is(keyword) {
			return false
		}
	}
	*t = (*t)[len(keywords):]
	return true
}

// skip takes any run of the keywords, and reports whether there was one.
func (t *tokens) skip(keywords ...string) (found bool) {
	for t.at(0).is(keywords...) {
		t.next()
		found = true
	}
	return found
}

// group takes what is between the parentheses that come next, if any do.
func (t *tokens) group() (inside tokens) {
	all := *t
	if !t.accept("(") {
		return nil
	}
	for depth := 1; len(*t) > 0; {
		switch next := t.next(); {
		case next.is("("):
			depth++
		case next.is(")"):
			if depth--; depth == 0 {
				return all[1 : len(all)-len(*t)-1]
			}
		}
	}
	return all[1:]
}

// step takes a token, or a whole group.
func (t *tokens) step() {
	if t.at(0).is("(") {
		t.group()
	} else {
		t.next()
	}
}

// seek takes all up to and including the keywords, outside parentheses. It takes nothing if they are not there.
func (t *tokens) seek(keywords ...string) bool {
	for rest := *t; len(rest) > 0; rest.step() {
		if rest.accept(keywords...) {
			*t = rest
			return true
		}
	}
	return false
}

func (t tokens) has(keywords ...string) bool { return t.seek(keywords...) }

// split cuts a list at its commas.
func (t tokens) split() (items []tokens) {
	for len(t) > 0 {
		all := t
		if !t.seek(",") {
			return append(items, all)
		}
		items = append(items, all[:len(all)-len(t)-1])
	}
	return items
}

// tableName takes a name, which is in the given database unless it says otherwise.
func (t *tokens) tableName(database string) tableName {
	name := tableName{database, t.next().text}
	if t.accept(".") {
		name = tableName{name.Name, t.next().text}
	}
	return name
}

// tableName is a table of a database, which the rest of Millrace calls its schema.
type tableName struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

func (n tableName) String() string { return n.Schema + "." + n.Name }

func (n tableName) sql() string { return quoteName(n.Schema) + "." + quoteName(n.Name) }
