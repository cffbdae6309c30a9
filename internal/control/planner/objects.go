package planner

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// An append takes the objects of one look together, up to maxGroupObjects in a run, if it has never succeeded, they are over manyObjects, or they match several of its triggers.
const (
	manyObjects     = 100
	maxGroupObjects = 10_000
)

// Objects lists the keys and globs that trigger scripts, and those that scripts read.
func (p *Planner) Objects() (triggers, reads []assets.Asset) {
	isOther := func(a assets.Asset) bool { return a.Kind != assets.Object }
	for _, v := range p.graph.ranked {
		reads = append(reads, v.Reads...)
	}
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(p.graph.exact), assets.Compare), isOther), slices.DeleteFunc(reads, isOther)
}

// NeedsCopy reports whether a subscriber loads each version of an object. A replace reads only what is there when it runs.
func (p *Planner) NeedsCopy(object assets.Asset) bool {
	return slices.ContainsFunc(p.graph.subscribers(object), func(v *vertex) bool { return !v.Replaces })
}

func (p *Planner) objectsObserved(e *events.ObjectsObserved) {
	p.effects.Objects = append(p.effects.Objects, e.Objects...)
	writer, changes := p.outsideWriter(e.Watching), map[string][]events.ObjectChange{}
	for _, change := range e.Objects {
		if !change.Deleted {
			p.noteProduced(writer, change.Asset)
		}
		if landing, followed := p.Landings[change.Asset]; followed && change.Copy != "" && !change.Deleted {
			p.Landings[change.Asset] = events.Landing{Since: landing.Since, Latest: &change.Version}
		}
		for _, v := range p.graph.subscribers(change.Asset) {
			changes[v.Path] = append(changes[v.Path], change)
		}
	}
	for _, script := range sortedKeys(changes) {
		v := p.graph.vertices[script]
		live := e.Starts && strings.HasPrefix(v.scriptPath(), e.Prefix)
		first := v.triggerOf(changes[script][0].Asset)
		several := slices.ContainsFunc(changes[script], func(c events.ObjectChange) bool { return v.triggerOf(c.Asset) != first })
		grouped := v.Managed && !v.Replaces && !v.Mirrors && !v.JoinsAll && (p.node(script).RanHash == "" || len(changes[script]) > manyObjects || several)
		for _, change := range changes[script] {
			p.receive(writer, v, change, live, grouped)
		}
		p.traceArrival(v, changes[script])
		p.markDirty(script)
	}
}

// receive gives a subscriber the work that follows from another program's change to an object.
func (p *Planner) receive(writer *run, v *vertex, change events.ObjectChange, live, grouped bool) {
	trigger := v.triggerOf(change.Asset)
	key, named := trigger.PartitionIn(change.Asset)
	asVersion := !v.Replaces
	if !change.Deleted && !change.Returned {
		p.noteGiven(v, change.Version)
	}
	switch {
	case asVersion && (change.Deleted || change.Returned):
		return
	case v.Partitioned == nil:
	case change.Deleted && (!named || v.Partitioned.Deletes != "apply"):
		// Sources get purged, and a partition that ran again would lose its rows.
		return
	case named:
		if v.Partitioned.CheckKey(key) != nil {
			return
		}
	case !v.hasPeriods():
		return
	case !live:
		// A command names the partition that the object is for. The present one only needs to catch up, if it has been made.
		if !p.node(v.Path).Materialized.overlaps(PartitionOf(v.Partitioned.PeriodAt(p.now), false)) {
			return
		}
		asVersion = false
	}
	for _, item := range p.workForChange(writer, v, change.Asset) {
		if !asVersion {
			p.addChange(v.Path, item)
			continue
		}
		// A fixed key that a sender overwrites unattended holds its next delivery, which corrects nothing.
		item.Version, item.Corrects = &change.Version, !live || trigger.IsPattern()
		if grouped && p.groupObject(v, trigger, item) || p.combineVersions(v, item) {
			continue
		}
		p.enqueueVersion(v, p.newWork(*item))
	}
}

// groupObject adds an item's version to the last item of the inbox, and reports whether it could. The script must read what each matches, and one must be a glob.
func (p *Planner) groupObject(v *vertex, trigger assets.Asset, item *work) bool {
	n := p.node(v.Path)
	if len(n.Inbox) == 0 || n.BlockedBy != nil || n.Inbox[0].HasFailed || !slices.Contains(v.Reads, trigger) {
		return false
	}
	last := n.Inbox[len(n.Inbox)-1]
	if last.Since != p.Position || last.OrderingKey != item.OrderingKey || len(last.With)+1 >= maxGroupObjects {
		return false
	}
	if other := v.triggerOf(last.Version.Asset); !slices.Contains(v.Reads, other) || !other.IsPattern() && !trigger.IsPattern() {
		return false
	}
	last.With, last.Grouped = append(last.With, *item.Version), true
	return true
}

// halveGroup leaves a run that has failed on several objects with the first half of them, so that it comes down to the bad one.
func (p *Planner) halveGroup(r *run) bool {
	n := p.Nodes[r.Script]
	if r.Item == 0 || len(n.Inbox) == 0 || !n.Inbox[0].Grouped || len(r.With) == 0 {
		return false
	}
	head, half := n.Inbox[0], (len(r.With)-1)/2
	rest := p.newWork(*head)
	rest.Version, rest.With, rest.Continues, rest.HasFailed, rest.FullRefresh = &r.With[half], r.With[half+1:], nil, false, false
	rest.Trigger = &jobs.Trigger{Asset: rest.Version.Asset}
	p.retain(rest.Requests)
	r.With, head.With = r.With[:half:half], r.With[:half:half]
	n.Inbox = slices.Insert(n.Inbox, 1, rest)
	return true
}

// isCorrected reports whether another program has sent again the object of the first item.
func (n *node) isCorrected() bool {
	head := n.Inbox[0]
	return head.Version.Outside && len(head.With) == 0 && slices.ContainsFunc(n.Inbox[1:], func(w *work) bool {
		return w.Corrects && w.OrderingKey == head.OrderingKey && w.loads(*head.Version)
	})
}

// queuedObjects lists, in order, the objects in the inbox of a loader that reads several keys or globs. It takes each in its turn.
func (p *Planner) queuedObjects(script string) (objects []assets.Asset) {
	v := p.graph.vertices[script]
	if v == nil || !v.Managed || v.Replaces || len(slices.DeleteFunc(slices.Clone(v.Reads), func(read assets.Asset) bool { return read.Kind != assets.Object })) < 2 {
		return nil
	}
	for _, item := range p.Nodes[script].Inbox {
		objects = append(objects, item.Version.Asset)
		for _, version := range item.With {
			objects = append(objects, version.Asset)
		}
	}
	slices.SortFunc(objects, assets.Compare)
	return slices.Compact(objects)
}

// givenSince takes a loader of release 0.1, which has no such record, to have got all that landed.
func (n *node) givenSince(triggers []assets.Asset) map[assets.Asset]time.Time {
	if n.GivenSince != nil {
		return n.GivenSince
	}
	since := map[assets.Asset]time.Time{}
	for _, trigger := range triggers {
		if n.HasLoaded || len(n.Inbox) > 0 {
			since[trigger] = time.Time{}
		}
	}
	return since
}

func (p *Planner) noteGiven(v *vertex, version jobs.Version) {
	n := p.node(v.Path)
	if n.GivenSince = n.givenSince(v.Triggers); v.Replaces {
		clear(n.GivenSince)
	} else {
		n.addGiven(map[assets.Asset]time.Time{v.triggerOf(version.Asset): version.At})
	}
}

func (n *node) addGiven(given map[assets.Asset]time.Time) {
	for trigger, at := range given {
		if since, known := n.GivenSince[trigger]; !known || at.Before(since) {
			ensureMap(&n.GivenSince)
			n.GivenSince[trigger] = at
		}
	}
}

func (p *Planner) tablesChanged(v *vertex) (last time.Time) {
	for _, trigger := range v.Triggers {
		changed := []assets.Asset{trigger}
		if trigger.Kind != assets.Object && trigger.IsPattern() {
			changed = slices.DeleteFunc(slices.Collect(maps.Keys(p.Changes)), func(table assets.Asset) bool { return !trigger.Matches(table) })
		}
		for _, table := range changed {
			if at := p.Changes[table].At; table.Kind != assets.Object && at.After(last) {
				last = at
			}
		}
	}
	return last
}
