package instance

import (
	"fmt"
	"path/filepath"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

const shadowAlias = "_millrace_shadow"

// AttachShadow attaches the temporary lake in dir, and has DuckLake make its tables if there are none. It stays until ResetDatabases.
// Its files are not synced, since it ends with the attempt.
func (duck *Instance) AttachShadow(dir string) (*Lake, error) {
	l := &Lake{Location: catalogs.Shadow(dir), DataPath: filepath.Join(dir, "data") + "/"}
	l.Alias, l.Catalog = shadowAlias, catalog.AttachedSQLite(duck.admin, shadowAlias, l.Location.Catalog)
	err := duck.LoadExtensions(extensions.DuckLake, extensions.SQLite)
	if err == nil {
		err = duck.Exec(l.Location.AttachSQL(sqltext.QuoteName(l.Alias), l.DataPath))
	}
	if err != nil {
		return nil, fmt.Errorf("attach the shadow table of the full refresh: %w", err)
	}
	return l, nil
}
