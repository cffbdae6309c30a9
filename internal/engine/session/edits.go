package session

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func (s *session) rename(ctx context.Context) (engine.Result, error) {
	name, _, _ := s.Rename.From.Table()
	l, err := s.databases.open(name)
	if err != nil {
		return engine.Result{}, err
	}
	outcome, err := l.Writer().Rename(ctx, s.conn, s.origin(), tableOf(s.Rename.From), tableOf(s.Rename.To))
	return s.finishWrite(s.Rename.To, outcome, nil, err)
}

func tableOf(asset assets.Asset) lake.Table {
	_, schema, table := asset.Table()
	return lake.Table{Schema: schema, Name: table}
}

// loadedBeforeAppending reports whether a replace or a merge last made the table from the very inputs
// that an append has staged. Such a write leaves no receipt for the tables and uploads that it read.
func (s *session) loadedBeforeAppending(ctx context.Context, target *instance.Lake, write lake.Write) (bool, error) {
	now := write.Provenance
	if now == nil || !write.Strategy.Properties().Appends || write.Input != engine.SourcesInput || write.Reloads() {
		return false, nil
	}
	before, err := target.Catalog.PartitionRecord(ctx, write.Table, write.Partition)
	if err != nil || before.Shape.Strategy == "" || before.Shape.Strategy.Properties().Appends {
		return false, err
	}
	if before.Assumed {
		return target.Writer().Holds(ctx, s.conn, write)
	}
	present := provenance.Present{Arguments: []string{now.Arguments}, Objects: now.Objects, LastChange: map[assets.Asset]int64{}}
	for table, snapshot := range now.Tables {
		name, _, _ := table.Table()
		l, err := s.databases.open(name)
		if err == nil {
			present.LastChange[table], err = l.Catalog.PartitionVersion(ctx, tableOf(table), write.Partition, snapshot)
		}
		if _, read := before.Tables[table]; err != nil || !read {
			return false, err
		}
	}
	differs := provenance.Compare(s.Managed.Target, before.Stored, present)
	if differs.Arguments || len(differs.Inputs) > 0 {
		return false, nil
	}
	unrecorded := func(read assets.Asset) bool {
		_, recorded := before.Objects[read]
		return read.Kind == assets.Object && !recorded
	}
	if slices.ContainsFunc(s.Managed.Reads, unrecorded) {
		return target.Writer().Holds(ctx, s.conn, write)
	}
	return true, nil
}
