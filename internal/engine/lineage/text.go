package lineage

import (
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/syntax"
)

var (
	// extractText are the functions that give a part of a JSON value as text, and extractJSON those that give it as JSON.
	extractText = strings.Fields("->> json_extract_string json_extract_path_text json_value")
	extractJSON = strings.Fields("json_extract json_extract_path")
	// pathStep is a key or an index of a JSONPath, and typedPlaceholder one of format or printf that needs a number.
	pathStep         = regexp.MustCompile(`"[^"]*"|[^.\[\]]+`)
	typedPlaceholder = regexp.MustCompile(`\{[^}]*:|%[^s%]`)
)

func asText(c *intake.Column) { c.Target.AsText = true }
func asJSON(c *intake.Column) { c.Target.AsJSON = true }

// Held gives the files' columns whose own values may be in the column.
func (c Column) Held() []*intake.Column {
	held := slices.Clone(c.Hidden)
	for _, source := range c.Sources {
		if source.Path != Computed {
			held = append(held, source.Column)
		}
	}
	return held
}

// printed gives the text or the JSON that is made of the column, and marks its sources as used so.
func (c Column) printed(mark func(*intake.Column)) Column {
	for _, source := range c.Sources {
		if source.Path != Computed && !source.Ordered {
			mark(source.Column)
		}
	}
	c.Printed = slices.Concat(c.Printed, c.Hidden)
	return c.by(Computed)
}

// lost stands for any number of columns that are made from the given ones in a way that is not followed.
func lost(columns ...Column) []Column {
	all := merged(columns)
	return []Column{{Hidden: all.Held(), Printed: all.Printed}}
}

// isArrow is true of a -> 'key', which DuckDB parses as a lambda.
func isArrow(e syntax.Tree) bool {
	return e.Text("class") == "LAMBDA" && e.Part("expr").Text("class") == "CONSTANT"
}

// jsonPart gives the part of a value that a key, an index, a JSONPath or a JSON pointer picks, or else one that has it within.
func (s scope) jsonPart(value, path syntax.Tree) (c Column) {
	if isArrow(value) {
		c = s.jsonPart(value.Part("lhs"), value.Part("expr"))
	} else {
		c = s.expression(value)
	}
	key := path.Part("value").Text("value")
	steps := []string{key}
	switch {
	case path.Text("class") != "CONSTANT":
		return c
	case strings.HasPrefix(key, "$"):
		steps = pathStep.FindAllString(key[1:], -1)
	case strings.HasPrefix(key, "/"):
		steps = strings.Split(key[1:], "/")
	}
	for _, step := range steps {
		switch shape := c.shape(); {
		case shape != nil && shape.Element != nil && step != "**":
			c = c.element()
		case shape != nil && shape.Fields != nil && !strings.HasPrefix(step, "*"):
			c = c.field(strings.Trim(step, `"`))
		default:
			return c
		}
	}
	return c
}
