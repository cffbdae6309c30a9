package engine

import (
	"context"
	"errors"
	"time"
)

// Upkeep asks for a lake's files to be compacted, and its old snapshots expired.
type Upkeep struct {
	Lake     string
	Thorough bool
	// ExpireBefore is zero if no snapshot is to be expired.
	ExpireBefore time.Time
}

func (s *session) tend(ctx context.Context) (result Result, err error) {
	l, err := s.reachLake(s.Upkeep.Lake)
	if err != nil {
		return result, err
	}
	var expiry error
	if !s.Upkeep.ExpireBefore.IsZero() {
		result.Expired, expiry = l.Expire(ctx, s.conn, s.origin(), s.Upkeep.ExpireBefore)
	}
	result.Compaction, err = l.Compact(ctx, s.conn, s.origin(), s.Upkeep.Thorough)
	return result, errors.Join(expiry, err)
}
