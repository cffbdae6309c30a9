package deploy

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// MaxScriptBytes bounds a script or a query, whose syntax takes far more memory than its text.
const MaxScriptBytes = 2 << 20

// readScript works out all that a script's own text decides.
func (c *compiler) readScript(item *workspace.Script) *unit {
	u := &unit{
		Script: &Script{Path: item.Path, File: item.File, Language: Language(item.Language), Summary: item.Summary},
		item:   item, triggerLines: map[assets.Asset]int{},
	}
	c.Scripts[u.Path] = u.Script
	content := c.Files[item.File]
	// A script that is too long keeps its annotations, and so its place in the graph.
	u.source = workspace.Text(content[:min(len(content), MaxScriptBytes)])
	var problems []diagnostic.Diagnostic
	// The comments of dbt_project.yml are dbt's own.
	if item.DBT == nil || path.Base(u.File) == workspace.DBTDescriptor {
		u.Annotations, problems = assets.ParseAnnotations(u.source)
	}
	if u.readable = c.checkSize(u) && c.checkEncoding(u); u.readable && u.Language == PostgreSQL {
		u.facts = c.postgreSQLFacts(u)
	} else if u.readable && u.Language == DuckDB {
		u.facts = infer.DuckDB(u.source, c.scopeOf(u))
	} else if u.readable {
		u.facts = c.factsOf(u.File, u.Language)
	}
	c.report(u, problems...)
	c.report(u, u.facts.Problems...)

	u.Node = u.Annotations.Pipeline || u.Annotations.MacrosLine > 0
	u.Tag = cmp.Or(u.Annotations.Tag, item.Tag, jobs.DefaultTag)
	u.Annotations.Timeout.Value = cmp.Or(u.Annotations.Timeout.Value, item.Timeout)
	u.Annotations.Debounce.Value = cmp.Or(u.Annotations.Debounce.Value, item.Debounce)
	u.Limit = item.Limit
	u.Params, u.AnyParams = u.facts.Params, u.facts.AnyParams
	u.HasPreprocessor, u.PreprocessorParams, u.UsesTriggerEvents = u.facts.HasPreprocessor, u.facts.PreprocessorParams, u.usesTriggerEvents()
	if item.DBT != nil {
		c.readDBTProject(u)
	}
	if u.Annotations.MacrosLine > 0 && u.Language == DuckDB {
		c.readLibrary(u)
	}
	return u
}

// resolveEdges works out what a script reads, writes and is triggered by. What a library's macros read belongs to the scripts that call them.
func (c *compiler) resolveEdges(u *unit) {
	if u.Library != nil {
		return
	}
	c.addMacroReads(u)
	for i, use := range u.facts.Uses {
		if len(use.Fallbacks) > 0 && !c.written[use.Asset] {
			if found := slices.IndexFunc(use.Fallbacks, func(table assets.Asset) bool { return c.written[table] }); found >= 0 {
				u.facts.Uses[i].Asset = use.Fallbacks[found]
			}
		}
	}
	if c.gatherAssets(u); u.Node {
		u.chooseTriggers(c.settings.ReadsTrigger)
	}
}

// gatherWrites joins what each body writes with what its annotations declare.
func (c *compiler) gatherWrites() {
	c.written = map[assets.Asset]bool{}
	for _, u := range c.units {
		if u.Library != nil {
			continue
		}
		for _, use := range u.facts.Uses {
			if use.Access == infer.Write {
				u.Writes = append(u.Writes, use.Asset)
			}
		}
		if m := u.Annotations.Materialize; m != nil {
			u.Writes = append(u.Writes, m.Target)
			if m.Strategy.Properties().KeepsHistory && !m.Manual {
				u.Writes = append(u.Writes, m.Target.CurrentView())
			}
		}
		if table, has := u.QuarantineTable(); has {
			u.Writes = append(u.Writes, table)
		}
		for _, asset := range u.Writes {
			c.written[asset] = true
		}
	}
}

// scopeOf says what the names in a DuckDB script and its macros mean.
func (c *compiler) scopeOf(u *unit) resolve.Scope {
	scope := resolve.Scope{Lakes: slices.Sorted(maps.Keys(c.settings.Lakes))}
	if m := u.Managed(); m != nil {
		scope.Target, _, _ = m.Target.Table()
	}
	return scope
}

func (c *compiler) factsOf(file string, language Language) infer.Facts {
	facts, known := c.modules[file]
	if known || len(c.Files[file]) > MaxScriptBytes {
		return facts
	}
	switch source := workspace.Text(c.Files[file]); language {
	case Bash:
		facts = infer.Bash(source)
	case Python:
		facts = infer.Python(source)
	case TypeScript, "deno", "nativets":
		facts = infer.TypeScript(source)
	}
	c.modules[file] = facts
	return facts
}

// gatherAssets adds what the body reads and opens, and its volumes, to what it writes.
func (c *compiler) gatherAssets(u *unit) {
	for _, use := range u.facts.Uses {
		switch use.Access {
		case infer.Read:
			u.Reads = append(u.Reads, use.Asset)
		case infer.Mention:
			u.Mentions = append(u.Mentions, use.Asset)
		}
	}
	for _, mount := range u.Annotations.Volumes {
		volume := c.volumeOf(mount)
		if u.Reads = append(u.Reads, volume); !mount.ReadOnly {
			u.Writes = append(u.Writes, volume)
		}
	}
	// A store says nothing more once one of its tables is known.
	used := slices.Concat(u.Reads, u.Writes)
	u.Mentions = slices.DeleteFunc(u.Mentions, func(mention assets.Asset) bool {
		return slices.ContainsFunc(used, func(asset assets.Asset) bool { return storeOf(asset) == mention })
	})
	u.Reads, u.Writes, u.Mentions = AssetSet(u.Reads), AssetSet(u.Writes), AssetSet(u.Mentions)
	u.Unversioned = u.facts.ReadsUnknown || u.facts.NamesTriggerEvents || len(u.Reads) == 0 || slices.ContainsFunc(u.Reads, func(read assets.Asset) bool { return !hasVersions(read) })
}

func hasVersions(asset assets.Asset) bool {
	return asset.Kind == assets.Lake || asset.Kind == assets.Object
}

// AssetSet joins lists of assets, sorted and without repeats. It is nil if they are empty.
func AssetSet(lists ...[]assets.Asset) []assets.Asset {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(lists...)), assets.Compare))
}

// chooseTriggers lets `on` lines decide. A node without any follows what it reads.
func (u *unit) chooseTriggers(readsTrigger bool) {
	a := u.Annotations
	add := func(asset assets.Asset, line int) {
		// A script that mounts a volume still follows what others change in it.
		if _, added := u.triggerLines[asset]; !added && (asset.Kind == assets.Volume || !slices.Contains(u.Writes, asset)) {
			u.Triggers, u.triggerLines[asset] = append(u.Triggers, asset), line
		}
	}
	for _, input := range a.On {
		add(input.Asset, input.Line)
	}
	if readsTrigger || len(a.On)+len(a.Events) == 0 {
		for _, read := range u.followableReads() {
			add(read.Asset, read.Line)
		}
	}
	u.Triggers = AssetSet(u.Triggers)
	scheduled := slices.ContainsFunc(a.Events, func(event assets.Event) bool { return event.Kind == assets.OnSchedule })
	u.NeedsEvent = len(a.Events) > 0 && !scheduled && len(a.On) == 0
}

// followableReads returns the first read of each lake table and object that the script neither writes nor mutes.
func (u *unit) followableReads() []infer.Use {
	if u.Annotations.MuteAll {
		return nil
	}
	var reads []infer.Use
	seen := map[assets.Asset]bool{}
	for _, use := range u.facts.Uses {
		if use.Access != infer.Read || !hasVersions(use.Asset) && u.DBT == nil || seen[use.Asset] || slices.Contains(u.Writes, use.Asset) {
			continue
		}
		seen[use.Asset] = true
		if !slices.ContainsFunc(u.Annotations.Mute, func(mute assets.Input) bool { return mute.Asset.Matches(use.Asset) }) {
			reads = append(reads, use)
		}
	}
	return reads
}
