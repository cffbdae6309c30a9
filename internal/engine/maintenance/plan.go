package maintenance

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// A quick run expires snapshots once there are leastExpiry of them, and they are one in expiryShare of all, since expiry reads them all.
	leastExpiry, expiryShare = 200, 10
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
		if old, all, err := c.CountSnapshots(ctx, task.ExpireBefore); err != nil || old < max(leastExpiry, all/expiryShare) {
			task.ExpireBefore = time.Time{}
			return err
		}
	}
	if readers, unread := j.readers(ctx); unread != nil {
		// A lake that cannot be read may have readers. They are waited for as long as any is.
		task.ExpireBefore = task.ExpireBefore.Add(-readerGrace)
	} else {
		task.Needed, err = readers.Needed(ctx, task.Lake, c, task.ExpireBefore.Add(-readerGrace))
	}
	return err
}

// readers are the tables whose next refresh may be incremental, and that a deployed script writes.
func (j Job) readers(ctx context.Context) (readers Readers, err error) {
	for _, name := range j.Lakes.Names() {
		err := j.Lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) error {
			last, err := c.LastWrites(ctx)
			for table, write := range last {
				if write.Plan != nil && j.HasWriter(write.Script, assets.NewTable(assets.Lake, name, table.Schema, table.Name)) {
					readers = append(readers, write.Record)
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
