package observer

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
)

// parallelRequests bounds the requests to storages that one step makes at once.
const parallelRequests = 16

// fixedPart is the start of a pattern's path, up to its first wildcard.
func fixedPart(pattern assets.Asset) string {
	return pattern.Path[:strings.IndexAny(pattern.Path+"*", "*?[{")]
}

// matcher tells whether any of some keys and globs stands for an object.
type matcher struct {
	exact map[assets.Asset]bool
	globs []assets.Asset
}

func newMatcher(patterns []assets.Asset) matcher {
	m := matcher{exact: map[assets.Asset]bool{}}
	for _, pattern := range patterns {
		if m.exact[pattern] = true; pattern.IsPattern() {
			m.globs = append(m.globs, pattern)
		}
	}
	return m
}

func (m matcher) matches(object assets.Asset) bool {
	return m.exact[object] || slices.ContainsFunc(m.globs, func(glob assets.Asset) bool {
		return strings.HasPrefix(object.Path, fixedPart(glob)) && glob.Matches(object)
	})
}

// list describes one key, or with asPrefix all those that begin with it.
func (inv *Inventory) list(ctx context.Context, object assets.Asset, asPrefix bool) ([]storage.Info, error) {
	name, key := object.Object()
	store, err := inv.storage.Stores.Store(ctx, name)
	if err != nil {
		return nil, err
	} else if asPrefix {
		return store.List(ctx, key)
	}
	info, err := store.Stat(ctx, key)
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrBadKey) {
		return nil, nil
	}
	return []storage.Info{info}, err
}

// request is one look-up or listing, which the patterns of one prefix share.
type request struct {
	prefix assets.Asset
	// glob is set for a listing, and deep for one that enters folders.
	glob, deep bool
}

func requestFor(pattern assets.Asset) request {
	if !pattern.IsPattern() {
		return request{prefix: pattern}
	}
	fixed := fixedPart(pattern)
	rest := pattern.Path[len(fixed):]
	return request{assets.Asset{Kind: assets.Object, Path: fixed}, true, strings.Contains(rest, "/") || strings.Contains(rest, "**")}
}

func (inv *Inventory) send(ctx context.Context, r request) ([]storage.Info, error) {
	if !r.glob || r.deep {
		return inv.list(ctx, r.prefix, r.glob)
	}
	name, key := r.prefix.Object()
	store, err := inv.storage.Stores.Store(ctx, name)
	if err != nil {
		return nil, err
	}
	return storage.ListShallow(ctx, store, key)
}

// listing is what one pattern stands for. Patterns that overlap share the sightings of their common objects.
type listing struct {
	sightings []*sighting
	err       error
}

// listAll gives a listing for each pattern. No glob takes in Millrace's own objects.
func (inv *Inventory) listAll(ctx context.Context, patterns []assets.Asset) []listing {
	type answer struct {
		infos []storage.Info
		err   error
	}
	answers := map[request]*answer{}
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)
	for _, pattern := range patterns {
		if r, a := requestFor(pattern), new(answer); answers[r] == nil {
			answers[r] = a
			requests.Go(func() error {
				a.infos, a.err = inv.send(ctx, r)
				return nil
			})
		}
	}
	_ = requests.Wait() // Each answer has its own error.
	listings, seen := make([]listing, len(patterns)), map[assets.Asset]*sighting{}
	for i, pattern := range patterns {
		r := requestFor(pattern)
		if listings[i].err = answers[r].err; listings[i].err != nil {
			continue
		}
		name, _ := pattern.Object()
		for _, info := range answers[r].infos {
			object := assets.NewObject(name, info.Key)
			if r.glob && (landing.IsSystem(object) || !pattern.Matches(object)) {
				continue
			}
			if seen[object] == nil {
				seen[object] = &sighting{object: object, info: info}
			}
			listings[i].sightings = append(listings[i].sightings, seen[object])
		}
	}
	return listings
}

// temporarySuffixes end the names under which browsers, file transfer programs and editors write a file before they rename it.
var temporarySuffixes = []string{".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download", "._COPYING_", ".swp", "~"}

// temporaryPrefixes begin the names of such files and folders. rsync's begin with a dot, and Hadoop's folder is _temporary.
var temporaryPrefixes = []string{"/.", "/~$", "/_temporary/"}

// isTemporary reports whether an object has a temporary name, in a part that the pattern does not spell out.
func isTemporary(pattern, object assets.Asset) bool {
	return slices.ContainsFunc(temporarySuffixes, func(suffix string) bool {
		return strings.HasSuffix(object.Path, suffix) && !strings.HasSuffix(pattern.Path, suffix)
	}) || slices.ContainsFunc(temporaryPrefixes, func(prefix string) bool {
		return strings.Count(object.Path, prefix) > strings.Count(pattern.Path, prefix)
	})
}
