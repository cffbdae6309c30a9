package observer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

// DeleteMarkers deletes those of the versions that have been confirmed. Sweep deletes any that a crash has left.
func (inv *Inventory) DeleteMarkers(ctx context.Context) error {
	inv.mu.Lock()
	confirmed := inv.confirmed
	inv.confirmed = map[assets.Asset]time.Time{}
	inv.mu.Unlock()
	if len(confirmed) == 0 {
		return nil
	}
	markers, err := inv.storage.Markers(ctx)
	if err != nil {
		return err
	}
	var deletes errgroup.Group
	deletes.SetLimit(parallelRequests)
	for object, at := range confirmed {
		for _, marker := range markers.Of(object) {
			if !marker.At.After(at) {
				deletes.Go(func() error { return inv.storage.Folders.Unconfirmed.Delete(ctx, marker.Name) })
			}
		}
	}
	return deletes.Wait()
}

// SweepMarkers deletes the markers that a later version has overtaken, and those from before the cutoff whose objects are gone. The others
// stay for as long as their objects do. It gives the keys of the copies that are read in the place of those objects, which must be kept.
func (inv *Inventory) SweepMarkers(ctx context.Context, cutoff time.Time) (copies []string, err error) {
	if err := inv.load(ctx); err != nil {
		return nil, err
	}
	markers, err := inv.storage.Markers(ctx)
	if err != nil {
		return nil, err
	}
	folder := inv.storage.Folders.Unconfirmed
	for _, marker := range slices.Concat(slices.Collect(maps.Values(markers))...) {
		var object assets.Asset
		uri, err := folder.Get(ctx, marker.Name)
		if errors.Is(err, storage.ErrNotFound) || err == nil && object.UnmarshalText(uri) != nil {
			continue
		} else if err != nil {
			return nil, err
		}
		inv.mu.Lock()
		known := inv.entry(object)
		inv.mu.Unlock()
		needless := !marker.At.After(known.At)
		if !needless && marker.At.Before(cutoff) {
			found, err := inv.list(ctx, object, false)
			needless = err == nil && len(found) == 0
		}
		if !needless {
			copies = append(copies, known.Copy)
		} else if err := folder.Delete(ctx, marker.Name); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

// Sweep comes after SweepMarkers. It forgets the objects that no script follows or reads, and those that were deleted before the cutoff. A key
// or a glob is remembered until it has had no follower since the cutoff, so that a script which returns gets what it missed.
func (inv *Inventory) Sweep(triggers, reads []assets.Asset, now, cutoff time.Time) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for pattern, since := range inv.followed {
		switch followed := slices.Contains(triggers, pattern); {
		case followed == since.IsZero() && (followed || since.After(cutoff)):
			continue
		case followed:
			inv.followed[pattern] = time.Time{}
		case since.IsZero():
			inv.followed[pattern] = now
		default:
			delete(inv.followed, pattern)
		}
		inv.unsaved = true
	}
	wanted, before := newMatcher(slices.AppendSeq(slices.Clone(reads), maps.Keys(inv.followed))), len(inv.entries)
	maps.DeleteFunc(inv.entries, func(object assets.Asset, e *entry) bool {
		// A recent entry may still be all that says that its marker is void.
		return !wanted.matches(object) && now.Sub(e.At) > time.Hour || !e.Deleted.IsZero() && e.Deleted.Before(cutoff)
	})
	if len(inv.entries) < before {
		inv.segments, inv.changed, inv.unsaved = nil, map[assets.Asset]bool{}, true
		for object := range inv.entries {
			inv.changed[object] = true
		}
	}
}
