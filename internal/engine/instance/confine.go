package instance

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// Confine has DuckDB refuse every file and address but the lakes' and the run's S3 endpoint. That cannot
// be undone, and no lake can be attached afterwards, so an engine that fails to attach one is discarded after this run.
func (duck *Instance) Confine() error {
	if duck.TableFunctions != nil {
		return nil
	}
	allowed := []string{engine.ObjectScheme, filepath.Join(duck.Dir, "spill") + "/"}
	for _, name := range slices.Sorted(maps.Keys(duck.Settings.Lakes)) {
		l, err := duck.Lake(name)
		if err != nil {
			duck.attachErrors[name], duck.Discard = err, true
			continue
		}
		allowed = append(allowed, l.DataPath, l.Location.DataPath())
	}
	if err := duck.LoadExtensions(extensions.HTTPFS); err != nil {
		return duck.DiscardOnError(err)
	}
	// No extension can be loaded later. Without this one only workbooks fail, and their query reports why.
	_ = duck.LoadExtensions(extensions.Excel)
	for i, prefix := range allowed {
		allowed[i] = sqltext.QuoteString(prefix)
	}
	err := duck.Exec("SET allowed_directories = ["+strings.Join(allowed, ", ")+"]", "SET enable_external_access = false")
	if err == nil {
		duck.TableFunctions, err = catalog.QueryColumn(context.Background(), duck.admin, `SELECT function_name FROM duckdb_functions() WHERE internal AND database_name = 'system'
			GROUP BY ALL HAVING bool_or(function_type IN ('table', 'table_macro'))`)
	}
	return duck.DiscardOnError(err)
}
