package observer

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// inventoryFormat is the version of a stored segment.
const inventoryFormat = 1

// Inventory is the leader's memory of the objects that scripts follow or read. It would swell a log checkpoint, so it is stored
// apart, in segments that the checkpoint names. What the log has added since then, a replay records again.
type Inventory struct {
	storage landing.Storage
	logger  *zap.Logger
	// loading is held while the segments are read, and following while a new trigger's objects are noted.
	loading, following sync.Mutex

	mu sync.Mutex
	// loaded is set once entries and followed hold the stored segments too.
	loaded  bool
	entries map[assets.Asset]*entry
	// followed holds each key or glob that has been looked at, with the time since which no script has followed it, if none does.
	followed map[assets.Asset]time.Time
	// superseded holds what full refreshes have landed again.
	superseded []events.Superseded
	segments   []segment
	// changed holds the entries that no segment has as they are, and unsaved says that they or followed need a new one.
	changed map[assets.Asset]bool
	unsaved bool
	// confirmed holds the time of each object's latest confirmed version, until its markers have been deleted.
	confirmed map[assets.Asset]time.Time
	// clock counts the changes to entries' versions, so that a look can tell which of its findings are out of date.
	clock uint64
}

// entry is what is known of one object.
type entry struct {
	// Version is the latest that counts. It has no content until one does.
	jobs.Version
	Landed bool `json:"landed,omitempty"`
	// Writer is as in an events.ObjectChange.
	Writer uint64 `json:"writer,omitempty"`
	// Deleted is when the object was found to be gone.
	Deleted time.Time `json:"deleted,omitzero"`
	// Baseline is the fingerprint that it had when it was first followed, until that content has been read.
	Baseline string  `json:"baseline,omitempty"`
	Read     reading `json:"read,omitzero"`

	clock uint64
}

// segment is a stored part of the inventory. Its entries override those of earlier segments.
type segment struct {
	name    string
	objects []assets.Asset
	// unwritten is its content, until that is in the storage.
	unwritten []byte
}

type storedSegment struct {
	Format     int                        `json:"format"`
	Followed   map[assets.Asset]time.Time `json:"followed,omitempty"`
	Superseded []events.Superseded        `json:"superseded,omitempty"`
	Entries    []entry                    `json:"entries,omitempty"`
}

// NewInventory reads nothing until it is first needed. segments are those that the log's checkpoint names.
func NewInventory(stores landing.Storage, segments []string, logger *zap.Logger) *Inventory {
	inv := &Inventory{
		storage: stores, logger: logger, loaded: len(segments) == 0, entries: map[assets.Asset]*entry{},
		followed: map[assets.Asset]time.Time{}, changed: map[assets.Asset]bool{}, confirmed: map[assets.Asset]time.Time{},
	}
	for _, name := range segments {
		inv.segments = append(inv.segments, segment{name: name})
	}
	return inv
}

// edit returns an object's entry for a change. The caller holds mu.
func (inv *Inventory) edit(object assets.Asset) *entry {
	if inv.entries[object] == nil {
		inv.entries[object] = &entry{Version: jobs.Version{Asset: object}}
	}
	inv.changed[object], inv.unsaved = true, true
	return inv.entries[object]
}

// entry returns a copy of an object's entry, which is empty if it has none. The caller holds mu.
func (inv *Inventory) entry(object assets.Asset) entry {
	if e := inv.entries[object]; e != nil {
		return *e
	}
	return entry{}
}

func (inv *Inventory) setVersion(version jobs.Version, landed bool) {
	inv.clock++
	e := inv.edit(version.Asset)
	e.Version, e.Landed, e.Deleted, e.Baseline, e.clock = version, landed, time.Time{}, "", inv.clock
}

// Record takes in what the log says: the versions that runs have landed, and what looks have found.
func (inv *Inventory) Record(changes []events.ObjectChange) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, change := range changes {
		switch {
		case change.Deleted || change.Returned:
			if inv.setVersion(change.Version, change.Copy != ""); change.Deleted {
				inv.entries[change.Asset].Deleted = change.At
			}
		case change.Content != "":
			inv.setVersion(change.Version, strings.HasPrefix(change.Copy, inv.storage.Folders.Versions.Prefix))
			if inv.entries[change.Asset].Writer = change.Writer; !change.Outside {
				inv.confirmed[change.Asset], inv.entries[change.Asset].Read = change.At, reading{}
			}
		}
	}
}

// load reads the segments. If one has been lost, what is in storage is taken as it stands, as at an upgrade.
func (inv *Inventory) load(ctx context.Context) error {
	inv.loading.Lock()
	defer inv.loading.Unlock()
	inv.mu.Lock()
	loaded, segments := inv.loaded, slices.Clone(inv.segments)
	inv.mu.Unlock()
	if loaded {
		return nil
	}
	stored := make([]storedSegment, len(segments))
	for i, s := range segments {
		data, err := inv.storage.Folders.Inventory.Get(ctx, s.name)
		if errors.Is(err, storage.ErrNotFound) {
			inv.logger.Warn("the inventory of objects has been lost, so those that are in storage start nothing", zap.Error(err))
			stored, segments = nil, nil
			break
		} else if err == nil {
			err = jobs.Decode(data, inventoryFormat, &stored[i])
		}
		if err != nil {
			return fmt.Errorf("read %s%s: %w", inv.storage.Folders.Inventory.Prefix, s.name, err)
		}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for i, s := range stored {
		for _, e := range s.Entries {
			if segments[i].objects = append(segments[i].objects, e.Asset); !inv.changed[e.Asset] {
				inv.entries[e.Asset] = &e
			}
		}
	}
	if len(stored) > 0 {
		maps.Copy(inv.followed, stored[len(stored)-1].Followed)
		inv.superseded = slices.Concat(stored[len(stored)-1].Superseded, inv.superseded)
	}
	inv.segments, inv.loaded = segments, true
	return nil
}

// Unsaved reports whether the next checkpoint needs a new segment.
func (inv *Inventory) Unsaved() bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.unsaved
}

// Prepare comes before Seal. It reads the segments, which a new one may be merged with.
func (inv *Inventory) Prepare(ctx context.Context) error {
	if !inv.Unsaved() {
		return nil
	}
	return inv.load(ctx)
}

// Seal puts the changes in a new segment, and names all the segments for a checkpoint. It does no I/O, so that the caller can
// hold the log still meanwhile. It reports false if the first changes have come since Prepare, which must then be called again.
func (inv *Inventory) Seal() (names []string, ok bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.unsaved && !inv.loaded {
		return nil, false
	} else if inv.unsaved {
		inv.addSegment()
	}
	for _, s := range inv.segments {
		names = append(names, s.name)
	}
	return names, true
}

// addSegment merges those that are not much larger into the new one, so there are few, and an entry is seldom written again.
func (inv *Inventory) addSegment() {
	const smallest = 64
	for last := len(inv.segments) - 1; last >= 0 && len(inv.segments[last].objects) <= max(smallest, 2*len(inv.changed)); last-- {
		for _, object := range inv.segments[last].objects {
			inv.changed[object] = true
		}
		inv.segments = inv.segments[:last]
	}
	objects := slices.SortedFunc(maps.Keys(inv.changed), assets.Compare)
	stored := storedSegment{Format: inventoryFormat, Followed: inv.followed, Superseded: inv.superseded}
	for _, object := range objects {
		stored.Entries = append(stored.Entries, *inv.entries[object])
	}
	data, _ := json.Marshal(stored) // It holds only text and times.
	inv.segments = append(inv.segments, segment{name: fmt.Sprintf("%x", sha256.Sum256(data)), objects: objects, unwritten: data})
	inv.changed, inv.unsaved = map[assets.Asset]bool{}, false
}

// Write stores the sealed segments, before a checkpoint names them. Calls of Seal, Write and Sweep must not overlap.
func (inv *Inventory) Write(ctx context.Context) error {
	inv.mu.Lock()
	segments := inv.segments
	inv.mu.Unlock()
	for i, s := range segments {
		if s.unwritten != nil {
			if err := inv.storage.Folders.Inventory.Write(ctx, s.name, s.unwritten); err != nil {
				return err
			}
			inv.mu.Lock()
			segments[i].unwritten = nil
			inv.mu.Unlock()
		}
	}
	return nil
}
