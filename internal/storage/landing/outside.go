package landing

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

// contentOf keeps 128 bits of a SHA-256.
func contentOf(sum hash.Hash) string { return hex.EncodeToString(sum.Sum(nil)[:16]) }

func (s Storage) open(ctx context.Context, object assets.Asset) (io.ReadCloser, error) {
	name, key := object.Object()
	store, err := s.Stores.Store(ctx, name)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, key, 0, -1)
}

// Hash reads an object, and gives what a version of it has for its Content.
func (s Storage) Hash(ctx context.Context, object assets.Asset) (string, error) {
	body, err := s.open(ctx, object)
	if err != nil {
		return "", err
	}
	defer body.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, body)
	return contentOf(sum), err
}

// Copy keeps what an object holds among the landed versions, and gives the copy's key.
func (s Storage) Copy(ctx context.Context, object assets.Asset) (string, error) {
	body, err := s.open(ctx, object)
	if err != nil {
		return "", err
	}
	defer body.Close()
	_, key := object.Object()
	folder, at := s.Folders.Versions, time.Now()
	// DuckDB can open the copy as a file only if its name is no pattern.
	name := strings.NewReplacer("*", "_", "?", "_", "[", "_", `\`, "_").Replace(copyName(key, at))
	info, err := folder.Store.Put(ctx, folder.Prefix+name, body, at)
	return info.Key, err
}

// IsSystem reports whether an object is in a _millrace/ folder, at any depth, since one storage may lie inside another.
func IsSystem(object assets.Asset) bool {
	_, key := object.Object()
	return strings.Contains("/"+key, "/"+storage.SystemPrefix)
}

// InLake reports whether an object is in the folder of a lake, through whichever storage.
func (s Storage) InLake(object assets.Asset) bool {
	name, key := object.Object()
	place := s.Settings.Storages[name].CanonicalPath(key)
	for _, lake := range s.Settings.Lakes {
		if strings.HasPrefix(place, s.Settings.Storages[lake.Storage].CanonicalPath(lake.Path)) {
			return true
		}
	}
	return false
}
