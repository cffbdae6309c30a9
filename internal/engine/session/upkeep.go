package session

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/engine"
)

func (s *session) tend(ctx context.Context) (result engine.Result, err error) {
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
