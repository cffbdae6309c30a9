package sqltext

import (
	"regexp"

	"github.com/millrace/millrace/pkg/diagnostic"
)

var (
	collectionLine = regexp.MustCompile(`(?m)^--\s*result_collection\s*=\s*(\S+)`)
	collectionMode = regexp.MustCompile(`^(last_statement|all_statements)_(all_rows|first_row)(_scalar)?$`)
)

// Collection is one of Windmill's result_collection modes. The zero value is all the rows of the last statement.
type Collection struct {
	AllStatements, FirstRow, Scalar bool
	// Legacy means AllStatements for several PostgreSQL statements, and otherwise nothing.
	Legacy bool
}

// ParseCollection reads a mode, or with none the one that the script names.
func ParseCollection(mode, src string) (Collection, error) {
	if line := collectionLine.FindStringSubmatch(src); mode == "" && line != nil {
		mode = line[1]
	}
	if mode == "" || mode == "legacy" {
		return Collection{Legacy: mode != ""}, nil
	}
	parts := collectionMode.FindStringSubmatch(mode)
	if parts == nil {
		return Collection{}, diagnostic.InvalidSQL.Errorf("%q is not a result_collection mode", mode).
			WithFix("write last_statement or all_statements, then _all_rows or _first_row, then _scalar if only the first column is wanted")
	}
	return Collection{AllStatements: parts[1] == "all_statements", FirstRow: parts[2] == "first_row", Scalar: parts[3] != ""}, nil
}
