package sqltext

import (
	"slices"
	"strings"
)

// Macro reads a CREATE MACRO statement: the macro's name in lower case, and the index of the name's token.
func (s Statement) Macro() (name string, at int, ok bool) {
	c := s.Create()
	if token := s.Tokens.At(c.At); c.IsMacro() && token.IsName() {
		return strings.ToLower(token.Value()), c.At, true
	}
	return "", 0, false
}

// Calls lists the tokens that stand before an opening parenthesis, as the name of a function does.
func (ts Tokens) Calls() (calls Tokens) {
	for i, token := range ts {
		if token.IsName() && ts.At(i+1).Is("(") {
			calls = append(calls, token)
		}
	}
	return calls
}

// Expression returns the tokens of text if it can be put between parentheses as one
// expression, from which it cannot break out. Whether it is valid is the parser's to say.
func Expression(text string) (Tokens, bool) {
	tokens, err := Tokenize(text)
	tokens = slices.DeleteFunc(tokens, func(t Token) bool { return t.Kind == Comment })
	depth := 0
	for _, token := range tokens {
		switch {
		case token.Is("(", "[", "{"):
			depth++
		case token.Is(")", "]", "}"):
			depth--
		}
		if depth < 0 || token.Is(";") || depth == 0 && token.Is(",", "SELECT") {
			return nil, false
		}
	}
	return tokens, err == nil && depth == 0 && len(tokens) > 0 && !tokens[0].Is("FROM", "WITH", "VALUES")
}

// TrimComments is an expression without the comments before and after it.
func TrimComments(text string) string {
	tokens, ok := Expression(text)
	if !ok {
		return text
	}
	return text[tokens[0].Offset:tokens[len(tokens)-1].End()]
}

// Snippet is a statement of another file, which a script needs to have run first.
type Snippet struct {
	File string `json:"file"`
	Line int    `json:"line"`
	SQL  string `json:"sql"`
}

// Statement places the snippet on its own line of its own file.
func (s Snippet) Statement() Statement {
	// It was one statement when it was cut out.
	statements, _ := Split(s.SQL)
	statement := statements[0]
	statement.Line += s.Line - 1
	for i := range statement.Tokens {
		statement.Tokens[i].Line += s.Line - 1
	}
	return statement
}
