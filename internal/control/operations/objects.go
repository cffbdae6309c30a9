package operations

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// objectFacts has the fields of staleness.Facts that come from storage.
type objectFacts struct {
	present    map[assets.Asset]string
	filtered   map[assets.Asset]staleness.SharedObjects
	unreadable []string
}

// presentObjects gives, for each replace and each partitioned merge, what the objects that its table was made from hold at present, or why some cannot be read.
func (s *Service) presentObjects(ctx context.Context, d *deploy.Deployment, scripts []*deploy.Script, tables observer.Tables) (map[*deploy.Script]objectFacts, error) {
	reads := map[*deploy.Script][]assets.Asset{}
	for _, script := range scripts {
		reads[script] = objectsCompared(script, tables)
	}
	found, faults, err := s.listObjects(ctx, deploy.AssetSet(slices.Collect(maps.Values(reads))...))
	all := map[*deploy.Script]objectFacts{}
	for _, script := range scripts {
		facts := objectFacts{present: map[assets.Asset]string{}, filtered: map[assets.Asset]staleness.SharedObjects{}}
		sources := sync.OnceValue(func() filters.Sources { return filters.FindSources(d.Source(script)) })
		for _, read := range reads[script] {
			switch partitioned := script.Annotations.Partitioned != nil; {
			case faults[read] != nil:
				facts.unreadable = append(facts.unreadable, leader.DescribeFault(read, faults[read]))
			case partitioned && strings.Contains(read.Path, assets.PartitionToken):
				// One listing serves all partitions.
				for key, objects := range byPartition(read, found[read], tables.MadeAs(script.Managed().Target)) {
					facts.present[read.WithPartition(key)] = digestOf(objects, true)
				}
			default:
				facts.present[read] = digestOf(found[read], read.IsPattern() || slices.Contains(script.Triggers, read))
				if partitioned && sources().FiltersByPartition(read) {
					facts.filtered[read] = sharedAmong(d, read, found[read])
				}
			}
		}
		all[script] = facts
	}
	return all, err
}

func sharedAmong(d *deploy.Deployment, read assets.Asset, objects []leader.Object) (shared staleness.SharedObjects) {
	byPartition := false
	for _, writer := range d.Scripts {
		byPartition = byPartition || writer.Annotations.Partitioned != nil && slices.ContainsFunc(writer.Writes, read.Overlaps)
	}
	counted, own := 0, 0
	for _, object := range objects {
		version, counts := object.Counted()
		if !counts {
			continue
		}
		switch counted++; {
		case !version.Outside && byPartition:
			own++
		case !version.Outside && !read.IsPattern():
			// It may be a page that has taken the last one's place, so deletes= decides.
		case version.At.After(shared.Newest):
			shared.Newest = version.At
		}
	}
	shared.Only = counted > 0 && own == 0
	return shared
}

// listObjects asks the leader about all the patterns at once. If that is refused, it asks about each half, to find those at fault.
func (s *Service) listObjects(ctx context.Context, patterns []assets.Asset) (found map[assets.Asset][]leader.Object, faults map[assets.Asset]error, err error) {
	if found, err = (leader.ObjectsQuery{Patterns: patterns}).Ask(ctx, s.call); err == nil || !leader.IsRefusal(err) {
		return found, nil, err
	} else if len(patterns) == 1 {
		return nil, map[assets.Asset]error{patterns[0]: err}, nil
	}
	found, faults = map[assets.Asset][]leader.Object{}, map[assets.Asset]error{}
	for half := range slices.Chunk(patterns, (len(patterns)+1)/2) {
		halfFound, halfFaults, err := s.listObjects(ctx, half)
		if err != nil {
			return nil, nil, err
		}
		maps.Copy(found, halfFound)
		maps.Copy(faults, halfFaults)
	}
	return found, faults, nil
}

func objectsAmong(all []assets.Asset) []assets.Asset {
	return slices.DeleteFunc(slices.Clone(all), func(asset assets.Asset) bool { return asset.Kind != assets.Object })
}

// objectsCompared lists the keys and globs that a replace reads, once its table has a record of any, and those that all partitions of a merge read.
func objectsCompared(script *deploy.Script, tables observer.Tables) []assets.Asset {
	m := script.Managed()
	switch {
	case m == nil || len(script.Errors) > 0:
		return nil
	case m.Strategy.Properties().Replaces:
	case m.Strategy.Properties().Idempotent && script.Annotations.Partitioned != nil && !script.NeedsEvent:
		return slices.DeleteFunc(objectsAmong(script.Reads), func(read assets.Asset) bool { return strings.Contains(read.Path, assets.PartitionToken) })
	default:
		return nil
	}
	for _, made := range tables.MadeAs(m.Target) {
		if len(made.Objects) > 0 {
			return objectsAmong(script.Reads)
		}
	}
	return nil
}

// byPartition gives each made partition the objects that a name with {partition} stands for in it.
func byPartition(read assets.Asset, objects []leader.Object, made map[string]provenance.Stored) map[string][]leader.Object {
	groups := map[string][]leader.Object{}
	for key := range made {
		own := read.WithPartition(key)
		prefix := own.Path[:strings.IndexAny(own.Path+"*", "*?[")]
		first, _ := slices.BinarySearchFunc(objects, prefix, func(o leader.Object, prefix string) int { return strings.Compare(o.Asset.Path, prefix) })
		// A wildcard does not match a slash, so the listing lacks the objects of such a key.
		if !strings.Contains(key, "/") {
			groups[key] = nil
		}
		for i := first; i < len(objects) && strings.HasPrefix(objects[i].Asset.Path, prefix); i++ {
			if own.Matches(objects[i].Asset) {
				groups[key] = append(groups[key], objects[i])
			}
		}
	}
	return groups
}

// digestOf is what a run would record for the objects. With landedOnly it leaves out what a run would not read.
func digestOf(objects []leader.Object, landedOnly bool) string {
	var versions []jobs.Version
	for _, object := range objects {
		if version, counts := object.Counted(); !landedOnly {
			versions = append(versions, object.Version)
		} else if counts {
			versions = append(versions, version)
		}
	}
	return leader.Digest(versions)
}
