package dbt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// interpolator fills a descriptor's placeholders from a run's arguments, and keeps the first fault.
type interpolator struct {
	args  jobs.Args
	fault *diagnostic.Diagnostic
}

var jinjaStart = regexp.MustCompile(`\{[{%#]`)

// vars gives the descriptor's variables with the run's arguments. An argument replaces the variable of its name, unless it fills that one.
func (f *interpolator) vars(written jobs.Args) jobs.Args {
	vars := jobs.Args{}
	for name, value := range f.args {
		var text string
		if vars[name] = value; json.Unmarshal(value, &text) == nil && jinjaStart.MatchString(text) {
			vars[name] = encode(literal(text))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		fillsItself := slices.ContainsFunc(workspace.DBTPlaceholder.FindAllSubmatch(written[name], -1), func(found [][]byte) bool { return string(found[1]) == name })
		if _, given := f.args[name]; given && !fillsItself {
			continue
		}
		var value any
		decoder := json.NewDecoder(bytes.NewReader(written[name]))
		decoder.UseNumber()
		if vars[name] = written[name]; workspace.DBTPlaceholder.Match(written[name]) && decoder.Decode(&value) == nil {
			vars[name] = encode(f.value("vars."+name, value, true))
		}
	}
	return vars
}

// value fills each text within a variable. dbt renders one as Jinja only if it is the whole variable.
func (f *interpolator) value(key string, written any, rendered bool) any {
	switch v := written.(type) {
	case []any:
		for i := range v {
			v[i] = f.value(key, v[i], false)
		}
	case map[string]any:
		for name := range v {
			v[name] = f.value(key, v[name], false)
		}
	case string:
		// A placeholder that stands alone keeps its argument's type, since the text "false" would count as true.
		if found := workspace.DBTPlaceholder.FindStringSubmatch(v); found != nil && found[0] == v && f.has(found[1]) && f.args[found[1]][0] != '"' {
			return f.args[found[1]]
		}
		return f.text(key, v, rendered)
	}
	return written
}

func (f *interpolator) has(name string) bool {
	return len(f.args[name]) > 0 && string(f.args[name]) != "null"
}

// text fills one text. rendered says that dbt will read it as Jinja.
func (f *interpolator) text(key, written string, rendered bool) string {
	return workspace.DBTPlaceholder.ReplaceAllStringFunc(written, func(placeholder string) string {
		name := workspace.DBTPlaceholder.FindStringSubmatch(placeholder)[1]
		if !f.has(name) {
			if !rendered || !workspace.IsDBTName(name) {
				f.fail(fmt.Sprintf("%s needs the argument %s, which this run lacks", key, name), fmt.Sprintf("pass --arg <script>:%s=<value>, or give it in the schedule's args", name))
			}
			return placeholder
		}
		text := string(f.args[name])
		_ = json.Unmarshal(f.args[name], &text) // Any other value goes in as its JSON.
		if rendered && (jinjaStart.MatchString(text) || strings.HasSuffix(text, "{")) {
			return literal(text)
		}
		return text
	})
}

// selection gives a flag for each selector. An empty one would have dbt build everything.
func (f *interpolator) selection(key string, written ...string) (flags []string) {
	for _, selector := range written {
		if selector == "" {
			continue
		}
		filled := f.text(key, selector, false)
		if flags = append(flags, "--"+key, filled); strings.TrimSpace(filled) == "" {
			f.fail(fmt.Sprintf("this run's arguments leave %s empty", key), "give a value for "+selector)
		}
	}
	return flags
}

func (f *interpolator) fail(message, fix string) {
	f.fault = cmp.Or(f.fault, diagnostic.ScriptError.New(message).WithFix(fix).WithoutRetry())
}

// literal is Jinja that gives the text, so that an argument can call nothing.
func literal(text string) string { return strings.ReplaceAll(text, "{", "{{ '{' }}") }

func encode(value any) json.RawMessage {
	encoded, _ := json.Marshal(value) // It came from JSON.
	return encoded
}
