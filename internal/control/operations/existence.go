package operations

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// existenceCache finds out which tables and objects exist, and lists each lake once.
type existenceCache struct {
	*Service
	listed map[string]bool
	known  map[assets.Asset]bool
}

func (s *Service) newExistenceCache() *existenceCache {
	return &existenceCache{Service: s, listed: map[string]bool{}, known: map[assets.Asset]bool{}}
}

// canCheckExistence reports whether exists can tell of the asset.
func canCheckExistence(asset assets.Asset) bool {
	return asset.Kind == assets.Object || asset.Kind == assets.Lake && !asset.IsPattern()
}

func (s *existenceCache) exists(ctx context.Context, asset assets.Asset) (bool, error) {
	if exists, known := s.known[asset]; known {
		return exists, nil
	}
	if asset.Kind == assets.Object {
		exists, err := s.objectExists(ctx, asset)
		if err == nil {
			s.known[asset] = exists
		}
		return exists, err
	}
	if lake, _, _ := asset.Table(); !s.listed[lake] {
		s.listed[lake] = true
		tables, err := s.Engines.Tables(ctx, lake)
		if err != nil {
			return false, err
		}
		for _, table := range tables {
			s.known[table] = true
		}
	}
	return s.known[asset], nil
}

func (s *existenceCache) objectExists(ctx context.Context, object assets.Asset) (exists bool, err error) {
	if object.IsPattern() {
		var found []jobs.Version
		found, err = s.Storage.Open(nil).Matches(ctx, object)
		exists = len(found) > 0
	} else {
		_, err = s.Storage.Open(nil).Stat(ctx, object)
		exists = err == nil
	}
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrBadKey) {
		return false, nil
	}
	return exists, err
}

// missingAssets lists the scripts' lake tables and trigger objects that do not exist. nodes say which partition of each is meant.
func (s *Service) missingAssets(ctx context.Context, scripts []*deploy.Script, nodes []events.RequestedNode) (missing []assets.Asset, err error) {
	found := s.newExistenceCache()
	for n, script := range scripts {
		for i, asset := range slices.Concat(script.Triggers, script.Writes) {
			if !canCheckExistence(asset) || asset.Kind == assets.Object && i >= len(script.Triggers) || slices.Contains(missing, asset) {
				continue
			}
			meant := asset
			if wanted := nodes[n].Partitions; len(wanted) == 1 {
				meant = asset.WithPartition(wanted[0].Key)
			}
			// An unreadable storage stops only its own followers: status shows them as blocked, and their runs fail.
			if exists, err := found.exists(ctx, meant); err != nil && asset.Kind != assets.Object {
				return nil, err
			} else if err == nil && !exists {
				missing = append(missing, asset)
			}
		}
	}
	return missing, nil
}

// joinInputs lists the inputs of `trigger all` nodes that exist, which the planner may never have seen written.
func (s *Service) joinInputs(ctx context.Context, plan events.Plan) (present []assets.Asset, err error) {
	found := s.newExistenceCache()
	for _, node := range plan.Nodes {
		for _, trigger := range node.Triggers {
			if !node.JoinsAll || node.Broken || !canCheckExistence(trigger) {
				continue
			}
			// An unreadable storage stops only its own followers, and each run of theirs looks again.
			if exists, err := found.exists(ctx, trigger); err != nil && trigger.Kind != assets.Object {
				return nil, err
			} else if exists {
				present = append(present, trigger)
			}
		}
	}
	return present, nil
}
