package intake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// options are a call's named arguments. A value is a string, a bool, an int64, a float64, a []any or a structure.
type options map[string]any

// structure is a struct literal, in the order in which it was written.
type structure []member

type member struct {
	name  string
	value any
}

var synonyms = map[string]string{
	"sep": "delim", "delimiter": "delim", "separator": "delim", "dtypes": "types", "column_types": "types", "column_names": "names",
	"date_format": "dateformat", "timestamp_format": "timestampformat", "maximum_line_size": "max_line_size", "null": "nullstr",
}

func parseOptions(written []sqltext.Tokens, arguments Arguments) (options, bool) {
	parsed := options{}
	for _, tokens := range written {
		if !tokens.At(0).IsName() || !tokens.At(1).Is("=", ":=", "=>") {
			return nil, false
		}
		name := strings.ToLower(tokens[0].Value())
		value := parseValue(tokens[2:], arguments)
		if value == nil {
			return nil, false
		}
		parsed[cmp.Or(synonyms[name], name)] = value
	}
	return parsed, true
}

// parseValue gives nil for anything but a literal or an argument.
func parseValue(tokens sqltext.Tokens, arguments Arguments) any {
	first := tokens.At(0)
	switch {
	case first.Is("[", "{") && len(tokens) > 1 && tokens.Skip(0) == len(tokens):
		return parseCollection(first.Is("{"), tokens[1:len(tokens)-1].SplitCommas(), arguments)
	case len(tokens) == 2 && first.Is("-") && tokens[1].Kind == sqltext.Number:
		return parseNumber("-" + tokens[1].Text)
	case len(tokens) != 1, first.Is("NULL"), first.Kind == sqltext.Symbol:
		return nil
	case first.Is("true", "false"):
		return first.Is("true")
	case first.Kind == sqltext.Number:
		return parseNumber(first.Text)
	case first.Kind == sqltext.Param:
		return arguments(first.Value())
	}
	return first.Value() // DuckDB takes a bare name for a string here.
}

func parseCollection(named bool, parts []sqltext.Tokens, arguments Arguments) any {
	var list []any
	var members structure
	for _, part := range parts {
		name := ""
		if named {
			if !part.At(1).Is(":") {
				return nil
			}
			name, part = part[0].Value(), part[2:]
		}
		value := parseValue(part, arguments)
		if value == nil {
			return nil
		}
		list, members = append(list, value), append(members, member{name, value})
	}
	if named {
		return members
	}
	return list
}

func parseNumber(text string) any {
	text = strings.ReplaceAll(text, "_", "")
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return number
	}
	return nil
}

func sqlOf(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return sqltext.QuoteString(value)
	case []any:
		for _, element := range value {
			parts = append(parts, sqlOf(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case structure:
		for _, m := range value {
			parts = append(parts, sqlOf(m.name)+": "+sqlOf(m.value))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}

func (o options) sql() (text string) {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		text += ", " + sqltext.QuoteName(name) + " = " + sqlOf(o[name])
	}
	return text
}

func anyList(texts []string) []any {
	list := make([]any, len(texts))
	for i, text := range texts {
		list[i] = text
	}
	return list
}

func (o options) remove(names ...string) {
	maps.DeleteFunc(o, func(name string, _ any) bool { return slices.Contains(names, name) })
}

func (o options) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return o[name] != nil })
}

func (o options) text(name string) string {
	text, _ := o[name].(string)
	return text
}

func (o options) number(name string) int { return int(o.numberOr(name, 0)) }

// numberOr gives a number that may have a fraction.
func (o options) numberOr(name string, otherwise float64) float64 {
	if number, err := strconv.ParseFloat(fmt.Sprint(o[name]), 64); err == nil {
		return number
	}
	return otherwise
}

func (o options) flag(name string) (value, given bool) {
	value, err := strconv.ParseBool(fmt.Sprint(o[name]))
	return value, err == nil
}

func (o options) isOn(name string) bool {
	value, _ := o.flag(name)
	return value
}

func (o options) isOff(name string) bool {
	value, given := o.flag(name)
	return given && !value
}

// texts gives an option that is a string or a list of them.
func (o options) texts(name string) (texts []string) {
	list, isList := o[name].([]any)
	if !isList && o.has(name) {
		list = []any{o[name]}
	}
	for _, element := range list {
		texts = append(texts, fmt.Sprint(element))
	}
	return texts
}
