// Package infer finds what a script reads, writes, takes and imports, without running it.
// It records only what the text spells out; writes that it misses are observed when the script runs.
package infer

import (
	"cmp"
	"strings"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Facts is what one script's text says.
type Facts struct {
	// Uses is in order of appearance, and may name an asset several times.
	Uses []Use
	// ReadsUnknown is set when the script also reads something that cannot be named as an asset,
	// such as a URL, a local file or a computed path.
	ReadsUnknown bool
	// CallsLakeMacro is set when it calls a macro that a lake stores, which may be redefined at any time.
	CallsLakeMacro bool
	// NamesTriggerEvents is set when a DuckDB script names that table, which its run then makes.
	NamesTriggerEvents bool
	Params             []Param
	// AnyParams is set when a Python main takes **kwargs.
	AnyParams bool
	// HasMain is set when a Python or TypeScript script has a main to call.
	HasMain bool
	// HasPreprocessor is set when it also has a function named preprocessor.
	HasPreprocessor    bool
	PreprocessorParams []Param
	Imports            []Import
	// Problems have no File or Script.
	Problems []diagnostic.Diagnostic
}

// Access is what a script does with an asset.
type Access uint8

// The kinds of access.
const (
	// Mention is for a store that is opened or a resource that is fetched, where it is not known whether to read or to write.
	Mention Access = iota
	Read
	Write
)

// Use is one place where a script names an asset.
type Use struct {
	Asset  assets.Asset
	Access Access
	Line   int
	// Fallbacks are the tables that the name stands for, in order, if Asset does not exist.
	Fallbacks []assets.Asset
}

// Param is one argument of a script.
type Param struct {
	Name string `json:"name"`
	// Type is as the author wrote it, and may be empty.
	Type string `json:"type,omitempty"`
	// Object is set for an S3Object.
	Object bool `json:"object,omitempty"`
}

// Import is one module that a script imports.
type Import struct {
	// Module is as written: dlt.sources, .sibling, zod@3 or ./lib.ts.
	Module string
	// Names are what a Python `from` takes out of the module. Each may be a module itself.
	Names []string
	// Pin is the requirement in a Python `# pin:` comment.
	Pin  string
	Line int
}

// preprocessor is the function that turns an event into the arguments of main.
const preprocessor = "preprocessor"

// TriggerEvents is the table, or the parameter, in which a script gets its trigger's batch.
const TriggerEvents = "trigger_events"

// computed stands in for the part of a string that is known only at run time. It is a valid SQL name.
const computed = "__computed__"

// partitionValue stands in for a variable called partition. In an object's name it is {partition}, and elsewhere unknown.
const partitionValue = computed + "partition__"

func isComputed(text string) bool { return strings.Contains(text, computed) }

func (f *Facts) add(asset assets.Asset, access Access, line int) {
	f.Uses = append(f.Uses, Use{Asset: asset, Access: access, Line: line})
}

// addUnknown notes an access to something that has no name.
func (f *Facts) addUnknown(access Access) { f.ReadsUnknown = f.ReadsUnknown || access == Read }

// addLocation records a file's location, which is an asset if it is a whole s3:// URI.
func (f *Facts) addLocation(location string, access Access, line int) {
	location = strings.ReplaceAll(location, partitionValue, assets.PartitionToken)
	if !strings.HasPrefix(location, "s3://") || isComputed(location) {
		f.addUnknown(access)
		return
	}
	asset, err := assets.Parse(location)
	if err != nil {
		f.report(diagnostic.Error, line, err.Error(), "write s3:///<key> for the default storage, or s3://<storage>/<key> for another")
		return
	}
	f.add(asset, access, line)
}

func (f *Facts) addResource(path string, access Access, line int) {
	if path = strings.TrimPrefix(strings.TrimPrefix(path, "$res:"), "res://"); path != "" && !isComputed(path) {
		f.add(assets.Asset{Kind: assets.Resource, Path: path}, access, line)
	}
	f.ReadsUnknown = f.ReadsUnknown || access != Write
}

func (f *Facts) report(severity diagnostic.Severity, line int, message, fix string) {
	f.Problems = append(f.Problems, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: line, Severity: severity, Message: message, Fix: fix})
}

// clientStore returns the store that a client's ducklake(name) or datatable(name) opens.
func clientStore(kind assets.Kind, name string) resolve.Database {
	if isComputed(name) {
		return resolve.Database{}
	}
	name, schema, _ := strings.Cut(name, ":")
	return resolve.Database{Kind: kind, Name: cmp.Or(name, assets.DefaultStore), Schema: schema}
}

func (f *Facts) addStore(s resolve.Database, line int) {
	if s.Kind != "" && !isComputed(s.Name) {
		f.add(assets.Asset{Kind: s.Kind, Path: s.Name}, Mention, line)
	}
}

func (f *Facts) addTable(s resolve.Database, schema, table string, access Access, line int) {
	s.Schema = cmp.Or(schema, s.Schema)
	if asset, ok := (resolve.Table{Database: s, Name: table}).Asset(); ok && !isComputed(asset.Path) {
		f.add(asset, access, line)
	} else {
		f.addUnknown(access)
	}
}

// addQuery records what SQL does when a client sends it to a store. The SQL starts on the given line.
func (f *Facts) addQuery(s resolve.Database, sql string, line int) {
	if sql == computed || sql == partitionValue {
		f.ReadsUnknown = true
		return
	}
	// A fault in the SQL shows when it runs; what comes before it is still worth knowing.
	statements, _ := sqltext.Split(sql)
	names, alias := resolve.Scope{}.New(statements), ""
	if s.Kind == assets.Lake {
		alias = "dl" // the clients' own
	}
	names.Connect(alias, s)
	f.addReferences(names, statements, line-1)
}
