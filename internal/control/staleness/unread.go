package staleness

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

// scannedTables are those of the script as it is now whose changes the leader has looked at.
func (f Facts) scannedTables() []assets.Asset {
	if len(f.Planner.Scanned) == 0 {
		return nil
	}
	return f.Script.ScannedTables()
}

// unread describes a change to a table that touched the partition, and that no run of it has read. It is empty if there is none.
func (f Facts) unread(key string) string {
	for _, table := range f.scannedTables() {
		progress := f.Planner.Scanned[table]
		for _, change := range []events.Unread{progress.Stale[key], progress.All, progress.Failed} {
			ignored := change.OnlyDeletes && f.Script.Annotations.Partitioned.Deletes == "ignore"
			if !ignored && f.Made[key].Seen(f.Script.Managed().Target, table) < change.Snapshot {
				return fmt.Sprintf("%s changed, and %s", table, change.Cause)
			}
		}
	}
	return f.changedBeyondLake(key)
}

// unreadByCause groups the partitions that lack a change. They include those that were never made, and have gained rows.
func (f Facts) unreadByCause(summary *api.PartitionStatus) map[string][]string {
	keys := slices.Clone(summary.Stale)
	for _, table := range f.scannedTables() {
		for key, change := range f.Planner.Scanned[table].Stale {
			if !change.OnlyDeletes && f.Partition(key) == Missing && f.Script.Annotations.Partitioned.CheckKey(key) == nil {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	byCause := map[string][]string{}
	for _, key := range slices.Compact(keys) {
		_, due := slices.BinarySearch(f.Planner.StalePartitions, key)
		if reason := f.unread(key); reason != "" && !due && f.Partition(key) != ScriptChanged {
			byCause[reason] = append(byCause[reason], key)
		}
	}
	return byCause
}

// wholeInputNotes lists the partitions that keep what they saw of a table which is read whole, such as a dimension.
func (f Facts) wholeInputNotes() (notes []string) {
	for _, table := range f.scannedTables() {
		keys := slices.DeleteFunc(f.keys(), func(key string) bool {
			d, _ := f.differences(key)
			return !f.Planner.Scanned[table].Whole || !slices.Contains(d.Inputs, table)
		})
		if len(keys) > 0 {
			notes = append(notes, fmt.Sprintf("%s, which is read whole, changed after it made %s; `pipeline backfill --force` brings past partitions up to date", table, describeKeys(keys)))
		}
	}
	return notes
}
