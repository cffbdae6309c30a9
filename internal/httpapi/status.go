package httpapi

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
)

func (s *Server) status(r *http.Request) (any, error) {
	ctx := r.Context()
	request, err := readJSON[api.StatusRequest](r)
	if err != nil {
		return nil, err
	}
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return nil, err
	}
	if err := checkFolder(d, request.Folder); err != nil {
		return nil, err
	}
	scripts := slices.DeleteFunc(d.NodesIn(request.Folder), func(script *deploy.Script) bool { return script.Library != nil })
	sound := slices.DeleteFunc(slices.Clone(scripts), func(script *deploy.Script) bool { return len(script.Errors) > 0 })
	standings, overview, err := s.standings(ctx, scripts...)
	if err != nil {
		return nil, err
	}
	absent, err := s.absent(ctx, sound, make([]events.RequestedNode, len(sound)))
	if err != nil {
		return nil, err
	}
	status := api.Status{OK: true, Assets: []api.AssetStatus{}}
	for _, script := range scripts {
		standing := standings[script.Path]
		if len(standing.Running) > 0 && slices.Contains(overview.Unserved, script.Tag) {
			standing.Blocked = append(standing.Blocked, fmt.Sprintf("no worker serves the tag %q", script.Tag))
		}
		entry, err := s.scriptStatus(ctx, script, standing, absent)
		if err != nil {
			return nil, err
		}
		status.OK = status.OK && len(entry.Reasons) == 0
		if len(script.Writes) == 0 {
			status.Assets = append(status.Assets, entry)
		}
		for _, asset := range script.Writes {
			entry.Asset, entry.LastChange = &asset, timeOrNull(standing.Changes[asset].At)
			status.Assets = append(status.Assets, entry)
		}
	}
	slots, err := s.slotStatuses(ctx, d)
	status.OK, status.Assets = status.OK && len(slots) == 0, append(status.Assets, slots...)
	return status, err
}

func timeOrNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

func (s *Server) scriptStatus(ctx context.Context, script *deploy.Script, standing status.Node, absent []assets.Asset) (api.AssetStatus, error) {
	entry := api.AssetStatus{Script: script.Path, LastSuccess: timeOrNull(standing.Succeeded), WaitingOn: append([]string{}, standing.Waiting...)}
	for _, problem := range script.Errors {
		standing.Blocked = append(standing.Blocked, fmt.Sprintf("%s:%d: %s", problem.File, problem.Line, problem.Message))
	}
	switch m := script.Annotations.Materialize; {
	case len(standing.Running)+len(standing.Waiting)+len(standing.Stale)+len(standing.Blocked) > 0:
	case standing.RanHash == "" && script.NeedsEvent:
		entry.WaitingOn = append(entry.WaitingOn, "its first event or upload")
	case standing.RanHash == "":
		standing.Stale = append(standing.Stale, "it has never succeeded")
	case m != nil && !m.Manual && slices.Contains(absent, m.Target):
		standing.Stale = append(standing.Stale, "its table is missing")
	case standing.RanHash != script.Hash && !script.NeedsEvent:
		standing.Stale = append(standing.Stale, "its script changed after its last success")
	}
	if script.Annotations.Partitioned != nil {
		ledger, err := s.partitionsOf(ctx, script, standing, absent)
		if err != nil {
			return entry, err
		}
		entry.Partitions = ledger.summary(time.Now())
		if failed := len(entry.Partitions.Failed); failed > 0 {
			standing.Stale = append(standing.Stale, fmt.Sprintf("the last run of %s failed", describeKeys(entry.Partitions.Failed)))
		} else if len(standing.StalePartitions) > 0 {
			standing.Stale = append(standing.Stale, fmt.Sprintf("an input of %s changed after its last success", describeKeys(standing.StalePartitions)))
		}
	}
	entry.Reasons = append(append([]string{}, standing.Blocked...), standing.Stale...)
	switch {
	case len(standing.Blocked) > 0:
		entry.State = api.Blocked
	case len(standing.Stale) > 0:
		entry.State = api.Stale
	case len(standing.Running) > 0:
		entry.State = api.Running
	case len(entry.WaitingOn) > 0:
		entry.State = api.Waiting
	default:
		entry.State = api.Fresh
	}
	return entry, nil
}

func describeKeys(keys []string) string {
	if len(keys) == 1 {
		return keys[0]
	}
	return fmt.Sprintf("%s and %d more", keys[0], len(keys)-1)
}

// summary counts a period as missing once it has ended, from start= or else from the first that has run.
func (l partitionLedger) summary(now time.Time) *api.PartitionStatus {
	summary := &api.PartitionStatus{Missing: []string{}, Failed: []string{}, Stale: []string{}}
	p := l.script.Annotations.Partitioned
	from := p.Begins()
	for _, key := range slices.Sorted(maps.Keys(l.made)) {
		if !p.IsDynamic() {
			period, err := p.Period(key)
			if err != nil {
				// It is a key of an earlier grain or format.
				continue
			}
			if p.Start == "" && (from.IsZero() || period.From.Before(from)) {
				from = period.From
			}
		}
		switch l.fault(key) {
		case partitionFailed:
			summary.Failed = append(summary.Failed, key)
			continue
		case partitionBehind, partitionEdited:
			summary.Stale = append(summary.Stale, key)
		}
		summary.Made++
	}
	if from.IsZero() {
		return summary
	}
	for _, period := range p.Between(from, p.PeriodAt(now).From, 10*planner.MaxPartitions) {
		if l.fault(period.Key) == partitionMissing {
			summary.Missing = append(summary.Missing, period.Key)
		}
	}
	return summary
}
