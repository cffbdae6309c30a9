package sources

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
)

const (
	// largeBatch is the size from which the log is told of a batch that goes on growing, so that not even a crash leaves it behind.
	largeBatch = 1 << 20
	// cleanupTimeout bounds how long a source that is stopping deletes parts. The next to run deletes the rest.
	cleanupTimeout = 5 * time.Second
)

// staging is the parts that have been stored since the last hand-off of batches.
type staging struct {
	prefix string
	bytes  int64
	logged bool
}

// Store implements triggers.Sink.
func (s *source) Store(ctx context.Context, part io.Reader) (string, error) {
	s.storing.Lock()
	defer s.storing.Unlock()
	if s.staging.prefix == "" {
		s.staging.prefix = partName(time.Now()) + "-"
	}
	if s.staging.bytes >= largeBatch && !s.staging.logged {
		if err := s.set.log.Submit(ctx, events.Event{Staged: &events.Staged{Source: s.name, Prefix: s.staging.prefix}}); err != nil {
			return "", fmt.Errorf("log a batch: %w", err)
		}
		s.staging.logged = true
	}
	name := s.staging.prefix + rand.Text()[:8]
	size, err := Folder{s.set.Batches}.put(ctx, name, part)
	s.staging.bytes += size
	return name, err
}

// endStaging gives the prefix of the parts so far, and starts afresh.
func (s *source) endStaging() (prefix string) {
	s.storing.Lock()
	defer s.storing.Unlock()
	prefix, s.staging = s.staging.prefix, staging{}
	return prefix
}

// discardStaged deletes the parts that a connection stored and never tried to hand off.
func (s *source) discardStaged(ctx context.Context) {
	if prefix := s.endStaging(); prefix != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		s.deleteParts(ctx, prefix)
	}
}

// discardAbandoned deletes the parts that the log knows were never delivered.
func (s *source) discardAbandoned(ctx context.Context) {
	var prefix string
	if _, err := s.set.log.Read(func(p *planner.Planner) { prefix = p.Staged(s.name) }); err == nil && prefix != "" && s.deleteParts(ctx, prefix) {
		_ = s.set.log.Submit(ctx, events.Event{Staged: &events.Staged{Source: s.name}}) // Otherwise they are looked for once more.
	}
}

func (s *source) deleteParts(ctx context.Context, prefix string) (deleted bool) {
	parts, err := s.set.Batches.List(ctx, prefix)
	for i := 0; err == nil && i < len(parts); i++ {
		err = s.set.Batches.Delete(ctx, parts[i].Key)
	}
	if err != nil && ctx.Err() == nil {
		s.set.Logger.Warn("the parts of an abandoned batch were not deleted", zap.String("trigger", s.spec.Triggers[0].Name), zap.Error(err))
	}
	return err == nil
}
