package httpapi

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// The reasons for which a partition is out of date.
const (
	partitionMissing = "the partition is missing"
	partitionFailed  = "its last run failed"
	partitionEdited  = "its script changed"
	partitionBehind  = "an input changed after its last success"
)

// partitionLedger is what is known of one script's partitions.
type partitionLedger struct {
	script *deploy.Script
	made   map[string]history.Partition
	behind []string
	// shifted is the latest change to an input that has no partitions.
	shifted time.Time
}

// partitionsOf expects history to have caught up.
func (s *Server) partitionsOf(ctx context.Context, script *deploy.Script, standing status.Node, absent []assets.Asset) (partitionLedger, error) {
	ledger := partitionLedger{script: script, behind: standing.StalePartitions, shifted: standing.UnpartitionedChange.Truncate(time.Microsecond)}
	var err error
	ledger.made, err = s.History.Partitions(ctx, script.Path)
	if m := script.Annotations.Materialize; m != nil && !m.Manual && slices.Contains(absent, m.Target) {
		// The table was dropped, and took what had succeeded with it.
		for key, partition := range ledger.made {
			if partition.Status == jobs.StatusSucceeded {
				delete(ledger.made, key)
			}
		}
	}
	return ledger, err
}

// fault is why a partition is out of date, or empty.
func (l partitionLedger) fault(key string) string {
	partition, made := l.made[key]
	m := l.script.Annotations.Materialize
	_, behind := slices.BinarySearch(l.behind, key)
	switch {
	case !made:
		return partitionMissing
	case partition.Status == jobs.StatusFailed:
		return partitionFailed
	case behind:
		return partitionBehind
	case m != nil && m.Strategy.Properties().Appends:
		// An append that ran again would keep the old rows too.
	case partition.Hash != l.script.Hash:
		return partitionEdited
	case l.shifted.After(partition.StartedAt):
		return partitionBehind
	}
	return ""
}

// markStale gives each partitioned script's node the faults of the partitions that it asks for.
func (s *Server) markStale(ctx context.Context, scripts []*deploy.Script, nodes []events.RequestedNode, absent []assets.Asset) error {
	partitioned := slices.DeleteFunc(slices.Clone(scripts), func(script *deploy.Script) bool { return script.Annotations.Partitioned == nil })
	if len(partitioned) == 0 {
		return nil
	}
	standings, _, err := s.standings(ctx, partitioned...)
	if err != nil {
		return err
	}
	for i, script := range scripts {
		if script.Annotations.Partitioned == nil {
			continue
		}
		ledger, err := s.partitionsOf(ctx, script, standings[script.Path], absent)
		if err != nil {
			return err
		}
		nodes[i].Stale = map[string]string{}
		for _, slice := range nodes[i].Partitions {
			if fault := ledger.fault(slice.Key); fault != "" {
				nodes[i].Stale[slice.Key] = fault
			}
		}
	}
	return nil
}

// standings also brings history up to date.
func (s *Server) standings(ctx context.Context, scripts ...*deploy.Script) (map[string]status.Node, *leader.Overview, error) {
	caughtUp, err := s.call(ctx, leader.Call{Watch: &leader.Watch{}})
	if err != nil {
		return nil, nil, err
	}
	var call leader.Call
	for _, script := range scripts {
		call.StatusOf = append(call.StatusOf, script.Path)
	}
	reply, err := s.call(ctx, call)
	return reply.Nodes, caughtUp.Overview, err
}
