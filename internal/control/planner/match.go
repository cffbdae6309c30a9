package planner

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

// Match finds the scripts, trigger files and schedules of one plan that the next has under other names.
func Match(before, after events.Plan) events.Renames { return match(before, events.Plan{}, after) }

// match also looks among those that earlier deploys removed.
func match(before, removed, after events.Plan) (r events.Renames) {
	r.Scripts = pairUp(scriptIdentities(before), scriptIdentities(removed), scriptIdentities(after))
	// The node that runs a script's deferred tests has that script's path and a suffix, and so goes with it.
	owners := r.Reversed().Scripts
	for _, n := range after.Nodes {
		if at := strings.LastIndex(n.Path, ":"); n.RunsTests && at >= 0 && owners[n.Path[:at]] != "" {
			r.Scripts[owners[n.Path[:at]]+n.Path[at:]] = n.Path
		}
	}
	// The same settings for another script are no sign that a removed trigger is back: a new table needs its own first copy.
	formerTriggers := triggerIdentities(removed, r)
	for i := range formerTriggers {
		formerTriggers[i].settings = ""
	}
	r.Triggers = pairUp(triggerIdentities(before, r), formerTriggers, triggerIdentities(after, events.Renames{}))
	r.Schedules = pairUp(scheduleIdentities(before, r), nil, scheduleIdentities(after, events.Renames{}))
	return r
}

// identity is what a script, a trigger file or a schedule is recognised by. An empty field matches nothing.
type identity struct {
	name, renamedFrom string
	// text stands for the whole content. hash takes its place in a plan of format 1.
	text, hash string
	// settings are a trigger file's, without its script.
	settings string
	// target is what a script writes, or the script that a trigger file or a schedule starts.
	target string
	// likeness is as in events.Node.
	likeness [2]string
}

func same(a, b string) bool { return a != "" && a == b }

func (old identity) sameText(next identity) bool {
	return same(old.text, next.text) || old.text == "" && same(old.hash, next.hash)
}

func (old identity) resembles(next identity) bool {
	return old.sameText(next) || same(old.settings, next.settings) || same(old.target, next.target)
}

// targetOf is the table of a script's materialize line, or zero. A plan of format 1 has it only among the writes.
func targetOf(n events.Node) assets.Asset {
	if i := slices.IndexFunc(n.Writes, func(a assets.Asset) bool { return a.Kind == assets.Lake }); i >= 0 && n.Managed && n.Target == (assets.Asset{}) {
		return n.Writes[i]
	}
	return n.Target
}

func scriptIdentity(n events.Node) identity {
	id := identity{name: n.Path, renamedFrom: n.RenamedFrom, text: n.Text, hash: n.Hash, likeness: n.Likeness}
	if target := targetOf(n); target != (assets.Asset{}) {
		id.target = fmt.Sprint([]assets.Asset{target})
	} else if len(n.Writes) > 0 {
		id.target = fmt.Sprint(n.Writes)
	} else if n.RunsTests {
		id.target = fmt.Sprint("tests of ", n.Triggers)
	}
	return id
}

func scriptIdentities(plan events.Plan) (all []identity) {
	for _, n := range plan.Nodes {
		if !n.RunsTests {
			all = append(all, scriptIdentity(n))
		}
	}
	return all
}

func triggerIdentities(plan events.Plan, r events.Renames) (all []identity) {
	for _, f := range plan.TriggerFiles {
		id := identity{name: f.Name, renamedFrom: f.RenamedFrom, target: path.Ext(f.Name) + " " + r.Script(f.Script)}
		if f.Settings != "" {
			id.text, id.settings = f.Settings+id.target, f.Settings+path.Ext(f.Name)
		}
		all = append(all, id)
	}
	return all
}

func scheduleIdentities(plan events.Plan, r events.Renames) (all []identity) {
	for _, s := range plan.Schedules {
		all = append(all, identity{name: s.Path, text: fmt.Sprintf("%q %q %q %s", r.Script(s.Script), s.Cron, s.Timezone, s.Args), target: r.Script(s.Script)})
	}
	return all
}

// pairing is the search for which new name is which old one.
type pairing struct {
	// current and next hold all the identities before and after, by name.
	current, next map[string]identity
	// pairs holds the new name of each old one that has been settled, and taken those new names.
	pairs map[string]string
	taken set
}

// pairUp gives the new name of each that has one. A renamed_from line decides first, then the text, then the target, then the likeness.
func pairUp(current, removed, next []identity) map[string]string {
	p := pairing{current: byName(current), next: byName(next), pairs: map[string]string{}, taken: set{}}
	all := slices.Concat(current, removed)
	spent := declaredNames(current)
	declares := func(id identity) bool { return id.renamedFrom != "" && !spent[id.renamedFrom] }
	p.pair(all, slices.DeleteFunc(slices.Clone(next), func(id identity) bool { return !declares(id) }), func(old, id identity) bool {
		heir, exists := p.next[old.name]
		return id.renamedFrom == old.name && (!exists || declares(heir) || !old.resembles(heir))
	})
	declared := maps.Clone(p.pairs)

	p.stay(all, identity.sameText)
	for _, olds := range [][]identity{current, removed} {
		// A moved folder may hold several scripts with one text.
		p.pair(olds, next, func(old, id identity) bool { return old.sameText(id) && path.Base(old.name) == path.Base(id.name) })
		p.pair(olds, next, identity.sameText)
		p.stay(olds, identity.resembles)
		for _, alike := range []func(old, id identity) bool{
			func(old, id identity) bool { return old.renamedFrom == id.name },
			func(old, id identity) bool { return same(old.settings, id.settings) },
			func(old, id identity) bool {
				return same(old.target, id.target) && path.Base(old.name) == path.Base(id.name)
			},
			func(old, id identity) bool { return same(old.target, id.target) },
		} {
			p.pair(olds, next, func(old, id identity) bool { return alike(old, id) && p.isVacant(id.name) && p.isGone(old.name) })
		}
	}

	for old, name := range provenance.PairByLikeness(
		likenesses(all, func(old string) bool { return p.pairs[old] == "" && p.isGone(old) }),
		likenesses(next, func(name string) bool { return !p.taken[name] && p.isVacant(name) }),
	) {
		p.pairs[old], p.taken[name] = name, true
	}
	// An inferred rename holds only if the old name is gone, or has gone to another by a rename that holds.
	for dropped := true; dropped; {
		dropped = false
		for old, name := range p.pairs {
			if declared[old] == "" && !p.isGone(old) {
				delete(p.pairs, old)
				delete(p.taken, name)
				dropped = true
			}
		}
	}
	maps.DeleteFunc(p.pairs, func(old, name string) bool { return old == name })
	return p.pairs
}

func likenesses(all []identity, counts func(name string) bool) map[string][2]string {
	named := map[string][2]string{}
	for _, id := range all {
		if counts(id.name) {
			named[id.name] = id.likeness
		}
	}
	return named
}

func byName(all []identity) map[string]identity {
	named := map[string]identity{}
	for _, id := range all {
		named[id.name] = id
	}
	return named
}

// declaredNames lists the names in renamed_from lines. Once deployed, such a line has done its work, and may stay or be copied.
func declaredNames(all []identity) set {
	names := set{}
	for _, id := range all {
		names[id.renamedFrom] = true
	}
	return names
}

func (p pairing) isGone(name string) bool { return p.next[name].name == "" || p.taken[name] }

func (p pairing) isVacant(name string) bool { return p.current[name].name == "" || p.pairs[name] != "" }

// stay settles those that keep their names.
func (p pairing) stay(olds []identity, alike func(old, id identity) bool) {
	for _, old := range olds {
		if id, exists := p.next[old.name]; exists && p.pairs[old.name] == "" && !p.taken[old.name] && alike(old, id) {
			p.pairs[old.name], p.taken[old.name] = old.name, true
		}
	}
}

// pair settles each two that are like each other, and like no other that is unsettled.
func (p pairing) pair(olds, next []identity, alike func(old, id identity) bool) {
	next = slices.DeleteFunc(slices.Clone(next), func(id identity) bool { return p.taken[id.name] })
	found, claims := map[string][]string{}, map[string]int{}
	for _, old := range olds {
		if p.pairs[old.name] != "" {
			continue
		}
		for _, id := range next {
			if alike(old, id) {
				found[old.name] = append(found[old.name], id.name)
				claims[id.name]++
			}
		}
	}
	for old, names := range found {
		if len(names) == 1 && claims[names[0]] == 1 {
			p.pairs[old], p.taken[names[0]] = names[0], true
		}
	}
}
