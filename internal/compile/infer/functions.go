package infer

import (
	"database/sql"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// Aggregates lists DuckDB's aggregate functions, in lower case.
var Aggregates = sync.OnceValues(func() ([]string, error) { return listFunctions("function_type = 'aggregate'") })

// BuiltIn returns those of the lower-case names that are functions of DuckDB.
func BuiltIn(names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	all, err := listFunctions("true")
	return slices.DeleteFunc(append(all, sqltext.PartitionMacro), func(name string) bool { return !slices.Contains(names, name) }), err
}

// listFunctions opens DuckDB in this process, which is safe because it is never given a user's text.
func listFunctions(condition string) ([]string, error) {
	db, err := sql.Open("duckdb", "?threads=1&enable_external_access=false&autoinstall_known_extensions=false&autoload_known_extensions=false")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	var all string
	err = db.QueryRow("SELECT string_agg(DISTINCT lower(function_name), ' ') FROM duckdb_functions() WHERE " + condition).Scan(&all)
	return strings.Fields(all), err
}
