package workspace

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Items is what a workspace's files define. Lists are in the order of their files' names.
type Items struct {
	Scripts   map[string]*Script
	Schedules []Schedule
	Triggers  []Trigger
	Variables map[string]Variable
	Resources map[string]Resource
	Problems  []diagnostic.Diagnostic
}

// Script is a script file, and what its metadata says.
type Script struct {
	Path, File string
	// Language is Windmill's name for it.
	Language string
	// MetadataFile, Tag, Summary and Lock may be empty.
	MetadataFile string
	Tag, Summary string
	// Lock is the text of the script's dependency lock.
	Lock string
	// Timeout and Debounce are zero unless the metadata sets them.
	Timeout, Debounce time.Duration
	// DBT is set for a dbt project.
	DBT   *DBTProject
	Limit events.Limit
}

// Variable is the content of a .variable.yaml file.
type Variable struct {
	Value  string `json:"value"`
	Secret bool   `json:"secret,omitempty"`
}

// Resource is the content of a .resource.yaml file. Value may hold $var: and $res: references.
type Resource struct {
	Type  string          `json:"type"`
	Value json.RawMessage `json:"value"`
}

type parser struct {
	Items
	files map[string][]byte
}

// Parse makes sense of the files that Read returned. A faulty item is reported and left out.
func Parse(files map[string][]byte) Items {
	p := &parser{files: files, Items: Items{
		Scripts: map[string]*Script{}, Variables: map[string]Variable{}, Resources: map[string]Resource{},
	}}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(file string) bool {
		return !inItemFolder(file) || ownedFile.MatchString(file)
	})
	typeScript := p.typeScriptRuntime()
	for _, file := range names {
		p.addScript(file, typeScript)
	}
	p.addDBTProjects()
	definedIn := map[[2]string]string{}
	for _, file := range names {
		parts := itemFile.FindStringSubmatch(strings.Replace(file, "__mod/script.", ".script.", 1))
		if parts == nil {
			p.checkSuffix(file)
			p.checkStrayNode(file)
			continue
		}
		path, kind := parts[1], parts[2]
		if first, repeated := definedIn[[2]string{path, kind}]; repeated {
			p.reportDuplicate(file, first, path)
			continue
		}
		definedIn[[2]string{path, kind}] = file
		p.addItem(file, path, kind)
	}
	return p.Items
}

// Text returns a file's content without a byte-order mark, and with plain line ends.
// A lone carriage return is one only in a file that has no others.
func Text(content []byte) string {
	text := plain(content)
	if !strings.Contains(strings.TrimSuffix(text, "\n"), "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	return text
}

// report records a problem with a file as a whole. script may be empty.
func (p *parser) report(severity diagnostic.Severity, file, script, message, fix string) {
	p.Problems = append(p.Problems, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, File: file, Line: 1, Severity: severity, Message: message, Fix: fix, Script: script})
}

func (p *parser) reportDuplicate(file, first, path string) {
	p.report(diagnostic.Error, file, path, fmt.Sprintf("%s is already defined by %s", path, first), "rename or remove one of the two files")
}

func (p *parser) typeScriptRuntime() string {
	for _, file := range []string{"wmill.yaml", "wmill.yml"} {
		if _, exists := p.files[file]; !exists {
			continue
		}
		if d, ok := p.open(file, ""); ok {
			return cmp.Or(d.text("defaultTs"), "bun")
		}
	}
	return "bun"
}

func (p *parser) addScript(file, typeScript string) {
	path, language := scriptAt(file)
	if language == defaultTypeScript {
		language = typeScript
	}
	switch first := p.Scripts[path]; {
	case language == "":
	case first != nil:
		p.reportDuplicate(file, first.File, path)
	default:
		p.Scripts[path] = &Script{Path: path, File: file, Language: language, Lock: Text(p.files[path+".script.lock"])}
	}
}

var yamlKind = regexp.MustCompile(`^(.+)\.([a-z]+)\.(ya?ml)$`)

// checkSuffix catches a file such as x.shedule.yaml, which would otherwise do nothing.
func (p *parser) checkSuffix(file string) {
	parts := yamlKind.FindStringSubmatch(file)
	if parts == nil {
		return
	}
	if kind, ok := spelling.Nearest(parts[2], []string{"script", "schedule", "variable", "resource"}); ok {
		p.report(diagnostic.Warning, file, "", "this file is ignored, because its name says nothing that Millrace knows",
			fmt.Sprintf("rename it to %s.%s.%s", parts[1], kind, parts[3]))
	}
}

var strayScript = regexp.MustCompile(`(?i)\.(?:sql|py|[cm]?[jt]sx?|txt)$`)

// checkStrayNode catches a node in a file such as x.js or x.SQL, which is no script.
func (p *parser) checkStrayNode(file string) {
	if _, isScript := CutScriptSuffix(file); isScript || !strayScript.MatchString(file) {
		return
	}
	if annotations, _ := assets.ParseAnnotations(Text(p.files[file])); annotations.Pipeline {
		p.report(diagnostic.Warning, file, "", "this file is ignored, because its suffix is not that of a script",
			"end its name in .sql, .py or .ts, in lower case")
	}
}

func (p *parser) addItem(file, path, kind string) {
	// Until a schedule or trigger is parsed, its name is the best guess at the script that its errors concern.
	owner := ""
	if p.Scripts[path] != nil && kind != "variable" && kind != "resource" {
		owner = path
	}
	d, ok := p.open(file, owner)
	if !ok {
		return
	}
	switch kind {
	case "script":
		p.addMetadata(d, path)
	case "schedule":
		p.addSchedule(d, path)
	case "variable":
		d.require("value", "value: <text>")
		if variable := (Variable{Value: d.text("value"), Secret: d.boolean("is_secret", false)}); d.valid() {
			p.Variables[path] = variable
		}
	case "resource":
		d.require("value", "value: {<field>: <value>}")
		if resource := (Resource{Type: d.text("resource_type"), Value: d.json("value")}); d.valid() {
			p.Resources[path] = resource
		}
	default:
		p.addTrigger(d, path, strings.TrimSuffix(kind, "_trigger"))
	}
}

// ignoredMetadata are the keys of a .script.yaml that change how Windmill runs a script, and what stands in for each.
var ignoredMetadata = map[string]string{
	"priority":     "give urgent scripts a tag and workers of their own",
	"cache_ttl":    "remove it: a node runs only when an input has changed",
	"debounce_key": "remove it: each script and partition has its own debounce",
	"envs":         "keep the values in variables, and read them with get_variable",
}

func (p *parser) addMetadata(d *document, path string) {
	script := p.Scripts[path]
	if script == nil {
		return
	}
	script.MetadataFile, script.Summary, script.Tag = d.file, d.text("summary"), d.tag()
	script.Timeout, script.Debounce = d.seconds("timeout"), d.seconds("debounce_delay_s")
	if count := d.count("concurrent_limit"); count > 0 {
		script.Limit = events.Limit{Key: cmp.Or(d.text("concurrency_key"), path), Count: count, Window: d.seconds("concurrency_time_window_s")}
	}
	d.warnIgnored(ignoredMetadata)
	node := d.fields["lock"].value
	if node == nil {
		return
	}
	if file, inline := inlinedFile(node); inline {
		content, exists := p.files[file]
		if !exists {
			d.warn("lock", fmt.Sprintf("the lock file %s is missing, so dependencies come from the script's imports", file), "restore the file, or write lock: ''")
		}
		script.Lock = Text(content)
	} else {
		script.Lock = strings.Join(d.lines("lock"), "\n")
	}
}
