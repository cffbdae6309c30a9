package observer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// reading is what an object held when it was last read. It stands for as long as the object keeps either fingerprint, so
// that an unchanged object costs no request. In a bucket, a listing and a look-up may give two different ones.
type reading struct {
	Listed   string `json:"listed"`
	LookedUp string `json:"looked_up,omitempty"`
	Stamp    string `json:"stamp"`
	Content  string `json:"content"`
	// ByRun says that a run wrote it, as its copy shows. Modified is set only then.
	ByRun    bool      `json:"by_run,omitempty"`
	Modified time.Time `json:"modified,omitzero"`
}

func (r reading) fits(info storage.Info) bool {
	now := fingerprint(info)
	return r.Listed == now || r.LookedUp == now
}

// fingerprint changes with every write, even one that keeps a file's size and sets its time back.
func fingerprint(info storage.Info) string {
	if info.Changed.IsZero() {
		return info.Stamp
	}
	return fmt.Sprintf("%s-%x", info.Stamp, info.Changed.UnixNano())
}

// sighting is an object that has just been listed, and what has been found out about it.
type sighting struct {
	object assets.Asset
	info   storage.Info
	read   reading
	state  leader.ObjectState
	// isNew says that another program has put content there of which the log knows nothing.
	isNew bool
	// known is the object's entry, once all that is settled.
	known entry
	err   error
}

// survey says how to examine some sightings.
type survey struct {
	// clock and began are the inventory's clock and the time before they were listed.
	clock uint64
	began time.Time
	// quiet is how long a followed file in a folder must have gone without a write.
	quiet time.Duration
	// baselineTime, if set, bounds the time for reading the objects that were there before they were followed.
	baselineTime time.Duration
}

func (inv *Inventory) newSurvey(quiet time.Duration) survey {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return survey{clock: inv.clock, began: time.Now(), quiet: quiet}
}

// examine reads those of the objects that have changed, and settles what each one is.
func (inv *Inventory) examine(ctx context.Context, how survey, sightings []*sighting) error {
	followed := inv.followedSoFar()
	inv.mu.Lock()
	for _, s := range sightings {
		s.known = inv.entry(s.object)
	}
	inv.mu.Unlock()

	var reads errgroup.Group
	reads.SetLimit(parallelRequests)
	listed := time.Now()
	for _, s := range sightings {
		switch {
		case s.known.Read.fits(s.info):
			s.read = s.known.Read
		case how.baselineTime > 0 && s.known.Baseline == fingerprint(s.info) && time.Since(listed) > how.baselineTime:
			s.state = leader.Ignored
		default:
			var quietAt time.Time
			if followed.matches(s.object) {
				// The file's time may come from a clock that is ahead.
				quietAt = slices.MinFunc([]time.Time{s.info.Modified, listed}, time.Time.Compare).Add(how.quiet)
			}
			reads.Go(func() error {
				s.err = inv.read(ctx, s, quietAt)
				return nil
			})
		}
	}
	_ = reads.Wait() // Each sighting has its own error.

	// The markers are listed after the reads. One that has been deleted by then was confirmed, which its entry shows.
	var markers landing.Markers
	if slices.ContainsFunc(sightings, func(s *sighting) bool { return s.state == "" && s.read.Content != s.known.Content }) {
		var err error
		if markers, err = inv.storage.Markers(ctx); err != nil {
			return err
		}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, s := range sightings {
		inv.settle(s, how.clock, markers, followed)
	}
	return ctx.Err()
}

// read finds out what an object holds, unless it is still being written.
func (inv *Inventory) read(ctx context.Context, s *sighting, quietAt time.Time) error {
	name, key := s.object.Object()
	store, err := inv.storage.Stores.Store(ctx, name)
	if err != nil {
		return err
	}
	info, inFolder := s.info, !s.info.Changed.IsZero()
	if !inFolder {
		if info, err = store.Stat(ctx, key); err != nil {
			return s.unlessGone(err)
		}
	}
	read := reading{Listed: fingerprint(s.info), Stamp: info.Stamp}
	if fingerprint(info) != read.Listed {
		read.LookedUp = fingerprint(info)
	}
	switch known := s.known; {
	case known.Read.fits(info):
		read.Content, read.ByRun, read.Modified = known.Read.Content, known.Read.ByRun, known.Read.Modified
	case known.Read == reading{} && !known.Outside && known.Stamp == info.Stamp:
		read.Content, read.ByRun, read.Modified = known.Content, true, info.Modified
	}
	if read.Content != "" {
		s.read = read
		return nil
	}
	if read.ByRun, err = inv.storage.WrittenByRun(ctx, info); err != nil {
		return err
	} else if read.ByRun {
		read.Modified = info.Modified
	} else if inFolder {
		if storage.HasWriter(store, key) {
			s.state = leader.Writing
			return nil
		}
		if err := smithytime.SleepWithContext(ctx, time.Until(quietAt)); err != nil {
			return err
		}
	}
	if read.Content, err = inv.storage.Hash(ctx, s.object); err != nil {
		return s.unlessGone(err)
	}
	s.read = read
	return inv.checkUnchanged(ctx, s)
}

// checkUnchanged takes an object that has changed since it was read for one that is being written.
func (inv *Inventory) checkUnchanged(ctx context.Context, s *sighting) error {
	now, err := inv.list(ctx, s.object, false)
	if err == nil && (len(now) == 0 || !s.read.fits(now[0])) {
		s.state, s.isNew = leader.Writing, false
	}
	return err
}

// unlessGone leaves an object that was deleted after its listing to the next look.
func (s *sighting) unlessGone(err error) error {
	if errors.Is(err, storage.ErrNotFound) {
		s.state, s.isNew = leader.Ignored, false
		return nil
	}
	return err
}

// settle compares what was read with the object's entry. The caller holds mu.
func (inv *Inventory) settle(s *sighting, clock uint64, markers landing.Markers, followed matcher) {
	defer func() { s.known = inv.entry(s.object) }()
	known := inv.entry(s.object)
	if known.clock > clock && s.read.Content != known.Content && known.Deleted.IsZero() {
		// A later version was recorded meanwhile.
		s.state, s.err = "", nil
		return
	} else if s.state != "" || s.err != nil {
		return
	}
	if known.Read != s.read {
		inv.edit(s.object).Read = s.read
	}
	switch {
	case s.read.Content == known.Content:
	case slices.ContainsFunc(markers.Of(s.object), func(m landing.Marker) bool { return m.Content == s.read.Content && m.At.After(known.At) }):
		s.state = leader.Unconfirmed
	case s.read.ByRun, known.Baseline != "" && (known.Baseline == s.read.Listed || known.Baseline == s.read.LookedUp), !followed.matches(s.object):
		inv.setVersion(s.version(), s.read.ByRun)
	default:
		s.isNew = true
	}
}

// version is what the object holds, under the stamp that the storage gives it.
func (s *sighting) version() jobs.Version {
	v := jobs.Version{Asset: s.object, Stamp: s.read.Stamp, Content: s.read.Content, At: s.read.Modified}
	if v.Outside = !s.read.ByRun && s.state != leader.Unconfirmed; !s.read.ByRun {
		v.At = s.info.Modified
	}
	if v.Content == "" {
		v.Stamp, v.Content = s.info.Stamp, s.info.Stamp
	}
	return v
}
