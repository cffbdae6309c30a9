package catalogs

import (
	"context"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
)

// Shadow locates the temporary lake in dir, in which a full refresh builds a table before it publishes that.
func Shadow(dir string) Location {
	return Location{Lake: settings.Lake{Catalog: filepath.Join(dir, "catalog.sqlite")}}
}

// WithShadow makes that lake, calls use, and removes it. create must have DuckLake make its tables.
func WithShadow(ctx context.Context, dir string, create func(context.Context) error, use func() error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := Shadow(dir).Lake
	db, err := open(config)
	if err != nil {
		return err
	}
	// It is kept open for the reason that noteReady gives.
	defer db.Close()
	if err := catalog.SQLite(db, config.Catalog).SetUp(ctx, create); err != nil {
		return err
	}
	return use()
}
