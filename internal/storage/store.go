// Package storage keeps objects in folders, and in buckets on S3, Azure and Google Cloud Storage.
package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/millrace/millrace/internal/config/settings"
)

// ErrNotFound says that a key holds no object.
var ErrNotFound = errors.New("no such object")

// ErrBadKey says that text cannot be used as a key.
var ErrBadKey = errors.New("invalid object key")

// Info describes an object.
type Info struct {
	Key  string
	Size int64
	// Modified is the time given to Put, to the nanosecond where the storage can keep that.
	Modified time.Time
	// Stamp is like an ETag, but changes with every write, even of the same bytes.
	// Put and Stat agree on it. List may give another, which is comparable only with other listings.
	Stamp string
	// Changed is set only in a folder. It is when the file was last written or moved, which no program can set.
	Changed time.Time
}

// Store is one storage. Keys must pass CheckKey.
type Store interface {
	// Put replaces the object whole, and returns once it is durable. at should be the present.
	Put(ctx context.Context, key string, body io.Reader, at time.Time) (Info, error)
	// Open reads length bytes from offset; a negative length reads to the end.
	Open(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	Stat(ctx context.Context, key string) (Info, error)
	// Delete succeeds if the object is already gone.
	Delete(ctx context.Context, key string) error
	// List returns the objects whose keys start with prefix, sorted by key.
	List(ctx context.Context, prefix string) ([]Info, error)
}

// Key limits are S3's for the whole, and a file system's for a part.
const (
	maxKeyBytes  = 1024
	maxPartBytes = 255
)

// CheckKey refuses a key that would not mean the same in a folder and in a bucket.
func CheckKey(key string) error {
	problem := ""
	for part := range strings.SplitSeq(key, "/") {
		switch {
		case part == "" || part == "." || part == "..":
			problem = `no part between slashes may be empty, "." or ".."`
		case len(part) > maxPartBytes:
			problem = fmt.Sprintf("no part between slashes may pass %d bytes", maxPartBytes)
		}
	}
	switch {
	case len(key) > maxKeyBytes:
		problem = fmt.Sprintf("it may not pass %d bytes", maxKeyBytes)
	case !utf8.ValidString(key) || strings.ContainsRune(key, 0):
		problem = "it must be UTF-8 text without NUL"
	}
	if problem != "" {
		return fmt.Errorf("%w %.200q: %s", ErrBadKey, key, problem)
	}
	return nil
}

// ListShallow is List for a caller that wants no key with a slash after the prefix. A storage may give those too.
func ListShallow(ctx context.Context, store Store, prefix string) ([]Info, error) {
	switch store := store.(type) {
	case localStore:
		return store.list(ctx, prefix, false)
	case *s3Store:
		return store.list(ctx, prefix, aws.String("/"))
	}
	return store.List(ctx, prefix)
}

// HasWriter reports whether a process is known to have an object open for writing. A bucket shows only whole objects.
func HasWriter(store Store, key string) bool {
	folder, isLocal := store.(localStore)
	name, err := folder.path(key)
	return isLocal && err == nil && hasWriter(name)
}

// ReadAll returns a whole object.
func ReadAll(ctx context.Context, store Store, key string) ([]byte, error) {
	body, err := store.Open(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// WriteAll stores a whole object.
func WriteAll(ctx context.Context, store Store, key string, data []byte) error {
	_, err := store.Put(ctx, key, bytes.NewReader(data), time.Now())
	return err
}

// Set is the storages of an installation, opened on first use.
type Set struct {
	settings *settings.Settings
	mu       sync.Mutex
	open     map[string]Store
}

// NewSet opens nothing yet.
func NewSet(s *settings.Settings) *Set { return &Set{settings: s, open: map[string]Store{}} }

// Store returns the storage with the given name.
func (s *Set) Store(ctx context.Context, name string) (Store, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if store := s.open[name]; store != nil {
		return store, nil
	}
	config, err := s.settings.Storage(name)
	if err != nil {
		return nil, err
	}
	store, err := open(ctx, remote{name, config})
	if err != nil {
		return nil, fmt.Errorf("open storage %s: %w", name, err)
	}
	s.open[name] = store
	return store, nil
}

func open(ctx context.Context, p remote) (Store, error) {
	switch {
	case p.Path != "":
		return localStore{root: p.Path}, nil
	case p.Service == settings.Azure:
		return openAzure(p)
	case p.Service == settings.GCS:
		return openGCS(ctx, p)
	}
	return openS3(ctx, p)
}
