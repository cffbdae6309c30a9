package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/protocol/events"
)

const (
	// renamesKept is how many deploys' renames are remembered, for the reports and the journal entries that use earlier names.
	renamesKept = 100
	// removedKept is how long a removed script that left no cursor, input or table is recognised if it returns.
	removedKept = 30 * 24 * time.Hour
)

// names is what is remembered of earlier names.
type names struct {
	Renames []events.Renamed `json:"renames,omitempty"`
	// RemovedScripts and RemovedTriggers are as they were last deployed.
	RemovedScripts  map[string]removedScript      `json:"removed_scripts,omitempty"`
	RemovedTriggers map[string]events.TriggerFile `json:"removed_triggers,omitempty"`
	// FirstNames has an entry for each trigger file whose source positions and broker session are kept under another name than its own.
	FirstNames map[string]string `json:"first_names,omitempty"`
	// FirstPaths is the same for scripts, whose webhooks' run ids are derived from it.
	FirstPaths map[string]string `json:"first_paths,omitempty"`
}

type removedScript struct {
	events.Node
	At time.Time `json:"at"`
}

// RenamesOf gives the renames that a deploy of the plan makes. The leader logs them with the plan.
func (p *Planner) RenamesOf(plan events.Plan) *events.Renames {
	// A rollback undoes even a rename that only a renamed_from line could show.
	if last := len(p.Names.Renames) - 1; last >= 0 && p.Names.Renames[last].After == p.Plan.Deployment && p.Names.Renames[last].Before == plan.Deployment {
		return p.withDisplaced(p.Names.Renames[last].Reversed())
	}
	removed := events.Plan{TriggerFiles: slices.Collect(maps.Values(p.Names.RemovedTriggers))}
	for _, script := range p.Names.RemovedScripts {
		// Once its table is released or dropped, a script like it with another target is a new one.
		if p.Kept[targetOf(script.Node)] == nil {
			script.Likeness = [2]string{}
		}
		removed.Nodes = append(removed.Nodes, script.Node)
	}
	return p.withDisplaced(match(p.Plan, removed, plan))
}

// withDisplaced gives a name of its own to whatever had a name that a rename takes, so that its state is kept too.
func (p *Planner) withDisplaced(r events.Renames) *events.Renames {
	displace := func(renames map[string]string, exists func(name string) bool) {
		for _, name := range slices.Collect(maps.Values(renames)) {
			if renames[name] == "" && exists(name) {
				renames[name] = unusedName(name, exists)
			}
		}
	}
	displace(r.Scripts, func(script string) bool {
		return p.graph.vertices[script] != nil || p.Nodes[script] != nil || p.Names.RemovedScripts[script].Path != ""
	})
	displace(r.Triggers, func(name string) bool {
		return p.graph.triggerFiles[name] != nil || p.Sources[name].Sequence > 0 || p.Names.RemovedTriggers[name].Name != ""
	})
	return &r
}

func unusedName(name string, exists func(string) bool) string {
	for i := 1; ; i++ {
		if unused := fmt.Sprintf("%s~%d", name, i); !exists(unused) {
			return unused
		}
	}
}

// RenamesSince lists the renames that took effect after a log position, oldest first.
func (p *Planner) RenamesSince(position uint64) []events.Renamed {
	return slices.DeleteFunc(slices.Clone(p.Names.Renames), func(r events.Renamed) bool { return r.Position <= position })
}

// HasMoved reports whether a trigger file, as it was at a log position, has since lost its name or its source.
func (p *Planner) HasMoved(file events.TriggerFile, since uint64) bool {
	now := p.graph.triggerFiles[file.Name]
	return now == nil || now.Source != file.Source || slices.ContainsFunc(p.RenamesSince(since), func(r events.Renamed) bool { return r.Triggers[file.Name] != "" })
}

// rename moves all that is kept under a name, the current plan included, to the new one.
func (p *Planner) rename(r events.Renames, next string) {
	if r.IsZero() {
		return
	}
	renamed := events.Renamed{Renames: r, Position: p.Position, Before: p.Plan.Deployment, After: next}
	p.Names.Renames = append(slices.Clip(p.Names.Renames[max(0, len(p.Names.Renames)+1-renamesKept):]), renamed)
	p.effects.Renames = append(p.effects.Renames, renamed)
	p.renameInPlan(r)
	p.renameScripts(r)
	p.renameTriggers(r)
	moveKeys(p.Ticks, r.Schedules)
	moveKeys(p.Streaks, r.Schedules)
	p.rebuildGraph()
}

// moveKeys moves all the entries at once, so that two keys may be swapped.
func moveKeys[V any](m map[string]V, renames map[string]string) {
	moved := map[string]V{}
	for old, name := range renames {
		if value, exists := m[old]; exists {
			moved[name] = value
		}
	}
	for old, name := range renames {
		delete(m, old)
		delete(m, name)
	}
	maps.Copy(m, moved)
}

func mapped[T any](list []T, change func(T) T) (changed []T) {
	for _, item := range list {
		changed = append(changed, change(item))
	}
	return changed
}

func (p *Planner) renameInPlan(r events.Renames) {
	renameFile := func(f events.TriggerFile) events.TriggerFile {
		f.Name, f.Source, f.Script = r.Trigger(f.Name), r.Trigger(f.Source), r.Script(f.Script)
		return f
	}
	p.Plan.Nodes = mapped(p.Plan.Nodes, func(n events.Node) events.Node { n.Path = r.Script(n.Path); return n })
	p.Plan.TriggerFiles = mapped(p.Plan.TriggerFiles, renameFile)
	p.Plan.Schedules = mapped(p.Plan.Schedules, func(s events.Schedule) events.Schedule {
		s.Path, s.Script = r.Schedule(s.Path), r.Script(s.Script)
		return s
	})
	moveKeys(p.Names.RemovedScripts, r.Scripts)
	for path, script := range p.Names.RemovedScripts {
		script.Path = path
		p.Names.RemovedScripts[path] = script
	}
	moveKeys(p.Names.RemovedTriggers, r.Triggers)
	for name, file := range p.Names.RemovedTriggers {
		p.Names.RemovedTriggers[name] = renameFile(file)
	}
}

func (p *Planner) renameScripts(r events.Renames) {
	p.moveFirstNames(&p.Names.FirstPaths, r.Scripts)
	moveKeys(p.Nodes, r.Scripts)
	moveKeys(p.Health.Incidents, r.Scripts)
	moveKeys(p.LearnedEdges, r.Scripts)
	// A concurrency limit's key is the script's path, unless it names one.
	moveKeys(p.LimitWindows, r.Scripts)
	for producer, subscribers := range p.LearnedEdges {
		p.LearnedEdges[producer] = mapped(subscribers, r.Script)
	}
	for _, n := range p.Nodes {
		if n.BlockedBy != nil {
			n.BlockedBy = new(r.Run(*n.BlockedBy))
		}
		renameWork(slices.Concat(n.waiting(), n.AwaitingInputs, cmp.Or(n.Refresh, &refresh{}).Pages), r)
	}
	moveKeys(p.Arrivals, r.Scripts)
	for _, a := range p.Arrivals {
		a.Steps = mapped(a.Steps, func(s step) step { s.Chain = mapped(s.Chain, r.Script); return s })
	}
	p.Spans = mapped(p.Spans, func(s span) span { s.Chain = mapped(s.Chain, r.Script); return s })
	for _, unfinished := range p.Runs {
		if r.Scripts[unfinished.Script] != "" {
			unfinished.DeployedAs = cmp.Or(unfinished.DeployedAs, unfinished.Script)
		}
		unfinished.Run, unfinished.LimitKey = r.Run(unfinished.Run), r.Script(unfinished.LimitKey)
	}
	for _, req := range p.Requests {
		moveKeys(req.Args, r.Scripts)
		moveKeys(req.FailedUpstream, r.Scripts)
		for script, failed := range req.FailedUpstream {
			req.FailedUpstream[script] = r.Script(failed)
		}
	}
	for name, l := range p.Lakes {
		l.Reported = mapped(l.Reported, func(c events.Commit) events.Commit { c.Script = r.Script(c.Script); return c })
		p.Lakes[name] = l
	}
	for _, k := range p.Kept {
		k.Loader.Path, k.TriggerFiles = r.Script(k.Loader.Path), mapped(k.TriggerFiles, r.Trigger)
	}
}

func renameWork(all []*work, r events.Renames) {
	for _, w := range all {
		if w.Inputs = r.Inputs(w.Inputs); w.Continues != nil {
			w.Continues = new(r.Run(*w.Continues))
		}
		renameWork(w.Fallback, r)
	}
}

// moveFirstNames has each renamed script or trigger file keep the name that it had first.
func (p *Planner) moveFirstNames(firstNames *map[string]string, renames map[string]string) {
	ensureMap(firstNames)
	first := *firstNames
	for old := range renames {
		first[old] = cmp.Or(first[old], old)
	}
	moveKeys(first, renames)
	for old := range renames {
		// Another that takes the old name must not share what is kept under it.
		if first[old] == "" {
			first[old] = fmt.Sprintf("%s@%d", old, p.Position)
		}
	}
	maps.DeleteFunc(first, func(name, firstName string) bool { return name == firstName })
}

// FirstPath gives a name for a script that no rename changes, and that no other script has had.
func (p *Planner) FirstPath(script string) string { return cmp.Or(p.Names.FirstPaths[script], script) }

func (p *Planner) renameTriggers(r events.Renames) {
	if len(r.Triggers) == 0 {
		return
	}
	p.moveFirstNames(&p.Names.FirstNames, r.Triggers)
	moveKeys(p.Paused, r.Triggers)
	// A broker's source has its trigger file's name. A CDC source is named by its slot, and knows its triggers by name.
	moveKeys(p.Sources, r.Triggers)
	moveKeys(p.SourceStates, r.Triggers)
	for source, progress := range p.Sources {
		progress.Resyncs, progress.Members, progress.Tables = byNewTrigger(progress.Resyncs, r), byNewTrigger(progress.Members, r), byNewTrigger(progress.Tables, r)
		progress.State = renamedState(source, progress.State, r)
		p.Sources[source] = progress
	}
	for source, s := range p.SourceStates {
		moveKeys(s.ResyncsNeeded, r.Triggers)
		for name, needed := range s.ResyncsNeeded {
			needed.Detail = strings.ReplaceAll(needed.Detail, needed.Trigger, name)
			needed.Source, needed.Trigger = source, name
			s.ResyncsNeeded[name] = needed
		}
	}
}

// byNewTrigger leaves the map as it is, since a running source may share it.
func byNewTrigger[V any](old map[string]V, r events.Renames) map[string]V {
	moved := maps.Clone(old)
	moveKeys(moved, r.Triggers)
	return moved
}

func renamedState(source string, state []byte, r events.Renames) []byte {
	if kind, _, _ := kinds.SlotOf(source); kind != "" && state != nil && len(r.Triggers) > 0 {
		return kinds.All[kind].Slots.RenameTriggers(state, r.Trigger)
	}
	return state
}

// moveSlots follows a replication slot whose resource has another path, as it has when its folder is moved.
// The source finds out for itself if that leads to another server. It must be called before the plan is replaced.
func (p *Planner) moveSlots(next events.Plan) {
	moved := map[string]string{}
	for _, file := range next.TriggerFiles {
		old := p.Names.RemovedTriggers[file.Name]
		if current := p.graph.triggerFiles[file.Name]; current != nil {
			old = *current
		}
		_, _, slot := kinds.SlotOf(file.Source)
		_, _, oldSlot := kinds.SlotOf(old.Source)
		stillRead := slices.ContainsFunc(next.TriggerFiles, func(f events.TriggerFile) bool { return f.Source == old.Source })
		if same(slot, oldSlot) && !stillRead && p.Sources[file.Source].Sequence == 0 && !slices.Contains(slices.Collect(maps.Values(moved)), file.Source) {
			moved[old.Source] = file.Source
		}
	}
	moveKeys(p.Sources, moved)
	moveKeys(p.SourceStates, moved)
	p.Plan.TriggerFiles = mapped(p.Plan.TriggerFiles, func(f events.TriggerFile) events.TriggerFile { f.Source = cmp.Or(moved[f.Source], f.Source); return f })
}

// underPresentNames gives a delivery from a source that started before a rename, and hands off what it holds as it stops.
func (p *Planner) underPresentNames(e events.Delivered) *events.Delivered {
	if e.NamesAsOf == 0 {
		return &e
	}
	for _, r := range p.RenamesSince(e.NamesAsOf) {
		e.Source, e.Step.State = r.Trigger(e.Source), renamedState(e.Source, e.Step.State, r.Renames)
		e.Step.Members, e.Step.Tables = byNewTrigger(e.Step.Members, r.Renames), byNewTrigger(e.Step.Tables, r.Renames)
		e.Items = mapped(e.Items, func(item events.Delivery) events.Delivery {
			item.Script, item.Batch.Trigger = r.Script(item.Script), r.Trigger(item.Batch.Trigger)
			// Two scripts may have swapped names while the trigger file stayed as it was.
			if file := p.graph.triggerFiles[item.Batch.Trigger]; file != nil {
				item.Script = file.Script
			}
			return item
		})
	}
	return &e
}

// lossUnderPresentNames gives lost commits and their runs, which the journal has under the names of their time.
func (p *Planner) lossUnderPresentNames(loss events.CatalogLoss) *events.CatalogLoss {
	loss.Runs = maps.Clone(loss.Runs)
	for _, r := range p.Names.Renames {
		loss.Commits = mapped(loss.Commits, func(c events.Commit) events.Commit {
			if c.Position < r.Position {
				c.Script = r.Script(c.Script)
			}
			return c
		})
		for id, old := range loss.Runs {
			if old.Position < r.Position {
				loss.Runs[id] = r.Run(old)
			}
		}
	}
	return &loss
}

// noteRemoved remembers what the next plan lacks, so that it is recognised if it returns under another name.
func (p *Planner) noteRemoved(next events.Plan) {
	ensureMap(&p.Names.RemovedScripts)
	ensureMap(&p.Names.RemovedTriggers)
	for _, n := range p.Plan.Nodes {
		p.Names.RemovedScripts[n.Path] = removedScript{n, p.now}
	}
	for _, n := range next.Nodes {
		delete(p.Names.RemovedScripts, n.Path)
	}
	for _, file := range p.Plan.TriggerFiles {
		if _, hasRead := p.Sources[file.Source]; hasRead || p.Paused[file.Name] {
			p.Names.RemovedTriggers[file.Name] = file
		}
	}
	for _, file := range next.TriggerFiles {
		delete(p.Names.RemovedTriggers, file.Name)
	}
	for path, script := range p.Names.RemovedScripts {
		if p.now.Sub(script.At) > removedKept && !p.Nodes[path].hasLiveState() && p.Kept[targetOf(script.Node)] == nil {
			delete(p.Names.RemovedScripts, path)
			delete(p.Nodes, path)
		}
	}
}

func (n *node) hasLiveState() bool {
	return n != nil && (n.Cursor != nil || n.Refresh != nil || len(n.Inbox)+len(n.PendingRuns)+len(n.AwaitingInputs)+len(n.Active) > 0)
}
