package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// TriggerEvents is the table, or the parameter, by which a script takes a whole batch.
const TriggerEvents = infer.TriggerEvents

// HasParam reports whether main has a parameter of that name.
func (s *Script) HasParam(name string) bool {
	return slices.ContainsFunc(s.Params, func(p Param) bool { return p.Name == name })
}

// ReadsBatches reports whether the script is run once for a batch, rather than once for each record.
func (s *Script) ReadsBatches() bool { return s.UsesTriggerEvents && !s.HasPreprocessor }

// Trigger finds a trigger by its name. It is nil if there is none.
func (d *Deployment) Trigger(name string) *Trigger {
	if i := slices.IndexFunc(d.Triggers, func(t Trigger) bool { return t.Name == name }); i >= 0 {
		return &d.Triggers[i]
	}
	return nil
}

// BrokenCDCFiles lists the trigger files that may name a slot, and were left out of Triggers for their errors.
func (d *Deployment) BrokenCDCFiles() (files []string) {
	for _, problem := range d.Errors() {
		if kinds.All[workspace.TriggerKind(problem.File)].Slots != nil && !slices.ContainsFunc(d.Triggers, func(t Trigger) bool { return t.File == problem.File }) {
			files = append(files, problem.File)
		}
	}
	return slices.Compact(files)
}

// FindTriggers finds the triggers of a path, or of a script, by its full or short name, with or without a kind.
func (d *Deployment) FindTriggers(name string) ([]Trigger, error) {
	name = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(name, ".yaml"), ".yml"), "_trigger")
	var names []string
	for _, spelling := range []func(Trigger) string{
		func(t Trigger) string { return t.Name }, func(t Trigger) string { return t.Path }, func(t Trigger) string { return t.Script },
	} {
		found, spellings := []Trigger{}, map[string]bool{}
		for _, t := range d.Triggers {
			if names = append(names, spelling(t)); strings.HasSuffix("/"+spelling(t), "/"+name) {
				found, spellings[spelling(t)] = append(found, t), true
			}
		}
		if len(spellings) > 1 {
			return nil, diagnostic.InvalidArgument.Errorf("%q could be %s", name, strings.Join(slices.Sorted(maps.Keys(spellings)), " or ")).WithFix("write the full path")
		} else if len(found) > 0 {
			return found, nil
		}
	}
	fix := spelling.Suggest(name, names, "`millrace triggers list` names them")
	return nil, diagnostic.NotFound.Errorf("there is no trigger %q", name).WithFix(fix)
}

// usesTriggerEvents reports whether a script asks for trigger_events.
func (u *unit) usesTriggerEvents() bool {
	if u.Language != DuckDB {
		return u.HasParam(TriggerEvents)
	}
	return u.facts.NamesTriggerEvents
}

// checkTriggers finds trigger files that cannot do what they say for their scripts, or beside each other.
func (c *compiler) checkTriggers() {
	claimed := map[string]string{}
	for _, t := range c.Triggers {
		report := func(severity diagnostic.Severity, line int, message, fix string) {
			c.Problems = append(c.Problems, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, File: t.File, Line: max(line, 1), Severity: severity, Message: message, Fix: fix, Script: t.Script})
		}
		if _, exists := c.Resources[t.Resource]; t.Resource != "" && !exists {
			fix := spelling.Suggest(t.Resource, slices.Collect(maps.Keys(c.Resources)), fmt.Sprintf("add %s.resource.yaml", t.Resource))
			report(diagnostic.Warning, t.ResourceLine, fmt.Sprintf("the workspace has no resource %s", t.Resource), fix)
		}
		kind := kinds.All[t.Kind]
		if kind.Address != nil && t.Enabled {
			claim := kind.Address(t.Spec)
			if first, taken := claimed[claim]; taken {
				report(diagnostic.Error, 1, fmt.Sprintf("%s also has %s", first, claim), "give each trigger its own")
			}
			claimed[claim] = t.File
		}
		if t.Kind == assets.OnEmail && t.Enabled && c.settings.Email.Listen == "" {
			report(diagnostic.Warning, 1, "no mail is received, because the settings have no email section", `add email: {listen: "127.0.0.1:2525"} to millrace.yaml`)
		}
		u := c.units[slices.IndexFunc(c.units, func(u *unit) bool { return u.Path == t.Script })]
		if p := u.Annotations.Partitioned; p != nil && p.IsDynamic() && t.Kind != kinds.HTTP {
			c.fail(u, p.Line, fmt.Sprintf("a batch of the %s trigger has no one key, so this script cannot have dynamic partitions", t.Kind),
				"keep the key as a column, or have this script start a partitioned one for each key")
		}
		if m := u.Managed(); m != nil && m.Strategy.Properties().Replaces && t.Kind != kinds.HTTP {
			c.warn(u, m.Line, fmt.Sprintf("each batch of the %s trigger replaces the whole table", t.Kind), "add append or key=<column> to keep earlier records")
		}
	}
}
