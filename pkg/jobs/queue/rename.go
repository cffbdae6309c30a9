package queue

import (
	"context"
	"fmt"
	"maps"

	"github.com/google/uuid"
)

const followsKey = "millrace.follows"

// Follows reports whether the log was last renamed in order to take the place of the given one.
func (l *Log) Follows(earlier uuid.UUID) bool {
	return l.stream.CachedInfo().Config.Metadata[followsKey] == earlier.String()
}

// Rename gives the log an id, which no copy of it has if it is new, and notes the log that it is to follow.
func (l *Log) Rename(ctx context.Context, id, follows uuid.UUID) error {
	config := l.stream.CachedInfo().Config
	config.Metadata = maps.Clone(config.Metadata)
	config.Metadata[logIDKey], config.Metadata[followsKey] = id.String(), follows.String()
	stream, err := l.js.UpdateStream(ctx, config)
	if err != nil {
		return fmt.Errorf("give the event log a new id: %w", err)
	}
	l.stream, l.id = stream, id
	return nil
}
