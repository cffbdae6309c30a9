package operations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Snapshots lists the commits that changed a table, or with no table those of the default lake. A limit of 0 means all.
func (s *Service) Snapshots(ctx context.Context, table string, limit int) (snapshots []catalog.Snapshot, err error) {
	if table != "" {
		_, snapshots, err = s.snapshotsOf(ctx, table)
	} else {
		snapshots, _, err = s.Engines.Snapshots(ctx, assets.Asset{Kind: assets.Lake, Path: settings.DefaultLake})
	}
	if limit > 0 {
		snapshots = snapshots[:min(limit, len(snapshots))]
	}
	return append([]catalog.Snapshot{}, snapshots...), err
}

// lakeTable reads a table that is written t, main/t or as its URI.
func lakeTable(name string) (assets.Asset, error) {
	uri := name
	if !strings.Contains(uri, "/") {
		uri = settings.DefaultLake + "/" + uri
	}
	if !strings.Contains(uri, "://") {
		uri = string(assets.Lake) + "://" + uri
	}
	table, err := assets.Parse(uri)
	if _, _, tableName := table.Table(); err != nil || table.Kind != assets.Lake || tableName == "" {
		return table, diagnostic.InvalidArgument.Errorf("%q is not a table of a lake", name).WithFix("write it as orders, main/orders or ducklake://main/orders")
	}
	return table, nil
}

func (s *Service) snapshotsOf(ctx context.Context, name string) (assets.Asset, []catalog.Snapshot, error) {
	table, err := lakeTable(name)
	if err != nil {
		return table, nil, err
	}
	lakeName, _, _ := table.Table()
	if err := s.Storage.Settings.Check(table); err != nil {
		return table, nil, diagnostic.NotFound.Wrap(err)
	}
	snapshots, known, err := s.Engines.Snapshots(ctx, table)
	if err != nil || known {
		return table, snapshots, err
	}
	tables, err := s.Engines.Tables(ctx, lakeName)
	if err != nil {
		return table, nil, err
	}
	var paths []string
	for _, other := range tables {
		paths = append(paths, other.Path)
	}
	fix := spelling.Suggest(table.Path, paths, "`millrace query \"SHOW ALL TABLES\"` lists the tables")
	return table, nil, diagnostic.NotFound.Errorf("there is no table %s", table).WithFix(fix)
}

// Restore gives a table the rows that it had before a run, and starts its cascade.
func (s *Service) Restore(ctx context.Context, asked api.RestoreRequest) (api.Restored, error) {
	table, snapshots, err := s.snapshotsOf(ctx, asked.Table)
	if err != nil {
		return api.Restored{}, err
	}
	before, err := findRunByPrefix(snapshots, asked.Before)
	if err != nil {
		return api.Restored{}, diagnostic.NotFound.Wrap(err).WithFixf("`millrace ducklake snapshots %s` lists the runs that changed it", table.Path)
	}
	request := engine.Request{RunID: uuid.NewString(), Attempt: 1, Restore: &engine.Restore{Table: table, Before: before}}
	undone, err := s.partitionsSince(ctx, snapshots, before)
	if err != nil {
		return api.Restored{}, err
	}
	result, err := s.writeManually(ctx, s.Engines, request, undone, func() []jobs.Version { return nil })
	if err != nil {
		return api.Restored{}, refuseFailure(err)
	}
	restored := api.Restored{Table: table, Before: before, Rows: result.Write.Rows}
	if result.Write.Changed {
		restored.Snapshot = result.Write.LastChange
		if moved := result.Write.Quarantine; moved.Snapshot != 0 {
			result.Targets = append(result.Targets, moved.Table)
		}
		restored.Cascade, err = s.cascadeFrom(ctx, result.Targets)
	}
	if err != nil {
		return restored, err
	}
	// The restore is committed, so it is reported even if this cannot be read. Status gives the note too.
	if d, unread := s.CurrentOrEmpty(ctx); unread == nil && d.WriterOf(table) != nil {
		restored.Note, _ = s.describeDiscarded(ctx, d, d.WriterOf(table))
	}
	return restored, nil
}

// partitionsSince lists what a run and the later ones passed on, all of which a restore makes due again.
func (s *Service) partitionsSince(ctx context.Context, snapshots []catalog.Snapshot, first string) (undone []jobs.Partition, err error) {
	if _, err := s.syncHistory(ctx, leader.Watch{}); err != nil {
		return nil, err
	}
	snapshots = slices.SortedFunc(slices.Values(snapshots), func(a, b catalog.Snapshot) int { return cmp.Compare(a.ID, b.ID) })
	for _, snapshot := range snapshots[slices.IndexFunc(snapshots, func(s catalog.Snapshot) bool { return s.Run == first }):] {
		if snapshot.Run == "" {
			continue
		}
		run, err := s.History.Find(ctx, snapshot.Run)
		if err != nil && !errors.Is(err, history.ErrNoRun) {
			return nil, err
		}
		for _, partition := range run.Partitions {
			partition.Explicit = true
			undone = append(undone, partition)
		}
	}
	return undone, nil
}

// findRunByPrefix completes the start of a run's id. A manual write has an id too, but no place in the history of runs.
func findRunByPrefix(snapshots []catalog.Snapshot, prefix string) (string, error) {
	var runs []string
	for _, snapshot := range snapshots {
		if prefix != "" && strings.HasPrefix(snapshot.Run, prefix) && !slices.Contains(runs, snapshot.Run) {
			runs = append(runs, snapshot.Run)
		}
	}
	switch len(runs) {
	case 0:
		return "", fmt.Errorf("none of the table's snapshots is from a run %q", prefix)
	case 1:
		return runs[0], nil
	}
	return "", errors.New(prefix + " begins several ids")
}

// cascadeFrom asks for all that follows some tables. None of it is a root, so only what their change makes due runs.
func (s *Service) cascadeFrom(ctx context.Context, tables []assets.Asset) (accepted api.Accepted, err error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return accepted, err
	}
	graph := d.Graph()
	var subscribers []string
	for _, table := range tables {
		subscribers = append(subscribers, graph.Subscribers(table)...)
	}
	descendants := graph.Descendants(subscribers...)
	var nodes []events.RequestedNode
	for _, path := range graph.Order() {
		if descendants[path] {
			accepted.Order, nodes = append(accepted.Order, path), append(nodes, events.RequestedNode{Script: path})
		}
	}
	if len(nodes) == 0 {
		return accepted, nil
	}
	return s.submitPlan(ctx, "", &plan{event: events.Requested{Nodes: nodes}, accepted: accepted})
}
