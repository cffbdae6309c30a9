package sqltext

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Statement is one statement of a script.
type Statement struct {
	// Text runs from the first token to the last, so it has no semicolon and ends in no comment.
	Text string
	// Offset and Line place the first token in the source.
	Offset, Line int
	// Tokens is never empty and holds no comments. Its offsets count from the start of the source.
	Tokens Tokens
}

// maxNesting bounds a statement's brackets, whose readers recurse, and pass over the tokens once for each level.
const maxNesting = 200

// Split cuts src at its semicolons and drops empty statements. With an error, it returns what
// came before the fault.
func Split(src string) ([]Statement, error) {
	tokens, err := Tokenize(src)
	var statements []Statement
	var current Tokens
	finish := func() {
		if len(current) > 0 {
			first, last := current[0], current[len(current)-1]
			statements = append(statements, Statement{src[first.Offset:last.End()], first.Offset, first.Line, current})
		}
		current = nil
	}
	depth := 0
	for _, token := range tokens {
		if token.Is("(", "[", "{") {
			depth++
		} else if token.Is(")", "]", "}") {
			depth = max(depth-1, 0)
		}
		switch {
		case depth > maxNesting:
			return statements, diagnostic.InvalidSQL.Errorf("brackets are nested more than %d deep", maxNesting).WithLine(token.Line).WithFix("name the inner parts in a WITH clause, or in macros")
		case token.Is(";"):
			finish()
			depth = 0
		case token.Kind != Comment:
			current = append(current, token)
		}
	}
	finish()
	return statements, err
}

// End is the offset just past the statement's last token.
func (s Statement) End() int { return s.Offset + len(s.Text) }

// TextOf returns the part of the statement from the first of some of its tokens to the last.
func (s Statement) TextOf(tokens Tokens) string {
	return s.Text[tokens[0].Offset-s.Offset : tokens[len(tokens)-1].End()-s.Offset]
}

// Mentions reports whether the statement has one of the given lower-case names, in quotes or not.
func (s Statement) Mentions(names ...string) bool {
	return slices.ContainsFunc(s.Tokens, func(t Token) bool { return t.IsNamed(names...) })
}

// Verb is the keyword, in upper case, that says what the statement does.
// It looks past opening parentheses and a WITH clause.
func (s Statement) Verb() string {
	tokens := s.Tokens
	for i := 0; ; {
		switch {
		case tokens.At(i).Is("("):
			i++
		case tokens.At(i).Is("WITH"):
			_, i = tokens.With(i)
		default:
			return strings.ToUpper(tokens.At(i).Text)
		}
	}
}

// CTE is one named query of a WITH clause.
type CTE struct {
	Name string
	// Body is what stands between the parentheses.
	Body Tokens
}

// With reads the WITH clause whose keyword is token i, and returns its queries and the index after it.
// There are none when the keyword has another use, as in WITH TIME ZONE.
func (ts Tokens) With(i int) (ctes []CTE, next int) {
	next = i + 1
	if i++; ts.At(i).Is("RECURSIVE") {
		i++
	}
	for ts.At(i).IsName() {
		name := ts[i].Value()
		for i++; ts.At(i).Is("(", "USING", "KEY"); {
			i = ts.Skip(i)
		}
		if !ts.At(i).Is("AS") {
			break
		}
		if i = ts.SkipWords(i, "AS", "NOT", "MATERIALIZED"); !ts.At(i).Is("(") {
			break
		}
		next = ts.Skip(i)
		ctes = append(ctes, CTE{name, ts.Inside(i)})
		if !ts.At(next).Is(",") {
			break
		}
		i = next + 1
	}
	return ctes, next
}

// IsQuery reports whether the statement only returns rows.
func (s Statement) IsQuery() bool {
	return slices.Contains([]string{"SELECT", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "PIVOT_WIDER", "PIVOT_LONGER"}, s.Verb())
}

// IsSetup reports whether the statement only prepares its session.
func (s Statement) IsSetup() bool {
	return s.Create().Temporary || s.Tokens.At(0).Is("ATTACH", "INSTALL", "LOAD", "SET", "PRAGMA", "USE")
}

// Create is the start of a CREATE statement.
type Create struct {
	// Kind is the keyword that says what is made, such as TABLE or SECRET.
	Kind      Token
	Temporary bool
	// At is the index of the token at which the name starts.
	At int
}

// Create is zero for any other statement.
func (s Statement) Create() Create {
	tokens := s.Tokens
	if !tokens.At(0).Is("CREATE") {
		return Create{}
	}
	i := tokens.SkipWords(1, "OR", "REPLACE", "TEMP", "TEMPORARY", "PERSISTENT", "UNLOGGED", "MATERIALIZED", "RECURSIVE")
	c := Create{Kind: tokens.At(i), Temporary: tokens[:i].Has("TEMP", "TEMPORARY"), At: i + 1}
	if tokens.At(c.At).Is("IF") && tokens.At(c.At+1).Is("NOT") {
		c.At += 3
	}
	return c
}

// IsMacro reports whether what is made is a macro, by either of its keywords.
func (c Create) IsMacro() bool { return c.Kind.Is("MACRO", "FUNCTION") }

// CopyFile returns the index of the token after the TO or FROM of a COPY, or -1, and whether that file is written.
func (s Statement) CopyFile() (at int, written bool) {
	tokens := s.Tokens
	for i := 1; tokens.At(0).Is("COPY") && i < len(tokens); i = tokens.Skip(i) {
		if tokens[i].Is("TO", "FROM") && !tokens[i-1].Is(".") {
			return i + 1, tokens[i].Is("TO")
		}
	}
	return -1, false
}

// IsOrdered reports whether a query puts its own rows in an order.
func (s Statement) IsOrdered() bool {
	tokens := s.Tokens
	for tokens.At(0).Is("(") && tokens.Skip(0) == len(tokens) {
		tokens = tokens.Inside(0)
	}
	for i := 0; i < len(tokens); i = tokens.Skip(i) {
		if tokens[i].Is("ORDER") && tokens.At(i+1).Is("BY") {
			return true
		}
	}
	return false
}
