package infer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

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
