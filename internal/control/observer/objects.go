package observer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// baselineTime is how long one look goes on reading objects that were there before they were followed, which start nothing.
const baselineTime = 5 * time.Second

// counts reports whether an object that a pattern matches is one of its inputs. A run means every name that it writes.
func (inv *Inventory) counts(pattern, object assets.Asset) bool {
	if landing.IsSystem(object) || inv.storage.InLake(object) {
		return false
	} else if !isTemporary(pattern, object) {
		return true
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	known := inv.entry(object)
	return known.Content != "" && !known.Outside
}

func (inv *Inventory) followedSoFar() matcher {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return newMatcher(slices.Collect(maps.Keys(inv.followed)))
}

// Follow notes what is there for each trigger that is new, so that only later changes count. It reads no object,
// and reports whether any trigger was new. faults says why each of the others cannot be listed.
func (inv *Inventory) Follow(ctx context.Context, triggers []assets.Asset) (added bool, faults map[assets.Asset]error, err error) {
	faults = map[assets.Asset]error{}
	if len(triggers) == 0 {
		return false, faults, nil
	} else if err := inv.load(ctx); err != nil {
		return false, faults, err
	}
	before := inv.followedSoFar()
	triggers = slices.DeleteFunc(slices.Clone(triggers), func(trigger assets.Asset) bool { return before.exact[trigger] })
	// The listings hold no lock, so that a slow storage delays no other. Another call may note the same trigger meanwhile.
	listings := inv.listAll(ctx, triggers)
	inv.following.Lock()
	defer inv.following.Unlock()
	before = inv.followedSoFar()
	for i, listing := range listings {
		if listing.err != nil {
			faults[triggers[i]] = listing.err
			continue
		}
		name, _ := triggers[i].Object()
		store, err := inv.storage.Stores.Store(ctx, name)
		if err != nil {
			return added, faults, err
		}
		// A file that is being written has not arrived yet.
		present := slices.DeleteFunc(listing.sightings, func(s *sighting) bool {
			return before.matches(s.object) || !inv.counts(triggers[i], s.object) || storage.HasWriter(store, s.info.Key)
		})
		inv.mu.Lock()
		for _, s := range present {
			e := inv.edit(s.object)
			e.Baseline, e.Deleted = fingerprint(s.info), time.Time{}
		}
		inv.followed[triggers[i]], inv.unsaved, added = time.Time{}, true, true
		inv.mu.Unlock()
	}
	return added, faults, nil
}

// Findings are the result of a look.
type Findings struct {
	// Changes are in the order of the objects' times, and then of their keys.
	Changes []events.ObjectChange
	// Faults says, for a trigger, why some or all of its objects could not be looked at.
	Faults map[assets.Asset]error
	// Listing is how long the listings took.
	Listing time.Duration
}

// Look finds what other programs have done to the objects of some triggers, which Follow has been given. It copies the new versions
// that needsCopy chooses. The same changes are found again until Record has been given them, so two looks at one storage must not overlap.
func (inv *Inventory) Look(ctx context.Context, triggers []assets.Asset, quiet time.Duration, needsCopy func(assets.Asset) bool) (Findings, error) {
	how := inv.newSurvey(quiet)
	how.baselineTime = baselineTime
	listings := inv.listAll(ctx, triggers)
	found := Findings{Faults: map[assets.Asset]error{}, Listing: time.Since(how.began)}
	var listed []assets.Asset
	var sightings []*sighting
	present, triggerOf := map[assets.Asset]bool{}, map[*sighting]assets.Asset{}
	for i, listing := range listings {
		if listing.err != nil {
			found.Faults[triggers[i]] = listing.err
			continue
		}
		listed = append(listed, triggers[i])
		for _, s := range listing.sightings {
			present[s.object] = true
			if _, taken := triggerOf[s]; !taken && inv.counts(triggers[i], s.object) {
				sightings, triggerOf[s] = append(sightings, s), triggers[i]
			}
		}
	}
	if err := inv.examine(ctx, how, sightings); err != nil {
		return found, err
	}
	sightings = slices.DeleteFunc(sightings, func(s *sighting) bool { return !s.isNew && s.err == nil && s.known.Deleted.IsZero() })
	slices.SortFunc(sightings, func(a, b *sighting) int {
		return cmp.Or(a.info.Modified.Compare(b.info.Modified), assets.Compare(a.object, b.object))
	})
	copies := inv.copyNew(ctx, sightings, needsCopy)
	found.Changes = inv.deletions(newMatcher(listed), present, how)
	var at time.Time
	for i, s := range sightings {
		switch {
		case s.err != nil:
			found.Faults[triggerOf[s]] = s.err
		case s.isNew:
			// The times rise in the order of the changes, so that a loader which comes later merges them in the same order.
			at = slices.MaxFunc([]time.Time{cmp.Or(s.info.Changed, s.info.Modified), at.Add(time.Nanosecond)}, time.Time.Compare)
			// The storage's stamp may be another file's too, or come back with the same content.
			found.Changes = append(found.Changes, events.ObjectChange{Version: jobs.Version{
				Asset: s.object, Stamp: rand.Text(), Copy: copies[i], Content: s.read.Content, At: at, Outside: true,
			}})
		case s.state == "":
			found.Changes = append(found.Changes, events.ObjectChange{Version: s.known.Version, Returned: true})
		}
	}
	return found, ctx.Err()
}

func (inv *Inventory) copyNew(ctx context.Context, sightings []*sighting, needsCopy func(assets.Asset) bool) []string {
	copies := make([]string, len(sightings))
	var copying errgroup.Group
	copying.SetLimit(parallelRequests)
	for i, s := range sightings {
		if !s.isNew || !needsCopy(s.object) {
			continue
		}
		copying.Go(func() (err error) {
			if copies[i], err = inv.storage.Copy(ctx, s.object); err == nil {
				err = inv.checkUnchanged(ctx, s)
			}
			s.err = s.unlessGone(err)
			return nil
		})
	}
	_ = copying.Wait() // Each sighting has its own error.
	return copies
}

func (inv *Inventory) deletions(listed matcher, present map[assets.Asset]bool, how survey) (changes []events.ObjectChange) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for object, e := range inv.entries {
		if !present[object] && e.Content+e.Baseline != "" && e.Deleted.IsZero() && e.clock <= how.clock && listed.matches(object) {
			change := events.ObjectChange{Version: e.Version, Deleted: true}
			change.At = how.began
			changes = append(changes, change)
		}
	}
	slices.SortFunc(changes, func(a, b events.ObjectChange) int { return assets.Compare(a.Asset, b.Asset) })
	return changes
}

// List says what each of some keys and globs stands for. It reads only the objects that have changed.
func (inv *Inventory) List(ctx context.Context, patterns []assets.Asset, quiet time.Duration) (objects []leader.Object, err error) {
	if err := inv.load(ctx); err != nil {
		return nil, err
	}
	how := inv.newSurvey(quiet)
	listings := inv.listAll(ctx, patterns)
	var counted []*sighting
	taken := map[*sighting]bool{}
	for i, listing := range listings {
		if listing.err != nil {
			return nil, listing.err
		}
		for _, s := range listing.sightings {
			if !taken[s] && inv.counts(patterns[i], s.object) {
				counted, taken[s] = append(counted, s), true
			}
		}
	}
	if err := inv.examine(ctx, how, counted); err != nil {
		return nil, err
	}
	for i, listing := range listings {
		// A script that names a lake's files, or an upload, means them.
		first, reserved := len(objects), landing.IsSystem(patterns[i]) || inv.storage.InLake(patterns[i])
		for _, s := range listing.sightings {
			object := leader.Object{Version: s.version(), Pattern: i}
			switch {
			case taken[s] && inv.counts(patterns[i], s.object):
				err = inv.describe(ctx, s, &object)
			case !reserved:
				object.State = leader.Ignored
			case strings.HasPrefix(s.info.Key, inv.storage.Folders.Uploads.Prefix):
				object.Content = "uploaded" // Its key holds the hash.
			}
			if err != nil {
				return nil, fmt.Errorf("read %s: %w", s.object, err)
			}
			objects = append(objects, object)
		}
		inv.markSuperseded(patterns[i], objects[first:])
	}
	return objects, nil
}

func (inv *Inventory) describe(ctx context.Context, s *sighting, object *leader.Object) error {
	name, _ := s.object.Object()
	if config := inv.storage.Settings.Storages[name]; config.Path == "" && config.Service == settings.S3 {
		object.ETag = s.info.Stamp
	}
	switch object.State, object.Unreported = s.state, s.isNew; {
	case s.err != nil || s.isNew || s.state == leader.Ignored:
	case s.state == "":
		object.Version, object.Landed = s.known.Version, s.known.Landed
		object.Copy = ""
	case s.known.Content != "" && s.known.Deleted.IsZero():
		object.Earlier, object.Landed = &s.known.Version, s.known.Landed
		if _, err := inv.storage.Folders.Versions.Store.Stat(ctx, s.known.Copy); errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrBadKey) {
			object.Earlier.Copy = ""
		} else if err != nil {
			return err
		}
	}
	return s.err
}
