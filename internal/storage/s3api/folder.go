package s3api

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

// maxCached bounds a LakeFolder's cache.
const maxCached = 10_000

// LakeFolder is a folder of a storage, served under any bucket's name. A lake's files never
// change, so it caches their sizes, and a ranged read costs one request instead of two.
type LakeFolder struct {
	Store storage.Store
	// Prefix is empty, or ends in a slash.
	Prefix string

	mu    sync.Mutex
	cache map[string]storage.Info
}

func (f *LakeFolder) key(object assets.Asset) string {
	_, key := object.Object()
	return f.Prefix + key
}

func (f *LakeFolder) addToCache(info storage.Info, err error) (storage.Info, error) {
	if err != nil {
		return info, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cache == nil || len(f.cache) >= maxCached {
		f.cache = map[string]storage.Info{}
	}
	f.cache[info.Key] = info
	return info, nil
}

// StorageOf implements Objects.
func (f *LakeFolder) StorageOf(bucket string) string { return bucket }

// Stat implements Objects.
func (f *LakeFolder) Stat(ctx context.Context, object assets.Asset) (storage.Info, error) {
	f.mu.Lock()
	info, known := f.cache[f.key(object)]
	f.mu.Unlock()
	if known {
		return info, nil
	}
	return f.addToCache(f.Store.Stat(ctx, f.key(object)))
}

// Read implements Objects.
func (f *LakeFolder) Read(ctx context.Context, object assets.Asset, offset, length int64) (io.ReadCloser, error) {
	return f.Store.Open(ctx, f.key(object), offset, length)
}

// List implements Objects.
func (f *LakeFolder) List(ctx context.Context, _, prefix string) ([]storage.Info, error) {
	return storage.Folder{Store: f.Store, Prefix: f.Prefix}.List(ctx, prefix)
}

// Write implements Objects.
func (f *LakeFolder) Write(ctx context.Context, object assets.Asset, body io.Reader) (storage.Info, error) {
	return f.addToCache(f.Store.Put(ctx, f.key(object), body, time.Now()))
}

// Delete implements Objects.
func (f *LakeFolder) Delete(ctx context.Context, object assets.Asset) error {
	f.mu.Lock()
	delete(f.cache, f.key(object))
	f.mu.Unlock()
	return f.Store.Delete(ctx, f.key(object))
}
