package operations

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
)

// countQuarantined gives the entries of a managed table and of its quarantine table the count of its bad rows.
func (s *Service) countQuarantined(ctx context.Context, d *deploy.Deployment, entries []api.AssetStatus) (err error) {
	var sizes map[assets.Asset]int64
	for i := range entries {
		entry, script := &entries[i], d.Scripts[entries[i].Script]
		if script == nil || entry.Asset == nil {
			continue
		}
		table, has := script.QuarantineTable()
		if !has || *entry.Asset != table && *entry.Asset != script.Managed().Target {
			continue
		}
		if sizes == nil {
			if sizes, err = observer.QuarantineSizes(ctx, s.Lakes); err != nil {
				return err
			}
		}
		for one, size := range sizes {
			if table.Matches(one) {
				entry.Quarantined += size
			}
		}
		if entry.Quarantined > 0 {
			entry.Notes = append(slices.Clip(entry.Notes), fmt.Sprintf("rows in quarantine: %d", entry.Quarantined))
		}
	}
	return nil
}
