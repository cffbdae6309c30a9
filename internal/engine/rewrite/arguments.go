package rewrite

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Families of declared types. A type in none of them is bound by its JSON value,
// which also serves for the malformed types that the TypeScript client declares.
var (
	textType    = regexp.MustCompile(`^(text|varchar|string|str|char|bpchar|json|jsonb)\b`)
	integerType = regexp.MustCompile(`^(u?(tiny|small|big|huge)int|u?int(eger)?|int\d+|long|short)$`)
	floatType   = regexp.MustCompile(`^(float\d*|double( precision)?|real)$`)
	// parsedType has the types that JSON lacks, whose values DuckDB reads from text.
	parsedType = regexp.MustCompile(`^(bool(ean)?|date(time)?|time(stamp)?(tz|_n?m?s| with(out)? time zone)?|interval|uuid|(decimal|numeric)\(.*\)|blob|bytea)$`)
)

// argument is the value of one $name.
type argument struct {
	value any
	// casts are the types that the value goes through, in order.
	casts []string
}

// Arguments holds a run's arguments by their names in lower case, which is how DuckDB compares them.
type Arguments map[string]argument

// NewArguments gives the request's arguments the types and the defaults that its script declares.
func NewArguments(request engine.Request) (Arguments, error) {
	arguments, given := Arguments{}, request.Args
	for name, value := range given {
		arguments[strings.ToLower(name)] = typedArgument("", value)
	}
	for _, declared := range sqltext.Declarations(request.SQL) {
		value, ok := given[declared.Name]
		if !ok {
			value = declared.DefaultValue()
		}
		a := typedArgument(strings.ToLower(declared.Type), value)
		if declared.IsObject() && a.value != nil {
			if a.value, ok = objectURI(value); !ok {
				return nil, diagnostic.ScriptError.Errorf("the argument %s is not an S3 object", declared.Name).WithLine(declared.Line).
					WithFix(`pass {"s3": "<key>"}, or a URI such as "s3:///<key>"`)
			}
		}
		arguments[strings.ToLower(declared.Name)] = a
	}
	if request.Partition != nil {
		arguments["partition"] = argument{value: request.Partition.Key, casts: arguments["partition"].casts}
	}
	return arguments, nil
}

// Value is nil for an argument that is NULL or unknown.
func (all Arguments) Value(name string) any { return all[strings.ToLower(name)].value }

// URI returns the s3:// URI that a literal or an argument holds, if any.
func (all Arguments) URI(token sqltext.Token) string {
	var text string
	switch token.Kind {
	case sqltext.String, sqltext.QuotedName:
		text = token.Value()
	case sqltext.Param:
		text, _ = all.Value(token.Value()).(string)
	}
	if !strings.HasPrefix(text, engine.ObjectScheme) {
		return ""
	}
	return text
}

func typedArgument(declared string, raw json.RawMessage) argument {
	raw = bytes.TrimSpace(raw)
	text, isString := string(raw), bytes.HasPrefix(raw, []byte(`"`))
	if isString && json.Unmarshal(raw, &text) != nil {
		text = string(raw)
	}
	a := argument{value: text}
	if len(raw) == 0 || string(raw) == "null" {
		a.value = nil
	}
	element, isList := strings.CutSuffix(declared, "[]")
	native := integerType.MatchString(element) || floatType.MatchString(element)
	switch {
	case isList && textType.MatchString(element) && !strings.HasPrefix(element, "json"):
		a.casts = []string{"JSON", "VARCHAR[]"}
	case isList && (native || parsedType.MatchString(element)):
		a.casts = []string{"JSON", declared}
	case textType.MatchString(declared):
	case parsedType.MatchString(declared) && text != "true" && text != "false", native && (isString || a.value == nil):
		a.casts = []string{declared}
	case a.value != nil && (!isString || strings.HasPrefix(declared, "bool")):
		return untypedArgument(text, floatType.MatchString(declared))
	}
	return a
}

// untypedArgument binds a JSON value that is not a string. Objects and arrays are bound as their text.
func untypedArgument(text string, asFloat bool) argument {
	if text == "true" || text == "false" {
		return argument{value: text == "true"}
	}
	if number, err := strconv.ParseInt(text, 10, 64); err == nil && !asFloat {
		return argument{value: number}
	}
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return argument{value: text}
	case !asFloat && !strings.ContainsAny(text, ".eE"):
		return argument{value: text, casts: []string{"HUGEINT"}}
	}
	return argument{value: number}
}

func objectURI(raw json.RawMessage) (string, bool) {
	var uri string
	if json.Unmarshal(raw, &uri) == nil {
		return uri, strings.HasPrefix(uri, engine.ObjectScheme)
	}
	var object struct{ S3, Storage string }
	if json.Unmarshal(raw, &object) != nil || object.S3 == "" {
		return "", false
	}
	if strings.HasPrefix(object.S3, engine.ObjectScheme) {
		return object.S3, true
	}
	return assets.NewObject(object.Storage, object.S3).String(), true
}

// Bind gives the values of the arguments that a statement mentions, and the edits
// that cast them. It skips those that other edits have replaced.
func (all Arguments) Bind(statement sqltext.Statement, replaced []sqltext.Edit) (edits []sqltext.Edit, values []any, err error) {
	if statement.Tokens.At(0).Is("PREPARE") {
		return nil, nil, nil // Its parameters are EXECUTE's to fill.
	}
	var bound []string
	for _, token := range statement.Tokens {
		if token.Kind != sqltext.Param || sqltext.Covers(replaced, token.Offset) {
			continue
		}
		name := strings.ToLower(token.Value())
		a, ok := all[name]
		if !ok {
			return nil, nil, diagnostic.ScriptError.Errorf("the argument %s is not declared", token.Text).WithLine(token.Line).
				WithFixf("add a line such as `-- %s (text)`", token.Text)
		}
		position := slices.Index(bound, name)
		if position < 0 {
			position, bound = len(bound), append(bound, name)
			values = append(values, sql.Named(parameterName(name, position), a.value))
		}
		// Without the space, DuckDB would take a no-break space that follows for part of the name.
		text := "$" + parameterName(name, position) + " "
		for _, to := range a.casts {
			text = fmt.Sprintf("CAST(%s AS %s)", text, to)
		}
		edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: text})
	}
	return edits, values, nil
}

// parameterName keeps a name unless database/sql would refuse it for not beginning with a letter.
func parameterName(name string, position int) string {
	if 'a' <= name[0] && name[0] <= 'z' {
		return name
	}
	return fmt.Sprintf("millrace%d_%s", position, name)
}
