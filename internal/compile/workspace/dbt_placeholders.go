package workspace

import (
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// DBTPlaceholder matches {{ name }}, which a run's argument fills.
var DBTPlaceholder = regexp.MustCompile(`\{\{-?\s*([A-Za-z_]\w*)\s*-?\}\}`)

// dbtExpression matches the start of any Jinja expression that begins with a name, and the bracket that makes it a call.
var dbtExpression = regexp.MustCompile(`\{\{-?\s*([A-Za-z_]\w*)[\w.]*\s*(\(|-?\}\})?`)

// IsDBTName reports whether dbt itself gives the name a meaning when it renders a variable.
func IsDBTName(name string) bool {
	return slices.Contains([]string{
		"adapter", "database", "dbt_version", "execute", "flags", "graph", "invocation_args_dict", "invocation_id", "model", "modules",
		"project_name", "run_started_at", "schema", "target", "this", "thread_id", "true", "false", "none", "True", "False", "None", "not",
	}, name)
}

// checkPlaceholders refuses what looks like a placeholder and would not be filled.
func (d *document) checkPlaceholders(key string) {
	if node := d.fields[key].value; node != nil && node.Kind == yaml.MappingNode && len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode {
		d.fail(key, "YAML reads the placeholder of "+key+" as a mapping", "put quotes around it")
	}
	for _, found := range dbtExpression.FindAllStringSubmatch(string(d.json(key)), -1) {
		if name := found[1]; found[2] != "(" && !IsDBTName(name) && !DBTPlaceholder.MatchString(found[0]) {
			d.fail(key, fmt.Sprintf("%s computes from %s, and a placeholder is only an argument's name", key, name), fmt.Sprintf("write {{ %s }}, and compute in the model", name))
		}
	}
}
