package instance

import (
	"errors"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// GlobalSettings lists each setting as name=value.
func (duck *Instance) GlobalSettings() ([]string, error) {
	return duck.List("SELECT name || '=' || coalesce(value, '') FROM duckdb_settings() ORDER BY name")
}

// ResetDatabases detaches all but the warm lakes, and puts an empty "memory" in place.
func (duck *Instance) ResetDatabases() error {
	extra, err := duck.List("SELECT database_name FROM duckdb_databases() WHERE NOT internal")
	if err != nil {
		return err
	}
	for _, l := range duck.Lakes {
		i := slices.Index(extra, l.OwnAlias())
		if i < 0 {
			return errors.New("a lake was detached")
		}
		extra = slices.Delete(extra, i, i+1)
	}
	// The database in use cannot be detached, so another stands in for a moment.
	statements := []string{"ATTACH ':memory:' AS _millrace_temporary", "USE _millrace_temporary"}
	for _, name := range extra {
		statements = append(statements, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(name))
	}
	statements = append(statements, "ATTACH ':memory:' AS memory", "USE memory", "DETACH _millrace_temporary", "RESET search_path")
	return duck.Exec(strings.Join(statements, ";"))
}

// DiscardOnError has the engine discarded if a step that later runs rely on has failed.
func (duck *Instance) DiscardOnError(err error) error {
	duck.Discard = duck.Discard || err != nil
	return err
}
