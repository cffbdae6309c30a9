package operations

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Backfill runs the partitions of a range that are out of date.
func (s *Service) Backfill(ctx context.Context, request api.BackfillRequest) (api.Accepted, error) {
	p, err := s.planScript(ctx, request.ScriptRequest)
	if err == nil {
		err = s.checkEdits(ctx, p)
	}
	if err != nil {
		return api.Accepted{}, err
	}
	script, node := p.scripts[0], &p.event.Nodes[0]
	if node.Partitions, err = backfillRange(script, request); err != nil {
		return api.Accepted{}, diagnostic.InvalidArgument.Wrap(err)
	}
	node.Args, p.event.Parallel = deploystore.WithDefaults(p.deployment, script.Path, nil), request.Parallel
	s.warmUp(p)
	absent, err := s.missingAssets(ctx, p.scripts, []events.RequestedNode{{}})
	if err == nil {
		err = s.installWorkingTree(ctx, p, request.Files)
	}
	if err == nil {
		err = s.markStale(ctx, p, absent)
	}
	if err != nil {
		return api.Accepted{}, err
	}
	if p.accepted.Steps = len(node.Stale); request.Force {
		p.accepted.Steps = len(node.Partitions)
	}
	p.accepted.Notice = fmt.Sprintf("%s, %s to %s: %d of %d partitions to run.",
		script.Path, node.Partitions[0].Key, node.Partitions[len(node.Partitions)-1].Key, p.accepted.Steps, len(node.Partitions))
	return s.submitPlan(ctx, request.ID, p)
}

func backfillRange(script *deploy.Script, request api.BackfillRequest) (wanted []jobs.Partition, err error) {
	p := script.Annotations.Partitioned
	switch {
	case p == nil:
		return nil, diagnostic.InvalidArgument.Errorf("%s is not partitioned", script.Path).WithFixf("add a line such as `partitioned daily` to %s", script.File)
	case p.IsDynamic():
		return nil, diagnostic.InvalidArgument.Errorf("%s:%d: dynamic partitions have no range", script.File, p.Line).WithFixf("use `pipeline run --from %s --partition <key>`", script.Path)
	case script.NeedsEvent:
		return nil, diagnostic.InvalidArgument.Errorf("%s needs an event or an upload, which a backfill cannot give it", script.Path).WithFix("run each partition with `pipeline run --partition <key> --upload …`")
	case request.Parallel < 1:
		return nil, errors.New("--parallel must be at least 1")
	}
	first, err := rangeEnd(*p, request.Start)
	if err != nil {
		return nil, fmt.Errorf("--start: %w", err)
	}
	last, err := rangeEnd(*p, request.End)
	if err != nil {
		return nil, fmt.Errorf("--end: %w", err)
	}
	periods := p.Between(first.From, last.To, planner.MaxPartitions+1)
	switch {
	case !first.From.Before(last.To):
		return nil, diagnostic.InvalidArgument.Errorf("--start %s is after --end %s", request.Start, request.End).WithFix("swap them")
	case len(periods) == 0:
		return nil, fmt.Errorf("%s:%d: the whole range is before start=%s", script.File, p.Line, p.Start)
	case len(periods) > planner.MaxPartitions:
		return nil, diagnostic.InvalidArgument.Errorf("the range has over %d partitions", planner.MaxPartitions).WithFix("backfill it in parts")
	}
	for _, period := range periods {
		wanted = append(wanted, planner.PartitionOf(period, true))
	}
	return wanted, nil
}

// rangeEnd takes a partition's key, or a date in the script's zone.
func rangeEnd(p assets.Partitioned, text string) (assets.Period, error) {
	period, err := p.Period(text)
	if _, notDate := time.Parse(time.DateOnly, text); err != nil && notDate == nil {
		return assets.Partitioned{Kind: "daily", Timezone: p.Timezone}.Period(text)
	}
	return period, err
}
