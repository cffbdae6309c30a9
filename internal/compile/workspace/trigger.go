package workspace

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// defaultInboxBytes is how much may wait for a script before its source pauses.
const defaultInboxBytes = 256 << 20

// triggerKeys are the optional ones that every kind has.
var triggerKeys = []string{"enabled", "mode", "batch", "retry", "error_handler_path", "error_handler_args", "renamed_from"}

// Trigger is a .<kind>_trigger.yaml file.
type Trigger struct {
	// TriggerFile has the name, the script and the source.
	events.TriggerFile
	Path    string `json:"path"`
	Kind    string `json:"kind"`
	File    string `json:"file"`
	Enabled bool   `json:"enabled"`
	// Resource is the path of the one to connect or authenticate with, and ResourceLine where the file names it.
	Resource     string          `json:"resource,omitempty"`
	ResourceLine int             `json:"resource_line,omitempty"`
	Limits       triggers.Limits `json:"limits"`
	// Spec is the whole file.
	Spec triggers.Spec `json:"spec"`
}

func (p *parser) addTrigger(d *document, path, kindName string) {
	script, ok := d.target()
	if !ok {
		return
	}
	kind, known := kinds.All[kindName]
	if !known {
		d.warn("", fmt.Sprintf("Millrace has no %s triggers, so this file starts nothing", kindName), "use one of these kinds: "+strings.Join(kinds.Names(), ", "))
		return
	}
	name := path + "." + kindName
	t := Trigger{
		TriggerFile: events.TriggerFile{Name: name, Script: script, Retry: readRetry(d.section("retry")), OnError: readErrorHandler(d)},
		Path:        path, Kind: kindName, File: d.file, Enabled: readEnabled(d), Spec: d.toJSON(),
	}
	t.Limits, t.InboxBytes = readBatch(d)
	if kind.ResourceField != "" {
		t.Resource, t.ResourceLine = strings.TrimPrefix(d.text(kind.ResourceField), "$res:"), d.fields[kind.ResourceField].line
	}
	d.warnMisspelt(slices.Concat(triggerKeys, kind.Keys))
	d.reportAdapterErrors(kind.Check(t.Spec))
	if !d.valid() {
		return
	}
	t.Source, t.Settings = kinds.SourceName(kindName, name, t.Spec), d.settingsHash(kind)
	if old := d.text("renamed_from"); old != "" {
		if parts := itemFile.FindStringSubmatch(old); parts != nil {
			old = parts[1]
		}
		t.RenamedFrom = strings.TrimSuffix(old, "."+kindName) + "." + kindName
	}
	p.Triggers = append(p.Triggers, t)
}

// settingsHash covers what a trigger file reads. It leaves out the paths of scripts and resources, which move with a folder.
func (d *document) settingsHash(kind kinds.Kind) string {
	hash := sha256.New()
	for _, key := range slices.Sorted(slices.Values(kind.Keys)) {
		if _, given := d.fields[key]; given && key != kind.ResourceField {
			fmt.Fprintf(hash, "%q %s\n", key, d.json(key))
		}
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// toJSON converts the document to JSON.
func (d *document) toJSON() json.RawMessage {
	fields := map[string]json.RawMessage{}
	for key := range d.fields {
		fields[key] = d.json(key)
	}
	whole, _ := json.Marshal(fields) // Each part is JSON already.
	return whole
}

// reportAdapterErrors reports an adapter's errors at the lines of their keys.
func (d *document) reportAdapterErrors(err error) {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		for _, one := range several.Unwrap() {
			d.reportAdapterErrors(one)
		}
	} else if fault, ok := diagnostic.As(err, diagnostic.TriggerError, diagnostic.NeedsResync); ok {
		key, _, _ := strings.Cut(fault.Field, ".")
		d.fail(key, fault.Message, fault.Fix)
	} else if err != nil {
		d.fail("", err.Error(), "compare the file with the manual's page on triggers")
	}
}

// readEnabled knows both of Windmill's spellings.
func readEnabled(d *document) bool {
	switch mode := d.text("mode"); mode {
	case "":
		return d.boolean("enabled", true)
	case "enabled", "disabled", "suspended":
		return mode == "enabled" && d.boolean("enabled", true)
	default:
		d.fail("mode", fmt.Sprintf("unknown mode %q", mode), "write enabled, disabled or suspended")
		return false
	}
}

func readErrorHandler(d *document) *events.Handler {
	handler := readHandler(d, "error_handler_path")
	if handler != nil {
		handler.Args = d.arguments("error_handler_args")
	}
	return handler
}

func readBatch(file *document) (limits triggers.Limits, inboxBytes int64) {
	d := file.section("batch")
	limits, inboxBytes = triggers.DefaultLimits(), defaultInboxBytes
	for key := range d.fields {
		switch text := d.text(key); key {
		case "max_records":
			count, err := strconv.ParseUint(text, 10, 31)
			if limits.MaxRecords = int(count); err != nil || count == 0 {
				d.fail(key, fmt.Sprintf("%s is %q", key, text), "write a whole number from 1")
			}
		case "max_bytes":
			limits.MaxBytes = d.size(key)
		case "inbox_bytes":
			inboxBytes = d.size(key)
		case "max_wait":
			wait, err := time.ParseDuration(text)
			if err != nil {
				wait, err = time.ParseDuration(text + "s")
			}
			if limits.MaxWait = wait; err != nil || wait < 0 || wait > time.Hour {
				d.fail(key, fmt.Sprintf("%s is %q", key, text), "write a time of at most an hour, such as 500ms or 10s")
			}
		default:
			fix := spelling.Suggest(key, []string{"max_records", "max_bytes", "max_wait", "inbox_bytes"}, "use max_records, max_bytes, max_wait or inbox_bytes")
			d.fail(key, fmt.Sprintf("batch has no key %q", key), fix)
		}
	}
	return limits, inboxBytes
}

// size counts a kilobyte as 1,024 bytes, however it is spelt.
func (d *document) size(key string) int64 {
	size, ok := yamltext.Size(d.text(key))
	if !ok {
		d.fail(key, fmt.Sprintf("%s is %q", key, d.text(key)), "write a size such as 65536, 512KB or 16MB")
		return 0
	}
	return size
}
