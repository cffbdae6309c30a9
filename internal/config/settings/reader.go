package settings

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// reader walks a settings file and gathers every fault in it. It never prints a value that
// may hold a password.
type reader struct {
	settings  *Settings
	file      string
	problems  []diagnostic.Diagnostic
	lakeLines map[string]int
}

// value is a node with the dotted name and the line of its key.
type value struct {
	node *yaml.Node
	name string
	line int
}

// fields maps each key of a mapping to what reads its value.
type fields map[string]func(value)

// fail keeps one problem for each line, since a second is nearly always a consequence of the first.
func (r *reader) fail(line int, message, fix string) {
	if !slices.ContainsFunc(r.problems, func(p diagnostic.Diagnostic) bool { return p.Line == line }) {
		r.problems = append(r.problems, diagnostic.Diagnostic{Code: diagnostic.InvalidSettings, File: r.file, Line: line, Severity: diagnostic.Error, Message: message, Fix: fix})
	}
}

// entries visits a mapping whose keys the author chooses.
func (r *reader) entries(v value, visit func(key string, v value)) {
	if yamltext.IsNull(v.node) {
		return
	}
	if v.node.Kind != yaml.MappingNode {
		r.fail(v.line, cmp.Or(v.name, "the file")+" must be a mapping", "write it as lines of `key: value`")
		return
	}
	for key, node := range yamltext.Entries(v.node) {
		visit(key.Value, value{node, strings.TrimPrefix(v.name+"."+key.Value, "."), key.Line})
	}
}

// mapping visits a mapping whose keys are fixed, and reports whether it was valid.
func (r *reader) mapping(v value, known fields, required ...string) bool {
	before := len(r.problems)
	r.entries(v, func(key string, entry value) {
		if read := known[key]; read != nil {
			required = slices.DeleteFunc(required, func(name string) bool { return name == key })
			read(entry)
			return
		}
		names := slices.Sorted(maps.Keys(known))
		fix := "remove it; the keys here are " + strings.Join(names, ", ")
		if nearest, ok := spelling.Nearest(key, names); ok {
			fix = fmt.Sprintf("did you mean %q?", nearest)
		}
		r.fail(entry.line, fmt.Sprintf("unknown setting %q", entry.name), fix)
	})
	if len(required) > 0 && len(r.problems) == before {
		r.fail(v.line, v.name+" is incomplete", "add "+strings.Join(required, " and "))
	}
	return len(r.problems) == before
}

func (r *reader) list(v value, visit func(value)) {
	if v.node.Kind != yaml.SequenceNode && !yamltext.IsNull(v.node) {
		r.fail(v.line, v.name+" must be a list", "write it as [a, b], or as lines that start with a dash")
		return
	}
	for _, item := range v.node.Content {
		visit(value{yamltext.Resolve(item), v.name, item.Line})
	}
}

var variable = regexp.MustCompile(`\$?\$\{[^}]*\}`)

// text returns a scalar with ${VAR} expanded. Expanding after parsing keeps a variable's value from being read as YAML.
func (r *reader) text(v value) string {
	if v.node.Kind != yaml.ScalarNode {
		r.fail(v.line, v.name+" must be a single value", "remove the list or mapping; put quotes around a value that holds { or [")
		return ""
	}
	if yamltext.IsNull(v.node) {
		return ""
	}
	return variable.ReplaceAllStringFunc(v.node.Value, func(reference string) string {
		if strings.HasPrefix(reference, "$$") {
			return reference[1:]
		}
		name := reference[2 : len(reference)-1]
		content, set := os.LookupEnv(name)
		if !set {
			r.fail(v.line, fmt.Sprintf("%s uses ${%s}, which is not set in the environment", v.name, name),
				fmt.Sprintf("export %s before starting, or write the value here", name))
		}
		return content
	})
}

func (r *reader) nonEmpty(v value) string {
	text := r.text(v)
	if text == "" {
		r.fail(v.line, v.name+" is empty", "give it a value, or remove it")
	}
	return text
}

func (r *reader) into(field *string, read func(value) string) func(value) {
	return func(v value) { *field = read(v) }
}

func (r *reader) boolean(v value) bool {
	text := strings.ToLower(r.text(v))
	if text != "true" && text != "false" {
		r.fail(v.line, fmt.Sprintf("%s is %q", v.name, text), "write true or false")
	}
	return text == "true"
}

func (r *reader) duration(v value) time.Duration {
	duration, err := assets.ParseDuration(r.text(v))
	if err != nil {
		r.fail(v.line, fmt.Sprintf("%s: %v", v.name, err), "write it like 30d or 12h")
	}
	return duration
}

// localPath returns an absolute path. A relative one starts at the settings file.
func (r *reader) localPath(v value) string {
	path := r.nonEmpty(v)
	if scheme, _, isURL := strings.Cut(path, "://"); isURL {
		r.fail(v.line, fmt.Sprintf("%s cannot be a %s:// URL", v.name, scheme),
			"write a path on this machine; a bucket takes `bucket:`, and a database takes a postgres:// URL")
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		r.fail(v.line, v.name+" starts with ~, which only a shell expands", "write ${HOME} in its place")
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(r.settings.File), path)
}

// databaseOrFile returns a Postgres URL, or the path of a SQLite file.
func (r *reader) databaseOrFile(v value) string {
	if text := r.text(v); IsPostgres(text) {
		return text
	}
	return r.localPath(v)
}
