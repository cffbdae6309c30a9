// Package landing is one run's view of object storage: it serves the versions
// that the run is pinned to, and records what the run writes.
package landing

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// ErrForbidden says that a run may not touch a key.
var ErrForbidden = errors.New("permission denied")

// Storage is what all the views of a process share.
type Storage struct {
	Settings *settings.Settings
	Stores   *storage.Set
	Folders  storage.SystemFolders
}

// View belongs to one attempt. Its methods may be called concurrently.
type View struct {
	shared Storage
	// subscribed reports whether a loader will want this very version.
	subscribed func(assets.Asset) bool

	mu      sync.Mutex
	pins    map[assets.Asset]assets.Asset
	copies  map[assets.Asset]bool
	pending []jobs.Version
}

// Open returns an empty view. With a nil subscribed function it refuses every write.
func (s Storage) Open(subscribed func(assets.Asset) bool) *View {
	return &View{shared: s, subscribed: subscribed, pins: map[assets.Asset]assets.Asset{}, copies: map[assets.Asset]bool{}}
}

// StorageOf returns the storage that an S3 client means by a bucket. That is the storage
// of the name, or else the one that is the whole of a real bucket of the name.
func (v *View) StorageOf(bucket string) string {
	storages := v.shared.Settings.Storages
	if _, named := storages[bucket]; named || bucket == "" {
		return bucket
	}
	for _, name := range slices.Sorted(maps.Keys(storages)) {
		if storages[name].Bucket == bucket && storages[name].Prefix == "" {
			return name
		}
	}
	return bucket
}

// Pin makes reads of the version's object see that version.
func (v *View) Pin(version jobs.Version) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if version.Copy != "" {
		copied := assets.NewObject(settings.DefaultStorage, version.Copy)
		v.pins[version.Asset], v.copies[copied] = copied, true
	}
}

// Unpin makes reads see each object as it is in storage.
func (v *View) Unpin() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.pins)
}

// Pins maps each pinned object to the one that holds its content.
func (v *View) Pins() map[assets.Asset]assets.Asset {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.pins)
}

// source finds where an object's content is.
func (v *View) source(ctx context.Context, object assets.Asset) (storage.Store, string, error) {
	v.mu.Lock()
	if copied, pinned := v.pins[object]; pinned {
		object = copied
	}
	isCopy := v.copies[object]
	v.mu.Unlock()
	name, key := object.Object()
	isUpload := name == settings.DefaultStorage && strings.HasPrefix(key, v.shared.Folders.Uploads.Prefix)
	if strings.HasPrefix(key, storage.SystemPrefix) && !isUpload && !isCopy {
		return nil, "", fmt.Errorf("%w: %s holds Millrace's own files", ErrForbidden, storage.SystemPrefix)
	}
	store, err := v.shared.Stores.Store(ctx, name)
	return store, key, err
}

// Stat describes an object.
func (v *View) Stat(ctx context.Context, object assets.Asset) (storage.Info, error) {
	store, key, err := v.source(ctx, object)
	if err != nil {
		return storage.Info{}, err
	}
	return store.Stat(ctx, key)
}

// Read reads length bytes from offset; a negative length reads to the end.
func (v *View) Read(ctx context.Context, object assets.Asset, offset, length int64) (io.ReadCloser, error) {
	store, key, err := v.source(ctx, object)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, key, offset, length)
}

// List returns a storage's objects under a prefix, without Millrace's own.
func (v *View) List(ctx context.Context, storageName, prefix string) ([]storage.Info, error) {
	store, err := v.shared.Stores.Store(ctx, storageName)
	if err != nil {
		return nil, err
	}
	found, err := store.List(ctx, prefix)
	return slices.DeleteFunc(found, func(info storage.Info) bool { return strings.HasPrefix(info.Key, storage.SystemPrefix) }), err
}

// Matches lists the objects that a pattern stands for, each with its listing's stamp.
func (v *View) Matches(ctx context.Context, pattern assets.Asset) (matches []jobs.Version, err error) {
	name, key := pattern.Object()
	found, err := v.List(ctx, name, key[:strings.IndexAny(key+"*", "*?[{")])
	for _, info := range found {
		if object := assets.NewObject(name, info.Key); pattern.Matches(object) {
			matches = append(matches, jobs.Version{Asset: object, Stamp: info.Stamp})
		}
	}
	return matches, err
}

// target finds where an object is written, if it may be.
func (v *View) target(ctx context.Context, object assets.Asset) (storage.Store, string, error) {
	name, key := object.Object()
	if v.subscribed == nil {
		return nil, "", fmt.Errorf("%w: writing %s needs --write", ErrForbidden, object)
	}
	if strings.HasPrefix(key, storage.SystemPrefix) {
		return nil, "", fmt.Errorf("%w: %s holds Millrace's own files; choose another key", ErrForbidden, storage.SystemPrefix)
	}
	for lakeName, lake := range v.shared.Settings.Lakes {
		if lake.Storage == name && strings.HasPrefix(key, lake.Path+"/") {
			return nil, "", fmt.Errorf("%w: %s/ holds the files of the lake %s; choose another key", ErrForbidden, lake.Path, lakeName)
		}
	}
	store, err := v.shared.Stores.Store(ctx, name)
	if err != nil {
		return nil, "", err
	}
	return store, key, storage.CheckKey(key)
}

// Write lands an object. It is in storage at once, but is a version only when a checkpoint or a success names it.
func (v *View) Write(ctx context.Context, object assets.Asset, body io.Reader) (storage.Info, error) {
	store, key, err := v.target(ctx, object)
	if err != nil {
		return storage.Info{}, err
	}
	// A loader may be deployed before the version is named, so every landing gets its copy.
	folder, at := v.shared.Folders.UnreferencedVersions, time.Now()
	if v.subscribed(object) {
		folder = v.shared.Folders.Versions
	}
	version := jobs.Version{Asset: object, Copy: folder.Prefix + copyName(key, at), At: at.UTC()}
	sum := sha256.New()
	if _, err := folder.Store.Put(ctx, version.Copy, io.TeeReader(body, sum), at); err != nil {
		return storage.Info{}, err
	}
	version.Content = contentOf(sum)
	if err := v.shared.mark(ctx, version); err != nil {
		return storage.Info{}, err
	}
	copied, err := folder.Store.Open(ctx, version.Copy, 0, -1)
	if err != nil {
		return storage.Info{}, err
	}
	defer copied.Close()
	info, err := store.Put(ctx, key, copied, at)
	if err != nil {
		return storage.Info{}, err
	}
	version.Stamp = info.Stamp
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.pins, object)
	v.pending = append(v.pending, version)
	return info, nil
}

// WrittenByRun reports whether an object has the copy that a run makes for a subscriber, which is named by the time of the write.
func (s Storage) WrittenByRun(ctx context.Context, object storage.Info) (bool, error) {
	_, err := s.Folders.Versions.Store.Stat(ctx, s.Folders.Versions.Prefix+copyName(object.Key, object.Modified))
	if errors.Is(err, storage.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// copyName keeps a key's folders and the end of its name, from which DuckDB
// takes Hive partitions, the format and the compression.
func copyName(key string, at time.Time) string {
	const longestDir, longestName = 600, 200
	dir, name := path.Split(key)
	if len(dir) > longestDir {
		dir = ""
	}
	return dir + strconv.FormatInt(at.UnixNano(), 16) + "-" + strings.ToValidUTF8(name[max(0, len(name)-longestName):], "")
}

// Delete removes an object. Its versions stay in their inboxes.
func (v *View) Delete(ctx context.Context, object assets.Asset) error {
	store, key, err := v.target(ctx, object)
	if err != nil {
		return err
	}
	return store.Delete(ctx, key)
}

// Pending returns the versions that no checkpoint has named, oldest first.
func (v *View) Pending() []jobs.Version {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.pending)
}

// Confirm notes that a checkpoint has named the oldest count pending versions.
func (v *View) Confirm(count int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.pending = v.pending[count:]
}
