package staleness

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
)

// SharedObjects describes the objects under a key or a glob that are for no one partition: all but those that a partitioned script lands.
type SharedObjects struct {
	Newest time.Time
	// Only says that there are no others.
	Only bool
}

// mayHaveRowsOf reports whether a change to what all partitions read may be one to the rows of this one.
func (f Facts) mayHaveRowsOf(key string, read assets.Asset) bool {
	shared := f.Filtered[read]
	return shared.Only && f.Script.Annotations.Partitioned.Deletes != "ignore" || shared.Newest.After(f.Partitions[key].StartedAt)
}

// changedObject describes a change to an object that a replace names by its partition, or that a replace or a merge filters by that. It is empty if there is none.
func (f Facts) changedObject(key string) string {
	if len(f.Present.Objects) == 0 || f.Script.Annotations.Partitioned == nil || f.RanSince {
		return ""
	}
	d, _ := f.differences(key)
	if !f.Script.Managed().Strategy.Properties().Replaces {
		// A merge reads only what is new to it, so its provenance cannot be compared with all that is there.
		d.Inputs = slices.DeleteFunc(slices.Clone(f.Script.Reads), func(read assets.Asset) bool {
			started := f.Partitions[key].StartedAt
			return started.IsZero() || !f.Filtered[read].Newest.After(started)
		})
	}
	for _, input := range d.Inputs {
		switch {
		case input.Kind != assets.Object || slices.ContainsFunc(f.Planner.Changing, input.Overlaps):
		case slices.Contains(f.Script.Reads, input) && !f.mayHaveRowsOf(key, input):
		case f.Present.Objects[input] != leader.NoObjects:
			return fmt.Sprintf("%s changed", input)
		case f.Script.Annotations.Partitioned.Deletes != "ignore":
			return f.describeDeleted(input)
		}
	}
	return ""
}

// deletedObject finds a key or a glob that a replace's partition was made from, and that has no object left. No run can make that partition again.
func (f Facts) deletedObject(key string) (input assets.Asset, found bool) {
	if len(f.Present.Objects) == 0 || f.RanSince || !f.Script.Managed().Strategy.Properties().Replaces || f.tableMissing() {
		return input, false
	}
	d, _ := f.differences(key)
	for _, input := range d.Inputs {
		if input.Kind == assets.Object && f.Present.Objects[input] == leader.NoObjects {
			return input, true
		}
	}
	return input, false
}

// ignoresDeletion reports whether a partition keeps its rows though its own files are gone, even if a run of it has failed or is due.
func (f Facts) ignoresDeletion(key string) bool {
	input, deleted := f.deletedObject(key)
	p := f.Script.Annotations.Partitioned
	return deleted && p != nil && p.Deletes == "ignore" && !slices.Contains(f.Script.Reads, input)
}

func (f Facts) describeDeleted(input assets.Asset) string {
	if f.Script.Annotations.Partitioned.Deletes == "ignore" {
		return fmt.Sprintf("%s was deleted; put it back", input)
	}
	return fmt.Sprintf("%s was deleted; put it back, or add deletes=ignore to the partitioned line", input)
}

// objectReasons names the first of some partitions whose objects have changed, and the first whose objects are gone.
func (f Facts) objectReasons(stale, deleted []string) (reasons []string) {
	const reason = "%s may be out of date, since %s"
	changed := slices.DeleteFunc(slices.Clone(stale), func(key string) bool { return f.changedObject(key) == "" || slices.Contains(deleted, key) })
	if len(changed) > 0 {
		reasons = append(reasons, fmt.Sprintf(reason, describeKeys(changed), f.changedObject(changed[0])))
	}
	if len(deleted) > 0 {
		input, _ := f.deletedObject(deleted[0])
		reasons = append(reasons, fmt.Sprintf(reason, describeKeys(deleted), f.describeDeleted(input)))
	}
	return reasons
}

// wholeObjectNotes lists the partitions that keep what they saw of an object which they all read.
func (f Facts) wholeObjectNotes() (notes []string) {
	for _, read := range f.Script.Reads {
		present, known := f.Present.Objects[read]
		if !known || f.Script.Annotations.Partitioned == nil || !f.Script.Managed().Strategy.Properties().Replaces {
			continue
		}
		keys := slices.DeleteFunc(f.keys(), func(key string) bool {
			seen := f.Made[key].Objects[read]
			return seen == "" || seen == present || f.mayHaveRowsOf(key, read)
		})
		if len(keys) > 0 {
			notes = append(notes, fmt.Sprintf("%s, which is read whole, changed after it made %s; `pipeline backfill --force` brings past partitions up to date", read, describeKeys(keys)))
		}
	}
	return notes
}
