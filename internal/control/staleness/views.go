package staleness

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

// viewOver gives the first of some assets that is a view, and reads the table or is that.
func (f Facts) viewOver(table assets.Asset, among []assets.Asset) (view assets.Asset, found bool) {
	i := slices.IndexFunc(among, func(view assets.Asset) bool { return slices.Contains(f.Views[view].Tables, table) })
	if i < 0 {
		return view, false
	}
	return among[i], true
}

func (f Facts) readsUnversionedView() bool {
	return slices.ContainsFunc(f.Script.Reads, func(read assets.Asset) bool { return f.Views[read].Unversioned })
}

// viewCauses names the followed views that have changed since an append or a merge read them.
// The planner, which counts their other inputs, does not hear of a run's write to a table under a view.
func (f Facts) viewCauses(changed []assets.Asset) (causes []cause) {
	if f.Script.NeedsEvent || slices.ContainsFunc(f.Script.Reads, func(read assets.Asset) bool { return read.Kind == assets.Object }) {
		return nil
	}
	for _, input := range changed {
		view, found := f.viewOver(input, f.Script.Triggers)
		reads := f.Views[view].Tables
		if found && !slices.Contains(reads, f.Script.Managed().Target) && !slices.ContainsFunc(f.Planner.Changing, view.Overlaps) {
			causes = append(causes, cause{fmt.Sprintf("%s changed after its last success", input), f.run()})
		}
	}
	return causes
}

// changedBeyondLake describes a change to a table that a partition has read through a view of another lake. It is empty if there is none.
func (f Facts) changedBeyondLake(key string) string {
	if len(f.Views) == 0 || f.RanSince {
		return ""
	}
	d, _ := f.differences(key)
	for _, input := range d.Inputs {
		lake, _, _ := input.Table()
		for _, view := range f.Script.Reads {
			if own, _, _ := view.Table(); own != lake && slices.Contains(f.Views[view].Tables, input) && len(f.Script.ScannedTables()) > 0 {
				return fmt.Sprintf("%s changed, and its rows cannot be followed through the view %s, which is in another lake", input, view)
			}
		}
	}
	return ""
}
