package operations

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// triggersAsIn gives what the leader knows of the triggers, under the names that they have in a deployment which may be a working tree's.
func (s *Service) triggersAsIn(ctx context.Context, d *deploy.Deployment) (*leader.Triggers, status.Preview, error) {
	reply, err := s.call(ctx, leader.Call{Triggers: true})
	if err != nil {
		return nil, status.Preview{}, err
	}
	preview, err := s.preview(ctx, d, reply.Triggers.Deployment)
	renameTriggers(reply.Triggers, d, preview.Renames)
	return reply.Triggers, preview, err
}

// withTables gives a deployment in which each script with {table} writes the tables that its trigger lists, or failing that, those that it has made.
func (s *Service) withTables(ctx context.Context, d *deploy.Deployment, sources map[string][]staleness.SourceTable) *deploy.Deployment {
	return analysis.WithTables(ctx, d, s.Storage.Settings).WithTables(staleness.LakeTables(sources))
}

// sourceTables lists the source tables of each script. It asks nothing unless one has {table}.
func (s *Service) sourceTables(ctx context.Context, d *deploy.Deployment) (map[string][]staleness.SourceTable, error) {
	if !d.HasEachTableScript() {
		return nil, nil
	}
	known, _, err := s.triggersAsIn(ctx, d)
	if err != nil {
		return nil, err
	}
	return staleness.SourceTables(d, known.Files), nil
}

// stoppedUpstream asks about the mirrors of every folder, since a table may be built from any.
func (s *Service) stoppedUpstream(ctx context.Context, d *deploy.Deployment, sources map[string][]staleness.SourceTable, renames events.Renames) (map[string][]staleness.Upstream, error) {
	var scripts []*deploy.Script
	for path, tables := range sources {
		if script := d.Scripts[path]; len(tables) > 0 && (script.WritesEachTable() || d.IsMirror(script)) {
			scripts = append(scripts, script)
		}
	}
	mirrors := map[string]status.Node{}
	if len(scripts) > 0 {
		call := leader.Call{StatusOf: deployedPaths(scripts, renames)}
		reply, err := s.call(ctx, call)
		if err != nil {
			return nil, err
		}
		for i, script := range scripts {
			node := reply.Nodes[call.StatusOf[i]]
			node.Fix = fixFor(d, sources, node)
			mirrors[script.Path] = node
		}
	}
	return staleness.StoppedUpstream(d, sources, mirrors), nil
}

// tableStatuses gives an entry for each source table of a script with {table}, and for each view of current rows.
func tableStatuses(facts staleness.Facts, now time.Time) (entries []api.AssetStatus) {
	for _, source := range facts.Sources {
		entry := facts.ForTable(source).Status(now)
		if entry.Source = source.String(); source.Asset == (assets.Asset{}) {
			entries = append(entries, entry)
			continue
		}
		for _, asset := range []assets.Asset{source.Asset, source.Asset.CurrentView()} {
			if asset == source.Asset || source.Copied && facts.Script.Managed().Strategy.Properties().KeepsHistory {
				entry.Asset, entry.LastChange = &asset, api.TimeOrNull(facts.Planner.Changes[asset].At)
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// sourceOf finds the source table of a lake table that a script with {table} writes.
func sourceOf(sources map[string][]staleness.SourceTable, table assets.Asset) (staleness.SourceTable, bool) {
	for _, tables := range sources {
		for _, source := range tables {
			if source.Alone && source.Asset == table && table != (assets.Asset{}) {
				return source, true
			}
		}
	}
	return staleness.SourceTable{}, false
}

func describeTables(d *deploy.Deployment, t deploy.Trigger, file status.Trigger) (tables []api.SourceTable) {
	for _, source := range staleness.SourceTables(d, map[string]status.Trigger{t.Name: file})[t.Script] {
		table := api.SourceTable{Name: source.String(), Table: source.Asset, State: source.State}
		if source.ResyncRequested {
			table.State = triggers.Copying
		} else if source.State == triggers.Stopped && source.Fault != nil {
			table.Reason, table.Action = source.Fault.Error(), source.Fault.Action
		}
		tables = append(tables, table)
	}
	return tables
}

// findTableToResync gives the one of some triggers that has the request's table, and the name under which it has that.
func (s *Service) findTableToResync(ctx context.Context, d *deploy.Deployment, found []deploy.Trigger, request api.TriggerActionRequest) ([]deploy.Trigger, string, error) {
	if request.Action != events.Resync {
		return nil, "", diagnostic.InvalidArgument.New("only a resync of a CDC trigger takes a table").WithFix("leave out the table, or --from-start")
	}
	reply, err := s.call(ctx, leader.Call{Triggers: true})
	if err != nil {
		return nil, "", err
	}
	sources := staleness.SourceTables(d, reply.Triggers.Files)
	for _, t := range found {
		var table string
		if table, err = findSourceTable(t, sources[t.Script], request.Table); err == nil {
			return []deploy.Trigger{t}, table, nil
		}
	}
	return nil, "", err
}

// findSourceTable gives the name under which a trigger has a table. It may be written without its schema, or as its lake table.
func findSourceTable(t deploy.Trigger, sources []staleness.SourceTable, name string) (string, error) {
	lake, _ := lakeTable(name) // It is zero for what is no lake table's name.
	var all []string
	for _, names := range []func(staleness.SourceTable) bool{
		func(source staleness.SourceTable) bool { return source.String() == name },
		func(source staleness.SourceTable) bool {
			return strings.EqualFold(source.String(), name) || strings.EqualFold(source.Name, name)
		},
		func(source staleness.SourceTable) bool {
			return source.Alone && source.Asset == lake && lake != assets.Asset{}
		},
	} {
		var found []string
		for _, source := range sources {
			if source.Trigger != t.Name {
				continue
			}
			if all = append(all, source.String()); names(source) {
				found = append(found, source.String())
			}
		}
		if len(found) > 1 {
			return "", diagnostic.InvalidArgument.Errorf("%q could be %s", name, strings.Join(found, " or ")).WithFix("write <schema>.<table>, as the source spells it")
		} else if len(found) == 1 {
			return found[0], nil
		}
	}
	fix := spelling.Suggest(name, all, diagnostic.ListTriggers.Action().With("--tables").String()+" shows those that it has found")
	return "", diagnostic.NotFound.Errorf("the trigger %s has no table %q", t.Name, name).WithFix(fix)
}

// checkEachTable refuses to rebuild the tables of a script with {table}, or to give its mirrors old changes. Only its source can make them again.
func (p *plan) checkEachTable() error {
	for i, script := range p.scripts {
		replays := p.event.Nodes[i].Replay != nil && p.deployment.IsMirror(script)
		if !script.WritesEachTable() || !p.event.FullRefresh && !replays {
			continue
		}
		resync := diagnostic.Resync.Action()
		if i := slices.IndexFunc(p.deployment.Triggers, func(t deploy.Trigger) bool { return t.Script == script.Path && t.Enabled }); i >= 0 {
			resync = diagnostic.Resync.On(p.deployment.Triggers[i].Name)
		}
		return diagnostic.Conflict.Errorf("the tables of %s follow their source together, so only that can make them again", script.Path).
			WithFixf("run %s, with --table for one of them", resync)
	}
	return nil
}

// releaseAll releases each table that a glob or a target with {table} stands for, and that no script makes.
func (s *Service) releaseAll(ctx context.Context, d *deploy.Deployment, pattern assets.Asset, files map[string][]byte) (api.Released, error) {
	names := func(table assets.Asset) bool { return pattern.Matches(table) || pattern.MayName(table) }
	sources, err := s.sourceTables(ctx, d)
	if err == nil {
		err = s.Own(ctx)
	}
	// The loader's removal is deployed first, since that is what starts the keeping of inputs.
	if err == nil {
		err = s.installWorkingTree(ctx, &plan{deployment: d}, files)
	}
	if err != nil {
		return api.Released{}, err
	}
	preview, err := s.preview(ctx, d, "")
	if err != nil {
		return api.Released{}, err
	}
	tables, _, err := s.lastWrites(ctx, d)
	released, found, listed := api.Released{Table: pattern}, false, s.withTables(ctx, d, sources)
	for _, k := range preview.Kept {
		if err == nil && names(k.Table) && !k.HasLoader {
			released.Script, found, err = k.Script, true, s.submit(ctx, events.Event{Released: &events.Released{Table: k.Table}})
		}
	}
	for _, table := range slices.SortedFunc(maps.Keys(tables), assets.Compare) {
		last := tables[table]
		broken := d.Scripts[last.Script] != nil && len(d.Scripts[last.Script].Errors) > 0
		if err == nil && names(table) && last.Script != "" && !broken && listed.WriterOf(table) == nil {
			released.Script, released.Tables, found = last.Script, append(released.Tables, table), true
			last.Script, last.Assumed = "", last.Assumed || !last.Recorded
			err = s.amend(ctx, table, last)
		}
	}
	if err == nil && !found {
		err = diagnostic.NotFound.Errorf("%s stands for no table whose script is gone", pattern).WithFix("`millrace pipeline status` lists those tables")
	}
	return released, err
}
