package infer

import (
	"database/sql"
	"strings"
	"sync"
)

// Aggregates lists DuckDB's aggregate functions, in lower case.
var Aggregates = sync.OnceValues(func() ([]string, error) {
	db, err := sql.Open("duckdb", parserOnly)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	var all string
	err = db.QueryRow(`SELECT string_agg(DISTINCT lower(function_name), ' ') FROM duckdb_functions() WHERE function_type = 'aggregate'`).Scan(&all)
	return strings.Fields(all), err
})
