package operations

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// writeManually runs a request that belongs to no script, and makes due whatever follows the tables and objects that it wrote.
func (s *Service) writeManually(ctx context.Context, engines *pool.Pool, request engine.Request, partitions []jobs.Partition, landed func() []jobs.Version) (engine.Result, error) {
	if err := s.submit(ctx, events.Event{ManualWriteStarted: &events.ManualWriteStarted{Run: request.RunID}}); err != nil {
		return engine.Result{}, err
	}
	began := time.Now()
	result, err := engines.Run(ctx, request)
	// What was committed must cascade, even if the sender has gone.
	ctx = context.WithoutCancel(ctx)
	var unread error
	if err != nil {
		result.Commits, unread = s.Engines.CommitsOf(ctx, request.RunID, began)
	}
	if unread == nil {
		unread = s.reportManualWrite(ctx, events.ManualWriteFinished{Run: request.RunID, Versions: landed(), Partitions: partitions}, result.Commits)
	}
	if unread != nil {
		err = errors.Join(err, fmt.Errorf("what was written cascades when the dispatcher next starts: %w", unread))
	}
	return result, err
}

// RecoverManualWrites cascades the commits of each manual write that was killed before it could report them.
func (s *Service) RecoverManualWrites(ctx context.Context) error {
	overview, err := s.Leader.Overview(ctx)
	if err != nil {
		return err
	}
	for id, began := range overview.ManualWrites {
		commits, err := s.Engines.CommitsOf(ctx, id, began)
		if err == nil {
			err = s.reportManualWrite(ctx, events.ManualWriteFinished{Run: id}, commits)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) reportManualWrite(ctx context.Context, wrote events.ManualWriteFinished, commits []engine.Commit) error {
	wrote.ID = uuid.NewString()
	for _, commit := range commits {
		wrote.Outputs = append(wrote.Outputs, events.Output{Asset: commit.Table, Snapshot: commit.Snapshot})
	}
	return s.submit(ctx, events.Event{ManualWriteFinished: &wrote})
}
