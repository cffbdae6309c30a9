package sqltext

import (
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
		for ts.At(i).Is("AS", "NOT", "MATERIALIZED") {
			i++
		}
		if !ts.At(i).Is("(") {
			break
		}
		next = ts.Skip(i)
		ctes = append(ctes, CTE{name, ts[i+1 : max(next-1, i+1)]})
		if !ts.At(next).Is(",") {
			break
		}
		i = next + 1
	}
	return ctes, next
}

// IsQuery reports whether the statement only returns rows.
func (s Statement) IsQuery() bool {
	switch s.Verb() {
	case "SELECT", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "PIVOT_WIDER", "PIVOT_LONGER":
		return true
	}
	return false
}

// IsSetup reports whether the statement only prepares its session.
func (s Statement) IsSetup() bool {
	tokens := s.Tokens
	if tokens.At(0).Is("CREATE") {
		i := 1
		if tokens.At(i).Is("OR") {
			i += 2
		}
		return tokens.At(i).Is("TEMP", "TEMPORARY")
	}
	return tokens.At(0).Is("ATTACH", "INSTALL", "LOAD", "SET", "PRAGMA", "USE")
}

// Managed is the body of a script whose table is written for it.
type Managed struct {
	Setup []Statement
	Query Statement
}

// SplitManaged splits a managed body. It returns an error unless src is any number of setup
// statements followed by one query.
func SplitManaged(src string) (Managed, error) {
	statements, err := Split(src)
	if err != nil {
		return Managed{}, err
	}
	line := 1
	for i, statement := range statements {
		line = statement.Line
		switch {
		case statement.IsSetup():
		case statement.Verb() == "CREATE" && i < len(statements)-1:
			return Managed{}, diagnostic.InvalidSQL.New("CREATE is not allowed in a script with materialize, unless what it makes is temporary").WithLine(line).
				WithFix("write CREATE TEMP for a helper table, view or macro")
		case statement.Tokens.At(0).Is("SUMMARIZE", "DESCRIBE", "SHOW"):
			return Managed{}, diagnostic.InvalidSQL.New(statement.Verb()+" cannot be the query of a script with materialize").WithLine(line).
				WithFixf("write SELECT * FROM (%s …)", statement.Verb())
		case !statement.IsQuery():
			return Managed{}, diagnostic.InvalidSQL.Errorf("%s is not allowed in a script with materialize, which writes the table for you", statement.Verb()).WithLine(line).
				WithFix("keep one final SELECT, after any ATTACH, INSTALL, LOAD, SET, PRAGMA, USE or CREATE TEMP; " +
					"or remove the materialize line and write the table yourself")
		case i < len(statements)-1:
			return Managed{}, diagnostic.InvalidSQL.Errorf("a script with materialize ends with its one query, but this statement follows the query on line %d", line).WithLine(statements[i+1].Line).
				WithFix("move setup above the query, and turn an earlier query into a WITH clause or a CREATE TEMP TABLE")
		default:
			return Managed{Setup: statements[:i], Query: statement}, nil
		}
	}
	return Managed{}, diagnostic.InvalidSQL.New("a script with materialize has no query").WithLine(line).WithFix("end the script with the SELECT whose rows fill the table")
}

// TargetLake is the name by which a managed script and its tests know the lake that it writes.
const TargetLake = "_wm_target"

// IsTargetLake reports whether token i begins the name of something in TargetLake.
func (ts Tokens) IsTargetLake(i int) bool {
	return ts.At(i).IsName() && ts.At(i+1).Is(".") && !ts.At(i-1).Is(".") && strings.EqualFold(ts[i].Value(), TargetLake)
}

// SplitTest gives the query of a custom data test. It returns an error unless src is one query.
func SplitTest(src string) (Statement, error) {
	statements, err := Split(src)
	if err != nil {
		return Statement{}, err
	}
	const fix = "keep one SELECT, which gives the rows that are wrong"
	for i, statement := range statements {
		if i > 0 || !statement.IsQuery() {
			return Statement{}, diagnostic.InvalidSQL.New("a test script holds one query and nothing else").WithLine(statement.Line).WithFix(fix)
		}
	}
	if len(statements) == 0 {
		return Statement{}, diagnostic.InvalidSQL.New("the test script has no query").WithLine(1).WithFix(fix)
	}
	return statements[0], nil
}
