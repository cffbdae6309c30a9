package storage

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/internal/config/settings"
)

// OwnPrefix is the part of a storage that belongs to Millrace.
const OwnPrefix = "_millrace/"

// partialPrefix holds a folder's writes in progress.
const partialPrefix = OwnPrefix + "partial/"

// Shelf is a folder of the default storage that holds one kind of Millrace's own objects.
type Shelf struct {
	Store  Store
	Prefix string
}

// Shelves are all of a workspace's own objects.
type Shelves struct {
	Bodies, Checkpoints, Deployments, Logs, Uploads, Values, Versions, Partial Shelf
	// Spares are versions that no script was waiting for when they landed.
	Spares  Shelf
	Volumes Shelf
	// Batches hold the records of triggers, and the requests of webhooks.
	Batches Shelf
	Tokens  Shelf
	// Journal holds each run with its commits, for when a catalog loses them.
	Journal Shelf
}

// Shelves opens the default storage.
func (s *Set) Shelves(ctx context.Context) (Shelves, error) {
	store, err := s.Store(ctx, settings.DefaultStorage)
	shelf := func(kind string) Shelf { return Shelf{store, OwnPrefix + kind + "/" + s.settings.Workspace + "/"} }
	return Shelves{
		Bodies: shelf("bodies"), Checkpoints: shelf("checkpoints"), Deployments: shelf("deployments"), Logs: shelf("logs"),
		Uploads: shelf("uploads"), Values: shelf("values"), Versions: shelf("versions"), Spares: shelf("spares"), Partial: Shelf{store, partialPrefix},
		Volumes: shelf("volumes"), Batches: shelf("batches"), Tokens: shelf("tokens"), Journal: shelf("journal"),
	}, err
}

// Write stores an object under a name.
func (s Shelf) Write(ctx context.Context, name string, data []byte) error {
	return WriteAll(ctx, s.Store, s.Prefix+name, data)
}

// Get returns the object with the given name.
func (s Shelf) Get(ctx context.Context, name string) ([]byte, error) {
	return ReadAll(ctx, s.Store, s.Prefix+name)
}

// Put stores an object under the hash of its content, and returns that name.
func (s Shelf) Put(ctx context.Context, data []byte) (string, error) {
	sum := sha256.Sum256(data)
	name := hex.EncodeToString(sum[:])
	return name, s.Write(ctx, name, data)
}

// List returns the objects whose names start with prefix. Each Key is the name on the shelf.
func (s Shelf) List(ctx context.Context, prefix string) ([]Info, error) {
	found, err := s.Store.List(ctx, s.Prefix+prefix)
	for i := range found {
		found[i].Key = strings.TrimPrefix(found[i].Key, s.Prefix)
	}
	return found, err
}

// Delete removes the object with the given name.
func (s Shelf) Delete(ctx context.Context, name string) error {
	return s.Store.Delete(ctx, s.Prefix+name)
}

// SentAgain ends the key of an empty object whose time says when an upload was last sent. No upload has it in its name.
const SentAgain = "~sent"

// LogName is the name of an attempt's log on the Logs shelf.
func LogName(run string, attempt int) string { return fmt.Sprintf("%s.%d.log", run, attempt) }

// Stat describes the object with the given name.
func (s Shelf) Stat(ctx context.Context, name string) (Info, error) {
	return s.Store.Stat(ctx, s.Prefix+name)
}

// File is the path of the object with the given name, if the shelf is in a folder of this machine.
func (s Shelf) File(name string) (string, bool) {
	f, inFolder := s.Store.(localStore)
	return filepath.Join(f.root, s.Prefix, name), inFolder
}
