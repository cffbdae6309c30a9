// Package ownership records which stores belong together, so that a copy of one never changes the original's data.
//
// The default storage names the event log that holds the workspace's cursors and inboxes. Each lake's catalog and
// folder both record the locations of the two. Nothing here takes anything over unless it is told to.
package ownership

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	format = 1
	// OwnerName is the name of the Owner record. It is kept beside the checkpoints, so that a backup copies them together.
	OwnerName = "owner"
)

// TakeOver ends the fix of every ownership error. It is a format string, whose argument is diagnostic.TakeOver's action.
const TakeOver = "run %s, or start a dispatcher with --take-over"

// Owner says whose checkpoints hold the workspace's state.
type Owner struct {
	Format int       `json:"format"`
	Log    uuid.UUID `json:"log"`
	Fleet  bool      `json:"fleet,omitempty"`
	// Lakes are those that the owner last used, by name.
	Lakes map[string]Binding `json:"lakes,omitempty"`
}

// ReadOwner returns nil for a storage that has no record.
func ReadOwner(ctx context.Context, checkpoints storage.Folder) (*Owner, error) {
	data, err := checkpoints.Get(ctx, OwnerName)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	owner := &Owner{}
	return owner, decode(data, checkpoints.Prefix+OwnerName, owner)
}

// Write replaces the record.
func (o Owner) Write(ctx context.Context, checkpoints storage.Folder) error {
	o.Format = format
	return checkpoints.WriteJSON(ctx, OwnerName, o)
}

func decode(data []byte, name string, into any) error {
	err := jobs.Decode(data, format, into)
	if err == nil || errors.Is(err, diagnostic.NewerFormat) {
		return err
	}
	return diagnostic.UnusableStore.Errorf("%s cannot be read: %v", name, err).WithFix("restore it from a backup, or delete it")
}

// IsRefusal reports whether an error says that the stores may not be written, which no retry fixes.
func IsRefusal(err error) bool {
	_, is := diagnostic.As(err, diagnostic.NotOwner, diagnostic.UnusableStore, diagnostic.NewerFormat)
	return is
}
