package operations

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func namedPartition(p *assets.Partitioned, key string) (jobs.Partition, error) {
	if err := p.CheckKey(key); err != nil || p.IsDynamic() {
		return jobs.Partition{Key: key, Explicit: true}, err
	}
	period, err := p.Period(key)
	return planner.PartitionOf(period, true), err
}

// choosePartitions gives each node its partitions: the one in its arguments, or the request's, or the present period.
func choosePartitions(scripts []*deploy.Script, nodes []events.RequestedNode, key string, now time.Time) error {
	asked, err := requestedPartition(scripts, key)
	if err != nil {
		return err
	}
	for i, script := range scripts {
		p, node := script.Annotations.Partitioned, &nodes[i]
		if p == nil {
			if key != "" {
				node.Partitions = []jobs.Partition{asked}
				node.Partitions[0].Unzoned = true
			}
			continue
		}
		own, err := p.KeyIn(node.Args)
		if key != "" && (!node.HasArgs || errors.Is(err, assets.ErrNoKey)) {
			own, err = key, nil
		}
		switch partition, invalid := namedPartition(p, own); {
		case err != nil && !errors.Is(err, assets.ErrNoKey):
			return fmt.Errorf("%s:%d: %w", script.File, p.Line, err)
		case own != "" && invalid == nil:
			node.Partitions = []jobs.Partition{partition}
		case !p.IsDynamic():
			node.Partitions = periodsOverlapping(p, asked, now)
		case node.Root:
			return diagnostic.InvalidArgument.Errorf("%s:%d: the script is partitioned dynamic, and no partition was given", script.File, p.Line).WithFix("pass --partition <key>")
		}
	}
	return nil
}

// periodsOverlapping gives the periods of a node's own grain that overlap the requested one. With none requested, it gives the present period.
func periodsOverlapping(p *assets.Partitioned, asked jobs.Partition, now time.Time) (converted []jobs.Partition) {
	for _, period := range planner.Periods(*p, asked, now) {
		converted = append(converted, planner.PartitionOf(period, !asked.From.IsZero()))
	}
	if len(converted) == 0 {
		// It is before start=, which the planner says when it skips the node.
		return []jobs.Partition{asked}
	}
	return converted
}

// requestedPartition reads a request's key in the grain of the first script that has such a partition.
func requestedPartition(scripts []*deploy.Script, key string) (jobs.Partition, error) {
	if key == "" {
		return jobs.Partition{}, nil
	}
	var firstRefusal error
	dynamic := false
	for _, script := range scripts {
		p := script.Annotations.Partitioned
		if p == nil {
			continue
		}
		switch partition, err := namedPartition(p, key); {
		case err == nil && !p.IsDynamic():
			return partition, nil
		case err == nil:
			dynamic = true
		case firstRefusal == nil:
			firstRefusal = diagnostic.InvalidArgument.Errorf("%s:%d: %w", script.File, p.Line, err).WithFix("give --partition a key of this script")
		}
	}
	if dynamic {
		firstRefusal = nil
	}
	partition, err := namedPartition(&assets.Partitioned{Kind: "dynamic"}, key)
	return partition, errors.Join(firstRefusal, err)
}
