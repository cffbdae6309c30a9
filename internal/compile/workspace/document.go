package workspace

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// document is a YAML or JSON mapping whose readers report errors with the line of the key.
// Unknown keys are allowed, because Windmill writes many that mean nothing here.
type document struct {
	parser *parser
	file   string
	// script is the script that the file's errors concern, if known.
	script string
	fields map[string]field
	// firstProblem is where this file's problems start in the parser's list.
	firstProblem int
}

type field struct {
	value *yaml.Node
	line  int
}

func (p *parser) open(file, script string) (*document, bool) {
	d := &document{parser: p, file: file, script: script, firstProblem: len(p.Problems)}
	root, fault := yamltext.Parse(p.files[file])
	if fault != nil {
		fault.File, fault.Script = file, script
		p.Problems = append(p.Problems, *fault)
		return nil, false
	}
	return d.withFields("", root), d.valid()
}

// section returns the mapping under a key, which is empty if the key is absent.
func (d *document) section(key string) *document { return d.withFields(key, d.fields[key].value) }

func (d *document) withFields(key string, node *yaml.Node) *document {
	inner := *d
	inner.fields = map[string]field{}
	if yamltext.IsNull(node) {
		return &inner
	}
	if node.Kind != yaml.MappingNode {
		d.fail(key, "expected a mapping", "write it as lines of `key: value`")
	}
	for name, value := range yamltext.Entries(node) {
		inner.fields[name.Value] = field{value, name.Line}
	}
	return &inner
}

func (d *document) report(severity diagnostic.Severity, key, message, fix string) {
	d.parser.Problems = append(d.parser.Problems, diagnostic.Diagnostic{
		Code: diagnostic.InvalidDefinition, File: d.file, Line: max(d.fields[key].line, 1), Severity: severity, Message: message, Fix: fix, Script: d.script,
	})
}

func (d *document) fail(key, message, fix string) { d.report(diagnostic.Error, key, message, fix) }
func (d *document) warn(key, message, fix string) { d.report(diagnostic.Warning, key, message, fix) }

// valid reports whether the file has had no error so far.
func (d *document) valid() bool {
	return !slices.ContainsFunc(d.parser.Problems[d.firstProblem:], diagnostic.Diagnostic.IsError)
}

func (d *document) require(key, example string) bool {
	if _, present := d.fields[key]; present {
		return true
	}
	if written, ok := spelling.Nearest(key, slices.Collect(maps.Keys(d.fields))); ok {
		d.fail(written, key+" is missing", fmt.Sprintf("rename %s to %s", written, key))
	} else {
		d.fail(key, key+" is missing", "add "+example)
	}
	return false
}

// warnIgnored warns of each key that is set to something other than nothing, zero or false, with its fix.
func (d *document) warnIgnored(fixes map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(fixes)) {
		node := d.fields[key].value
		if !yamltext.IsNull(node) && (len(node.Content) > 0 || !slices.Contains([]string{"", "0", "false"}, node.Value)) {
			d.warn(key, "Millrace ignores "+key, fixes[key])
		}
	}
}

func (d *document) text(key string) string {
	node := d.fields[key].value
	if yamltext.IsNull(node) {
		return ""
	}
	if node.Kind != yaml.ScalarNode {
		d.fail(key, key+" must be a single value", "put quotes around it")
	}
	if node.Tag == "!inline" {
		return d.inlined(key, node.Value)
	}
	return node.Value
}

// lines reads a text, or a list of them.
func (d *document) lines(key string) []string {
	node := d.fields[key].value
	if node == nil || node.Kind != yaml.SequenceNode {
		return []string{d.text(key)}
	}
	var lines []string
	for _, item := range node.Content {
		lines = append(lines, item.Value)
	}
	return lines
}

func (d *document) boolean(key string, fallback bool) bool {
	if node := d.fields[key].value; !yamltext.IsNull(node) && (node.Kind != yaml.ScalarNode || node.Decode(&fallback) != nil) {
		d.fail(key, fmt.Sprintf("%s is %q", key, node.Value), "write true or false, without quotes")
	}
	return fallback
}

func (d *document) count(key string) int {
	text := d.text(key)
	count, err := strconv.ParseUint(text, 10, 16)
	if text != "" && err != nil {
		d.fail(key, fmt.Sprintf("%s is %q", key, text), "write a whole number from 0 to 65535")
	}
	return int(count)
}

func (d *document) seconds(key string) time.Duration {
	text := d.text(key)
	seconds, err := strconv.ParseUint(strings.TrimSuffix(text, ".0"), 10, 31)
	if text != "" && err != nil {
		d.fail(key, fmt.Sprintf("%s is %q", key, text), "write a whole number of seconds")
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// arguments is nil if the section is empty.
func (d *document) arguments(key string) (args map[string]json.RawMessage) {
	section := d.section(key)
	for name := range section.fields {
		if args == nil {
			args = map[string]json.RawMessage{}
		}
		args[name] = section.json(name)
	}
	return args
}

func (d *document) tag() string {
	tag := d.text("tag")
	if err := assets.CheckTag(tag); tag != "" && err != nil {
		d.fail("tag", err.Error(), "name the tag as the workers' --tags do")
		return ""
	}
	return tag
}

// target reads which script a schedule or a trigger starts.
func (d *document) target() (string, bool) {
	if !d.require("script_path", "script_path: f/<folder>/<script>") {
		return "", false
	}
	path := d.text("script_path")
	if d.script = ""; d.boolean("is_flow", false) {
		d.warn("is_flow", "Millrace runs scripts and not flows, so this file is ignored", "point script_path at a script, and write is_flow: false")
		return "", false
	}
	if d.parser.Scripts[path] != nil {
		d.script = path
		return path, true
	}
	d.failNoScript("script_path", path)
	return "", false
}

func (d *document) failNoScript(key, path string) {
	stem, _ := CutScriptSuffix(path)
	fix := spelling.Suggest(stem, slices.Collect(maps.Keys(d.parser.Scripts)), "write the path of a script without its suffix, as in f/etl/orders")
	d.fail(key, fmt.Sprintf("there is no script %q", path), fix)
}

// inlinedFile returns the file that a value stands for. Windmill writes !inline both as a tag and inside a string.
func inlinedFile(node *yaml.Node) (string, bool) {
	if node.Tag == "!inline" {
		return node.Value, true
	}
	return strings.CutPrefix(node.Value, "!inline ")
}

func (d *document) inlined(key, file string) string {
	content, exists := d.parser.files[file]
	if !exists {
		d.fail(key, fmt.Sprintf("the inlined file %s is missing", file), "write its path from the root of the workspace")
	}
	return string(content)
}

// json converts a value, keeping the order of keys, every digit of a number, and dates as they were written.
func (d *document) json(key string) json.RawMessage {
	var out bytes.Buffer
	d.writeJSON(&out, key, d.fields[key].value)
	return out.Bytes()
}

func (d *document) writeJSON(out *bytes.Buffer, key string, node *yaml.Node) {
	if yamltext.IsNull(node) {
		out.WriteString("null")
		return
	}
	separator := ""
	switch node = yamltext.Resolve(node); node.Kind {
	case yaml.MappingNode:
		out.WriteByte('{')
		for name, value := range yamltext.Entries(node) {
			fmt.Fprintf(out, "%s%s:", separator, encode(name.Value))
			d.writeJSON(out, key, value)
			separator = ","
		}
		out.WriteByte('}')
	case yaml.SequenceNode:
		out.WriteByte('[')
		for _, item := range node.Content {
			out.WriteString(separator)
			d.writeJSON(out, key, item)
			separator = ","
		}
		out.WriteByte(']')
	default:
		out.Write(d.scalarJSON(key, node))
	}
}

func (d *document) scalarJSON(key string, node *yaml.Node) []byte {
	if file, inline := inlinedFile(node); inline {
		return encode(d.inlined(key, file))
	}
	if folder, inline := strings.CutPrefix(node.Value, "!inline_fileset "); inline || node.Tag == "!inline_fileset" {
		set := map[string]string{}
		for file, content := range d.parser.files {
			if name, inside := strings.CutPrefix(file, strings.TrimSuffix(folder, "/")+"/"); inside {
				set[name] = string(content)
			}
		}
		return encode(set)
	}
	switch tag := node.ShortTag(); {
	case tag == "!!bool":
		return []byte(strings.ToLower(node.Value))
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(node.Value)):
		return []byte(node.Value)
	default:
		// This takes in numbers that JSON cannot spell, such as the postcode 01234.
		return encode(node.Value)
	}
}

func encode[T string | map[string]string](value T) []byte {
	encoded, _ := json.Marshal(value) // strings always encode
	return encoded
}

// warnMisspelt finds the keys that nearly match a known one.
func (d *document) warnMisspelt(known []string) {
	for key := range d.fields {
		if meant, near := spelling.Nearest(key, known); near && meant != key {
			d.warn(key, fmt.Sprintf("the key %q is ignored", key), fmt.Sprintf("did you mean %q?", meant))
		}
	}
}
