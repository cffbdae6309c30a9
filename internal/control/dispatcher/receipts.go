package dispatcher

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/pkg/jobs"
)

// batchesOf lists the batches and the request that a run loads. A request is known by the run that first took it.
func batchesOf(run string, inputs jobs.Inputs) []jobs.Version {
	found := inputs.Batches()
	if inputs.Call != nil && inputs.Version == nil {
		found = append(found, jobs.Version{Stamp: run, Batch: inputs.Call})
	}
	for _, page := range inputs.Pages() {
		found = append(found, batchesOf(run, page.Inputs())...)
	}
	return found
}

// expire takes a run for removed until keepRun is given it. Its batches go with it, however new they are.
func (k expiredObjects) expire(r jobs.Run) {
	k.runs[r.ID] = batchesOf(r.ID, r.Inputs)
	for _, version := range k.runs[r.ID] {
		for _, part := range version.Batch.Parts {
			k.keys[k.folders.Batches.Prefix+part] = true
		}
	}
}

// pruneReceipts has the catalogs forget the runs that a sweep has removed with all their batches. It comes last, since
// a receipt that a crash leaves behind does no harm, and an input that outlived its receipt could be loaded twice.
func (t *term) pruneReceipts(ctx context.Context, removed expiredObjects) (err error) {
	// A replay may have begun meanwhile, and have fetched its batch.
	var live planner.References
	if err := t.read(func() { live = t.planner.References() }); err != nil {
		return err
	}
	removed.keepLive(live)
	var runs []catalog.ExpiredRun
	isKept := func(part string) bool { return !removed.keys[t.Folders.Batches.Prefix+part] }
	for id, versions := range removed.runs {
		if slices.ContainsFunc(versions, func(v jobs.Version) bool { return slices.ContainsFunc(v.Batch.Parts, isKept) }) {
			continue
		}
		run := catalog.ExpiredRun{ID: id}
		for _, v := range versions {
			run.Batches = append(run.Batches, batches.Batch{Stamp: v.Stamp, From: v.Batch.From, Only: v.Batch.Only}.Identity())
		}
		runs = append(runs, run)
	}
	for _, name := range t.Lakes.Names() {
		found, failure := t.Lakes.Inspect(ctx, name, nil)
		if failure == nil && found.CheckWritable() == nil {
			failure = t.Lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) error { return c.PruneReceipts(ctx, runs) })
		}
		err = errors.Join(err, failure)
	}
	return err
}
