package infer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// DatabaseArgument names the database of a PostgreSQL script that has no `-- database` line.
const DatabaseArgument = "database"

var databaseLine = regexp.MustCompile(`(?m)^--[ \t]*database[ \t]+(\S*/\S+)[ \t\r]*$`)

// DatabaseLine returns what a PostgreSQL script's `-- database` line names, or nothing.
func DatabaseLine(source string) (database string, line int) {
	found := databaseLine.FindStringSubmatchIndex(source)
	if found == nil {
		return "", 0
	}
	return source[found[2]:found[3]], strings.Count(source[:found[0]], "\n") + 1
}

// Database reads datatable://<name>[:<schema>], or else the path of a resource, with or without its prefix.
func Database(text string) (database assets.Asset, schema string) {
	s := databaseStore(text)
	return assets.Asset{Kind: s.Kind, Path: s.Name}, s.Schema
}

func databaseStore(text string) resolve.Database {
	if name, ok := strings.CutPrefix(text, "datatable://"); ok {
		return clientStore(assets.DataTable, name)
	}
	if text == "" {
		return resolve.Database{}
	}
	return resolve.Database{Kind: assets.Resource, Name: strings.TrimPrefix(strings.TrimPrefix(text, "$res:"), "res://")}
}

// PostgreSQL reads a PostgreSQL script that is given a database, over which its own `-- database` line wins.
// With neither, its tables are not assets.
func PostgreSQL(database, source string) Facts {
	own, line := DatabaseLine(source)
	current := databaseStore(cmp.Or(own, database))
	facts := readSQL(source, resolve.Scope{}, &current)
	if own == "" {
		facts.Params = append(facts.Params, Param{Name: DatabaseArgument})
	}
	facts.addStore(current, max(line, 1))
	return facts
}

// Export is a `-- s3` line, which sends a script's rows to an object.
type Export struct {
	Prefix, Storage string
	// Format is json, csv or parquet.
	Format string
	Line   int
}

// Folder is where the objects of the given script go.
func (e *Export) Folder(script string) string { return cmp.Or(e.Prefix, "wmill_datalake/"+script) }

var exportLine = regexp.MustCompile(`(?m)^--[ \t]*s3((?:[ \t]+\w+=\S*)*)[ \t\r]*$`)

// ParseExport returns nil if the script has no such line.
func ParseExport(source string) (*Export, *diagnostic.Diagnostic) {
	found := exportLine.FindStringSubmatchIndex(source)
	if found == nil {
		return nil, nil
	}
	e := &Export{Format: "json", Line: strings.Count(source[:found[0]], "\n") + 1}
	fields := map[string]*string{"prefix": &e.Prefix, "storage": &e.Storage, "format": &e.Format}
	for _, option := range strings.Fields(source[found[2]:found[3]]) {
		name, value, _ := strings.Cut(option, "=")
		if fields[name] == nil {
			return nil, diagnostic.InvalidSQL.Errorf("an s3 line has no option %s=", name).WithLine(e.Line).WithFix("use prefix=, storage= or format=")
		}
		*fields[name] = value
	}
	if e.Prefix = strings.Trim(e.Prefix, "/"); !slices.Contains([]string{"json", "csv", "parquet"}, e.Format) {
		return nil, diagnostic.InvalidSQL.Errorf("%q is not a format of an s3 line", e.Format).WithLine(e.Line).WithFix("use json, csv or parquet")
	}
	return e, nil
}
