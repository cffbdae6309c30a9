package catalogs

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/pgclient"
)

// readIfExists calls read if the lake exists, and leaves no file behind if it does not.
func readIfExists(ctx context.Context, s *settings.Settings, name string, read func(*catalog.Catalog) error) error {
	config, err := s.Lake(name)
	if err != nil {
		return err
	}
	if !settings.IsPostgres(config.Catalog) {
		if _, err := os.Stat(config.Catalog); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return withCatalog(name, config, func(c *catalog.Catalog) error {
		if exists, err := c.Exists(ctx); err != nil || !exists {
			return err
		}
		return read(c)
	})
}

func open(config settings.Lake) (*sql.DB, error) {
	if settings.IsPostgres(config.Catalog) {
		return pgclient.Open(config.Catalog)
	}
	file := url.URL{Scheme: "file", Path: config.Catalog, RawQuery: fmt.Sprintf("_pragma=busy_timeout(%d)", busyTimeout.Milliseconds())}
	return sql.Open("sqlite", file.String())
}

// withCatalog opens a catalog for the length of one call. These calls are rare,
// and an idle pool then holds no connection to a server.
func withCatalog(name string, config settings.Lake, use func(*catalog.Catalog) error) error {
	db, err := open(config)
	if err != nil {
		return fmt.Errorf("lake %s: %w", name, err)
	}
	defer db.Close()
	c := catalog.SQLite(db, config.Catalog)
	if settings.IsPostgres(config.Catalog) {
		c = catalog.Postgres(db)
	}
	if err := use(c); err != nil {
		return fmt.Errorf("lake %s: %w", name, err)
	}
	return nil
}
