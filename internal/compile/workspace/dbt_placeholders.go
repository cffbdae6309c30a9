package workspace

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// DBTPlaceholder matches {{ name }}, which a run's argument fills.
var DBTPlaceholder = regexp.MustCompile(`\{\{-?\s*([A-Za-z_]\w*)\s*-?\}\}`)

const jinjaString = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	// jinjaTag matches an expression or a statement, and captures what is inside.
	jinjaTag = regexp.MustCompile(`(?s)\{[{%]((?:` + jinjaString + `|.)*?)(?:[}%]\}|$)`)
	// jinjaToken matches a string, a number, a name with its attributes, or an operator.
	jinjaToken    = regexp.MustCompile(`(?s)` + jinjaString + `|\d\w*|([A-Za-z_]\w*)[\w.]*|[=!<>]=|\S`)
	jinjaKeywords = strings.Fields("and or in is if elif else endif for endfor recursive loop set endset do with endwith filter endfilter raw endraw break continue")
)

// IsDBTName reports whether dbt itself gives the name a meaning when it renders a variable.
func IsDBTName(name string) bool {
	return slices.Contains([]string{
		"adapter", "database", "dbt_version", "execute", "flags", "graph", "invocation_args_dict", "invocation_id", "model", "modules",
		"project_name", "run_started_at", "schema", "target", "this", "thread_id", "true", "false", "none", "True", "False", "None", "not",
	}, name)
}

// checkPlaceholders refuses what looks like a placeholder and would not be filled.
// rendered says that dbt reads the key's value as Jinja, in which an argument's name stands for nothing.
func (d *document) checkPlaceholders(key string, rendered bool) {
	for tokens := json.NewDecoder(bytes.NewReader(d.json(key))); ; {
		token, err := tokens.Token()
		if err != nil {
			return
		}
		text, _ := token.(string)
		tags := jinjaTag.FindAllStringSubmatch(DBTPlaceholder.ReplaceAllString(text, "0"), -1)
		if name := unknownName(tags); name != "" {
			d.fail(key, fmt.Sprintf("%s computes from %s, and a placeholder is only an argument's name", key, name), fmt.Sprintf("write {{ %s }}, and compute in the model or in the caller", name))
		} else if len(tags) > 0 && !rendered {
			d.fail(key, fmt.Sprintf("%s holds %s, and dbt does not read it as Jinja", key, tags[0][0]), "write the value out, or pass it as an argument and write {{ <name> }}")
		}
	}
}

// unknownName gives the first variable that the tags read, and that neither they nor dbt define. Jinja would take it for empty.
// Calls are left to dbt, which fails on one that it does not know.
func unknownName(tags [][]string) string {
	defined := slices.Clone(jinjaKeywords)
	for _, tag := range tags {
		tokens := jinjaToken.FindAllStringSubmatch(strings.Trim(tag[1], "-+"), -1)
		at := func(i int) string {
			if i < 0 || i >= len(tokens) {
				return ""
			}
			return tokens[i][0]
		}
		defining := slices.Contains([]string{"for", "set", "with"}, at(0))
		for i, token := range tokens {
			defining = defining && token[0] != "in" && token[0] != "="
			isFilterOrTest := slices.Contains([]string{".", "|", "is", "filter"}, at(i-1)) || at(i-1) == "not" && at(i-2) == "is"
			switch name := token[1]; {
			case defining:
				defined = append(defined, name)
			case name == "" || isFilterOrTest || at(i+1) == "(" || at(i+1) == "=":
			case !IsDBTName(name) && !slices.Contains(defined, name):
				return name
			}
		}
	}
	return ""
}
