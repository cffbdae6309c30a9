package sqltext

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Declaration is a comment that declares an argument: `-- $name (type) = default` in DuckDB,
// and `-- $1 name (type) = default` in PostgreSQL.
type Declaration struct {
	Name string
	// Position is the n of $n, and 0 for a named parameter.
	Position int
	// Type is as written. It is empty when left out, and when it is not a well-formed type,
	// as happens when the TypeScript client copies the text after a cast.
	Type string
	// Default is as written, quotes included, or empty.
	Default string
	Line    int
}

// DefaultValue reads the default, which may be written as JSON, as a SQL string or bare. It is nil for none, and for NULL.
func (d Declaration) DefaultValue() json.RawMessage {
	written := strings.TrimSpace(d.Default)
	switch lower := strings.ToLower(written); {
	case lower == "", lower == "null":
		return nil
	case lower == "true", lower == "false":
		return json.RawMessage(lower)
	case json.Valid([]byte(written)):
		return json.RawMessage(written)
	}
	if tokens, err := Tokenize(written); err == nil && tokens.At(0).Kind == String {
		written = tokens[0].Value()
	}
	quoted, _ := json.Marshal(written) // A string always has a JSON form.
	return quoted
}

// IsObject reports whether the argument is an S3Object.
func (d Declaration) IsObject() bool { return strings.EqualFold(d.Type, "s3object") }

var (
	namedDeclaration      = regexp.MustCompile(`^--\s*\$()([\pL_][\pL\pN_]*)\s*(\(.*)$`)
	positionalDeclaration = regexp.MustCompile(`^--\s*\$([1-9]\d{0,4})\s+([\pL_][\pL\pN_]*)\s*([(=].*)?$`)
	typeAndDefault        = regexp.MustCompile(`^(?:\((.*?)\))?\s*(?:=\s*(.*))?$`)
	wellFormedType        = regexp.MustCompile(`^[\pL_][\pL\pN_ .]*(?:\([^()]*\)[\pL ]*)?(?:\[\d*\])*$`)
)

// Declarations returns the arguments that src declares, in order of appearance.
// A declaration stands alone on its line, and the first for each name counts.
func Declarations(src string) []Declaration {
	// An unclosed token is reported when the script is split; what precedes it is still declared.
	tokens, _ := Tokenize(src)
	var declarations []Declaration
	seen := map[string]bool{}
	for i, token := range tokens {
		if token.Kind != Comment || i > 0 && !strings.Contains(src[tokens[i-1].End():token.Offset], "\n") {
			continue
		}
		if declaration, ok := parseDeclaration(strings.TrimSpace(withPlainSpaces(token.Text))); ok && !seen[declaration.Name] {
			seen[declaration.Name] = true
			declaration.Line = token.Line
			declarations = append(declarations, declaration)
		}
	}
	return declarations
}

// withPlainSpaces replaces the no-break spaces of text pasted from a web page, up to any quoted default.
func withPlainSpaces(comment string) string {
	end := prefixLength(comment, func(r rune) bool { return r != '\'' && r != '"' })
	return strings.ReplaceAll(comment[:end], "\u00a0", " ") + comment[end:]
}

func parseDeclaration(comment string) (Declaration, bool) {
	head := namedDeclaration.FindStringSubmatch(comment)
	if head == nil {
		head = positionalDeclaration.FindStringSubmatch(comment)
	}
	if head == nil {
		return Declaration{}, false
	}
	declaration := Declaration{Name: head[2]}
	declaration.Position, _ = strconv.Atoi(head[1]) // stays 0 for a named parameter
	rest := head[3]
	tail := typeAndDefault.FindStringSubmatch(rest)
	if tail == nil {
		// Words after the type describe the argument.
		end := strings.LastIndex(rest, ")")
		if end < 0 {
			return Declaration{}, false
		}
		tail = []string{rest, rest[1:end], ""}
	}
	if written := strings.TrimSpace(tail[1]); wellFormedType.MatchString(written) {
		declaration.Type = written
	}
	declaration.Default = tail[2]
	return declaration, true
}

var (
	collectionLine = regexp.MustCompile(`(?m)^--\s*result_collection\s*=\s*(\S+)`)
	collectionMode = regexp.MustCompile(`^(last_statement|all_statements)_(all_rows|first_row)(_scalar)?$`)
)

// Collection is one of Windmill's result_collection modes. The zero value is all the rows of the last statement.
type Collection struct {
	AllStatements, FirstRow, Scalar bool
	// Legacy means AllStatements for several PostgreSQL statements, and otherwise nothing.
	Legacy bool
}

// ParseCollection reads a mode, or with none the one that the script names.
func ParseCollection(mode, src string) (Collection, error) {
	if line := collectionLine.FindStringSubmatch(src); mode == "" && line != nil {
		mode = line[1]
	}
	if mode == "" || mode == "legacy" {
		return Collection{Legacy: mode != ""}, nil
	}
	parts := collectionMode.FindStringSubmatch(mode)
	if parts == nil {
		return Collection{}, diagnostic.InvalidSQL.Errorf("%q is not a result_collection mode", mode).
			WithFix("write last_statement or all_statements, then _all_rows or _first_row, then _scalar if only the first column is wanted")
	}
	return Collection{AllStatements: parts[1] == "all_statements", FirstRow: parts[2] == "first_row", Scalar: parts[3] != ""}, nil
}
