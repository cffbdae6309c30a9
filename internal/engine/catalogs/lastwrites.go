package catalogs

import (
	"context"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/assets"
)

// LastWrites reads the latest managed write to each table from the catalogs. Beside an error it returns what the other lakes have.
func LastWrites(ctx context.Context, s *settings.Settings) (map[assets.Asset]provenance.LastWrite, error) {
	return byTable(ctx, s, (*catalog.Catalog).LastWrites)
}
