package storage

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/internal/config/settings"
)

// SystemPrefix is the part of a storage that belongs to Millrace.
const SystemPrefix = "_millrace/"

// partialPrefix holds a folder's writes in progress.
const partialPrefix = SystemPrefix + "partial/"

// Folder is the objects of a storage whose keys begin with Prefix.
type Folder struct {
	Store  Store
	Prefix string
}

// SystemFolders hold a workspace's own objects, each of one kind, under SystemPrefix in the default storage.
type SystemFolders struct {
	Bodies, Checkpoints, Deployments, Logs, Uploads, Values, Versions, Partial Folder
	// UnreferencedVersions are those that no script was waiting for when they landed.
	UnreferencedVersions Folder
	Volumes              Folder
	// Batches hold the records of triggers, and the requests of webhooks.
	Batches Folder
	// MessageIDs holds the ids of the messages that a broker may send again.
	MessageIDs Folder
	Tokens     Folder
	// Journal holds each run with its commits, for when a catalog loses them.
	Journal Folder
	// Inventory holds what the leader knows of objects, and Unconfirmed a marker for each version that a run has written and not yet reported.
	Inventory, Unconfirmed Folder
}

// SystemFolders opens the default storage.
func (s *Set) SystemFolders(ctx context.Context) (SystemFolders, error) {
	store, err := s.Store(ctx, settings.DefaultStorage)
	folder := func(kind string) Folder { return Folder{store, SystemPrefix + kind + "/" + s.settings.Workspace + "/"} }
	return SystemFolders{
		Bodies: folder("bodies"), Checkpoints: folder("checkpoints"), Deployments: folder("deployments"), Logs: folder("logs"),
		Uploads: folder("uploads"), Values: folder("values"), Versions: folder("versions"), UnreferencedVersions: folder("spares"), Partial: Folder{store, partialPrefix},
		Volumes: folder("volumes"), Batches: folder("batches"), Tokens: folder("tokens"), Journal: folder("journal"),
		Inventory: folder("inventory"), Unconfirmed: folder("unconfirmed"), MessageIDs: folder("message-ids"),
	}, err
}

// Write stores an object under a name.
func (s Folder) Write(ctx context.Context, name string, data []byte) error {
	return WriteAll(ctx, s.Store, s.Prefix+name, data)
}

// WriteJSON is Write for a value, which it encodes.
func (s Folder) WriteJSON(ctx context.Context, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Write(ctx, name, data)
}

// Get returns the object with the given name.
func (s Folder) Get(ctx context.Context, name string) ([]byte, error) {
	return ReadAll(ctx, s.Store, s.Prefix+name)
}

// Put stores an object under the hash of its content, and returns that name.
func (s Folder) Put(ctx context.Context, data []byte) (string, error) {
	sum := sha256.Sum256(data)
	name := hex.EncodeToString(sum[:])
	return name, s.Write(ctx, name, data)
}

// List returns the objects whose names start with prefix. Each Key is the name in the folder.
func (s Folder) List(ctx context.Context, prefix string) ([]Info, error) {
	found, err := s.Store.List(ctx, s.Prefix+prefix)
	for i := range found {
		found[i].Key = strings.TrimPrefix(found[i].Key, s.Prefix)
	}
	return found, err
}

// Delete removes the object with the given name.
func (s Folder) Delete(ctx context.Context, name string) error {
	return s.Store.Delete(ctx, s.Prefix+name)
}

// ReuploadSuffix ends the key of an empty object whose time says when an upload was last sent. No upload has it in its name.
const ReuploadSuffix = "~sent"

// LogName is the name of an attempt's log in the Logs folder.
func LogName(run string, attempt int) string { return fmt.Sprintf("%s.%d.log", run, attempt) }

// Stat describes the object with the given name.
func (s Folder) Stat(ctx context.Context, name string) (Info, error) {
	return s.Store.Stat(ctx, s.Prefix+name)
}

// File is the path of the object with the given name, if the storage is on this machine.
func (s Folder) File(name string) (string, bool) {
	f, isLocal := s.Store.(localStore)
	return filepath.Join(f.root, s.Prefix, name), isLocal
}
