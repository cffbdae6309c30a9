package staleness

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// cause is one reason why a script's output is out of date, and the command that mends it.
type cause struct {
	reason string
	fix    diagnostic.Action
}

// run is the command that brings the script's folder up to date, and runFrom one that runs the script whatever has changed.
func (f Facts) run() diagnostic.Action { return diagnostic.Run.On(path.Dir(f.Script.Path)) }

func (f Facts) runFrom() diagnostic.Action { return f.run().With("--from", f.Script.Path) }

// differences compares a partition, or with no key the whole table, with the present. known is false if it has no provenance.
func (f Facts) differences(key string) (d provenance.Differences, known bool) {
	made, known := f.Made[key]
	if !known {
		return d, false
	}
	return provenance.Compare(f.Script.Managed().Target, made, f.Present), true
}

// tableCauses says why an unpartitioned replace is not what its script gives now. Any other
// table is the sum of the inputs that it was given, of which the planner keeps count.
func (f Facts) tableCauses() (causes []cause) {
	d, known := f.differences("")
	if !known || f.RanSince {
		return nil
	} else if !f.isRecomputed() {
		return f.viewCauses(d.Inputs)
	}
	add := func(fix diagnostic.Action, format string, args ...any) {
		causes = append(causes, cause{fmt.Sprintf(format, args...), fix})
	}
	if d.Definition || d.Shape {
		add(f.run(), "its rows were made by another query than its script's")
	}
	if d.Arguments && !f.Made[""].ByHand {
		add(f.run(), "its schedule's arguments changed after its last success")
	}
	if d.Overwritten {
		add(f.run(), "its table was written or restored after its last success")
	}
	for _, input := range d.Inputs {
		switch view, followed := f.viewOver(input, f.Script.Triggers); {
		case slices.ContainsFunc(f.Planner.Changing, input.Overlaps), followed && slices.Contains(f.Planner.Changing, view):
		case followed, slices.ContainsFunc(f.Script.Triggers, input.Overlaps):
			add(f.run(), "%s changed after its last success", input)
		default:
			add(f.runFrom(), "%s, which it reads and does not follow, changed after its last success", input)
		}
	}
	return causes
}

// isRecomputed reports whether any one run makes the whole table again.
func (f Facts) isRecomputed() bool {
	return f.Script.Recomputes() && f.Script.Annotations.Partitioned == nil && !f.Script.NeedsEvent
}

// RunReason says why `pipeline run` must run the script for a partition key, which is empty if it has no partitions.
// args are those that the run would get. The reason is empty if only the planner can know of one.
func (f Facts) RunReason(key string, args jobs.Args) string {
	if key != "" && f.Partition(key) != UpToDate {
		return string(f.Partition(key))
	}
	for _, c := range f.tableCauses() {
		if c.fix == f.run() {
			return c.reason
		}
	}
	switch m, made := f.Script.Managed(), f.Made[key]; {
	case m != nil && len(f.Unreadable) > 0:
		return f.Unreadable[0] // Its input may have changed, so it must not be skipped.
	case m == nil || !m.Strategy.Properties().Replaces:
	case (f.Script.Volatile || f.readsUnversionedView()) && len(f.Script.Annotations.On) == 0:
		return "it reads something that has no version"
	case made.ByHand && made.Arguments != f.Script.HashArguments(args) && !slices.ContainsFunc(f.Script.Params, func(p deploy.Param) bool { return p.Object }):
		return "it last ran with other arguments"
	}
	return ""
}

// Orphans gives the status of each managed table that no script makes any more, and that a script of the folder made or reads.
func Orphans(d *deploy.Deployment, folder string, made deploy.LastWrites) (entries []api.AssetStatus) {
	var written, read []assets.Asset
	for _, script := range d.Scripts {
		if written = append(written, script.Writes...); deploy.InFolder(folder, script.Path) {
			read = append(read, script.Reads...)
		}
	}
	for _, table := range slices.SortedFunc(maps.Keys(made), assets.Compare) {
		last := made[table]
		// A script with errors is reported itself, and what it writes is not known.
		broken := d.Scripts[last.Script] != nil && len(d.Scripts[last.Script].Errors) > 0
		if last.Script == "" || broken || slices.ContainsFunc(written, table.Overlaps) || !deploy.InFolder(folder, last.Script) && !slices.ContainsFunc(read, table.Overlaps) {
			continue
		}
		keep := diagnostic.Release.On(table.String())
		entry := api.AssetStatus{Asset: &table, Script: last.Script, Reasons: []string{}, WaitingOn: []string{}, Notes: []string{}, Fix: keep.Command(), Action: keep}
		// Removing a script together with its trigger is no accident, and misleads nobody unless a script still reads the table.
		triggered := slices.ContainsFunc(d.Triggers, func(t deploy.Trigger) bool { return t.Script == last.Script })
		switch script := d.Scripts[last.Script]; {
		case last.Streamed && !triggered && script == nil && !slices.ContainsFunc(read, table.Overlaps):
			entry.State, entry.WaitingOn = api.Waiting, []string{"a script, since its own was removed with its trigger"}
		case last.Source != "" && script != nil && script.WritesEachTable() && script.Managed().Target.MayName(table):
			entry.State, entry.Reasons = api.Stale, []string{"its trigger does not follow " + last.Source + " any more: follow it again, drop the table, or release it to keep it as it is"}
		default:
			entry.State, entry.Reasons = api.Stale, []string{"no script makes it any more: restore the script, drop the table, or release it to keep it as it is"}
		}
		entries = append(entries, entry)
	}
	return entries
}
