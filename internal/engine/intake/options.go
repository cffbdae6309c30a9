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

// options are a call's named arguments. A value is a string, a []string, a structure, or something that prints as SQL.
type options map[string]any

// structure is a struct literal, as each name and then its text.
type structure []string

// literal is a number or a boolean, as it was written.
type literal string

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
	switch first := tokens.At(0); {
	case first.Is("[", "{") && len(tokens) > 1 && tokens.Skip(0) == len(tokens):
		return parseCollection(first.Is("{"), tokens.Inside(0).SplitCommas(), arguments)
	case len(tokens) == 2 && first.Is("-") && tokens[1].Kind == sqltext.Number:
		return literal("-" + tokens[1].Text)
	case len(tokens) != 1, first.Is("NULL"), first.Kind == sqltext.Symbol:
		return nil
	case first.Is("true", "false"), first.Kind == sqltext.Number:
		return literal(strings.ToLower(strings.ReplaceAll(first.Text, "_", "")))
	case first.Kind == sqltext.Param:
		return arguments(first.Value())
	}
	return tokens[0].Value() // DuckDB takes a bare name for a string here.
}

func parseCollection(named bool, parts []sqltext.Tokens, arguments Arguments) any {
	var texts []string
	for _, part := range parts {
		if named && part.At(1).Is(":") {
			texts, part = append(texts, part[0].Value()), part[2:]
		} else if named {
			return nil
		}
		text, isText := parseValue(part, arguments).(string)
		if texts = append(texts, text); !isText {
			return nil
		}
	}
	if named {
		return structure(texts)
	}
	return texts
}

func sqlOf(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return sqltext.QuoteString(value)
	case []string:
		for _, element := range value {
			parts = append(parts, sqlOf(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case structure:
		for pair := range slices.Chunk(value, 2) {
			parts = append(parts, sqlOf(pair[0])+": "+sqlOf(pair[1]))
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

func (o options) number(name string, otherwise float64) float64 {
	if number, err := strconv.ParseFloat(fmt.Sprint(o[name]), 64); err == nil {
		return number
	}
	return otherwise
}

// is reports whether a flag is given, and has that value.
func (o options) is(name string, wanted bool) bool {
	value, err := strconv.ParseBool(fmt.Sprint(o[name]))
	return err == nil && value == wanted
}

// texts gives an option that is a string or a list of them.
func (o options) texts(name string) []string {
	if text, isText := o[name].(string); isText {
		return []string{text}
	}
	texts, _ := o[name].([]string)
	return texts
}

// members gives the names and the texts of an option that is a structure.
func (o options) members(name string) (names, texts []string) {
	pairs, _ := o[name].(structure)
	for pair := range slices.Chunk(pairs, 2) {
		names, texts = append(names, pair[0]), append(texts, pair[1])
	}
	return names, texts
}
