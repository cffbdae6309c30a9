package deploy

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/sql/owntable"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Managed gives the script's materialize line, or nil unless Millrace makes that write.
func (s *Script) Managed() *assets.Materialize {
	if m := s.Annotations.Materialize; m != nil && !m.Manual {
		return m
	}
	return nil
}

// define works out what decides a managed script's rows. Comments, layout and the other annotations do not.
func (u *unit) define() {
	if u.Managed() == nil {
		return
	}
	var parts []string
	for _, param := range sqltext.Declarations(u.source) {
		parts = append(parts, param.Name, param.Type, param.Default)
	}
	sources := []string{u.source}
	for _, snippet := range u.prelude {
		sources = append(sources, snippet.SQL)
	}
	for _, source := range sources {
		tokens, _ := sqltext.Tokenize(source) // An unclosed token is among the script's errors.
		tokens = slices.DeleteFunc(tokens, func(t sqltext.Token) bool { return t.Kind == sqltext.Comment })
		for _, token := range tokens {
			parts = append(parts, token.Text)
		}
		u.Volatile = u.Volatile || tokens.IsVolatile()
	}
	u.Definition = digest(parts)
	u.Volatile = u.Volatile || u.facts.ReadsUnknown || u.facts.CallsLakeMacro || slices.ContainsFunc(u.Reads, func(read assets.Asset) bool { return !hasVersions(read) })
	u.RefreshObstacle = u.findRefreshObstacle()
}

// Present gives a managed script's side of the comparison with its table's provenance.
func (d *Deployment) Present(s *Script) provenance.Present {
	now := provenance.Present{Definition: s.Definition, Shape: provenance.ShapeOf(*s.Managed(), s.Annotations.Partitioned), Arguments: []string{""}}
	for _, schedule := range d.Schedules {
		if schedule.Script == s.Path {
			now.Arguments = append(now.Arguments, s.HashArguments(schedule.Args))
		}
	}
	return now
}

// Provenance starts the record of a managed write. The inputs are added as they are read.
func (d *Deployment) Provenance(s *Script, partition string, args jobs.Args) *provenance.Record {
	now, arguments := d.Present(s), s.HashArguments(args)
	return &provenance.Record{
		Script: s.Path, Partition: partition, Definition: now.Definition, Shape: now.Shape, Unversioned: s.Volatile,
		Inputs: d.hashInputs(s), Mirror: d.IsMirror(s), TablePerPartition: s.Managed().Target.IsPattern(),
		Arguments: arguments, ByHand: !slices.Contains(now.Arguments, arguments),
	}
}

func (d *Deployment) hashInputs(s *Script) string {
	var names []string
	for _, input := range slices.Concat(s.Triggers, s.Reads) {
		if !s.Managed().Target.Overlaps(input) {
			names = append(names, input.String())
		}
	}
	for _, t := range d.Triggers {
		if t.Script == s.Path {
			names = append(names, t.Settings)
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return digest(slices.Compact(names))
}

// HashArguments is empty if there are none. It leaves out those that the script does not take, and the one that names its partition.
func (s *Script) HashArguments(args jobs.Args) string {
	args = maps.Clone(args)
	maps.DeleteFunc(args, func(name string, _ json.RawMessage) bool {
		return s.NamesPartition(name) || !slices.ContainsFunc(s.Params, func(p Param) bool { return strings.EqualFold(p.Name, name) })
	})
	if len(args) == 0 {
		return ""
	}
	text, _ := json.Marshal(args) // They came as JSON.
	return digest([]string{string(text)})
}

// NamesPartition reports whether an argument is where a partitioned script finds its key.
func (s *Script) NamesPartition(argument string) bool {
	p := s.Annotations.Partitioned
	if p == nil {
		return false
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(p.Key, "$."), ".")
	return argument == "partition" || argument == first
}

// ReadsOwnTable reports whether a managed script reads the table that it writes, so that each run builds on the last.
func (s *Script) ReadsOwnTable() bool {
	m := s.Managed()
	return m != nil && slices.ContainsFunc(s.Reads, func(read assets.Asset) bool { return owntable.Substitutes(m.Target, m.Strategy)[read] != "" })
}

// LastInputWins reports whether an input overwrites the rows of those that were loaded before it, and may be loaded again to that end.
func (s *Script) LastInputWins() bool {
	m := s.Managed()
	return m != nil && !m.Strategy.Properties().Appends && m.OrderBy == "" && !s.ReadsOwnTable()
}

// Recomputes reports whether each run makes the script's table, or its partition, from the present inputs alone.
func (s *Script) Recomputes() bool {
	return s.Managed() != nil && s.Managed().Strategy.Properties().Replaces && !s.ReadsOwnTable()
}
