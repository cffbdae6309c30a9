package queue

import (
	"context"
	"fmt"
	"maps"

	"github.com/google/uuid"
)

// Rename gives the log a new id, which no copy of it has.
func (l *Log) Rename(ctx context.Context, id uuid.UUID) error {
	config := l.stream.CachedInfo().Config
	config.Metadata = maps.Clone(config.Metadata)
	config.Metadata[logIDKey] = id.String()
	stream, err := l.js.UpdateStream(ctx, config)
	if err != nil {
		return fmt.Errorf("give the event log a new id: %w", err)
	}
	l.stream, l.id = stream, id
	return nil
}
