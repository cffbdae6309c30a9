package maintenance

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// A quick run expires snapshots once there are leastExpiry of them, and they are one in expiryShare of all, since expiry reads them all.
	leastExpiry, expiryShare = 200, 10
	// unthinnedSnapshots is how many of its newest snapshots a SQLite catalog keeps whole.
	unthinnedSnapshots = 5000
	// indexedSnapshots is how many keep the statistics of their small files there.
	indexedSnapshots = 1000
	// sqliteMargin takes the place of clockMargin in expiry. One clock dates a SQLite catalog, and it refuses a write that others have overtaken.
	sqliteMargin = time.Minute
)

// planExpiry says in the task which snapshots go. No write that is under way began before the time began.
func (j Job) planExpiry(ctx context.Context, c *catalog.Catalog, task *Task, quick bool, began time.Time) (err error) {
	margin := clockMargin
	if c.File() != "" {
		margin = sqliteMargin
	}
	task.ExpireBefore = earlier(time.Now().Add(-j.Lakes.Settings.Retention.Snapshots), began.Add(-margin))
	if quick {
		if old, all, err := c.CountSnapshots(ctx, task.ExpireBefore); err != nil {
			return err
		} else if old < max(leastExpiry, all/expiryShare) {
			task.ExpireBefore = time.Time{}
		}
	}
	if task.Thinned, err = c.ThinnableSnapshots(ctx, unthinnedSnapshots); err != nil || len(task.Thinned) == 0 && task.ExpireBefore.IsZero() {
		return err
	}
	readers, unread := j.readers(ctx, len(task.Thinned) > 0)
	if unread != nil {
		// A lake that cannot be read may have readers. They are waited for as long as any is.
		if task.Thinned = nil; !task.ExpireBefore.IsZero() {
			task.ExpireBefore = task.ExpireBefore.Add(-readerGrace)
		}
		return nil
	}
	seen := readers.Seen(task.Lake)
	inUse, err := c.SnapshotAt(ctx, began.Add(-margin))
	task.Thinned = slices.DeleteFunc(task.Thinned, func(id int64) bool { return seen[id] || id >= inUse })
	if err == nil && !task.ExpireBefore.IsZero() {
		task.Needed, err = readers.Needed(ctx, task.Lake, c, task.ExpireBefore.Add(-readerGrace))
	}
	return err
}

// readers leaves out the tables that no deployed script writes. Unless it is asked for all partitions, which takes longer, it has each table's last.
func (j Job) readers(ctx context.Context, allPartitions bool) (readers Readers, err error) {
	for _, name := range j.Lakes.Names() {
		add := func(table catalog.Table, record provenance.Record) {
			if len(record.Tables) > 0 && j.HasWriter(record.Script, assets.NewTable(assets.Lake, name, table.Schema, table.Name)) {
				readers = append(readers, record)
			}
		}
		err := j.Lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) error {
			if !allPartitions {
				last, err := c.LastWrites(ctx)
				for table, write := range last {
					add(table, write.Record)
				}
				return err
			}
			made, err := c.Provenance(ctx)
			for table, partitions := range made {
				for _, stored := range partitions {
					add(table, stored.Record)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return readers, nil
}
