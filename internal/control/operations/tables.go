package operations

import (
	"context"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// RenameTable gives a table another name in its lake, with all that it has loaded.
func (s *Service) RenameTable(ctx context.Context, request api.RenameRequest) (api.Renamed, error) {
	from, _, err := s.snapshotsOf(ctx, request.From)
	if err != nil {
		return api.Renamed{}, err
	}
	to, err := lakeTable(request.To)
	if err != nil {
		return api.Renamed{}, err
	}
	fromLake, _, _ := from.Table()
	switch toLake, _, _ := to.Table(); {
	case to.IsPattern():
		return api.Renamed{}, diagnostic.InvalidArgument.Errorf("%s is a pattern", to).WithFix("name one table")
	case toLake != fromLake:
		return api.Renamed{}, diagnostic.InvalidArgument.Errorf("%s is in another lake, and no commit spans two", to).
			WithFixf("choose a name in the lake %s, or load the new table with %s", fromLake, diagnostic.FullRefresh.Action())
	}
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return api.Renamed{}, err
	}
	// The table's record must name its script, or that could start another under the old name.
	written, err := s.storeLastWrites(ctx, d)
	if err != nil {
		return api.Renamed{}, err
	}
	sources, err := s.sourceTables(ctx, d)
	if err != nil {
		return api.Renamed{}, err
	}
	if source, follows := sourceOf(sources, from); follows && written[from].Source == source.String() {
		return api.Renamed{}, diagnostic.Conflict.Errorf("%s writes the changes of %s to %s, and would find no table there", source.Script, source, from).
			WithFix("pause its trigger, deploy the script with its new target or with the table in exclude_tables, rename the table, and then resume")
	}
	rename := engine.Request{RunID: uuid.NewString(), Attempt: 1, Rename: &engine.Rename{From: from, To: to}}
	result, err := s.writeManually(ctx, s.Engines, rename, nil, func() []jobs.Version { return nil })
	if err != nil {
		return api.Renamed{}, refuseFailure(err)
	}
	renamed := api.Renamed{From: from, To: to, Snapshot: result.Write.LastChange, Outdated: []string{}}
	isOld := func(a assets.Asset) bool {
		return a == from || result.Write.Quarantine.Snapshot != 0 && a == from.QuarantineTable() || len(result.Targets) > 1 && a == from.CurrentView()
	}
	for _, script := range d.NodesIn("") {
		if slices.ContainsFunc(slices.Concat(script.Writes, script.Reads, script.Triggers), isOld) {
			renamed.Outdated = append(renamed.Outdated, script.File)
		}
	}
	return renamed, nil
}

// ReleaseTable keeps a table whose script is gone as it is, and stops reporting it.
func (s *Service) ReleaseTable(ctx context.Context, request api.ReleaseRequest) (api.Released, error) {
	table, err := lakeTable(request.Table)
	if err != nil {
		return api.Released{}, err
	}
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return api.Released{}, err
	}
	if table.IsPattern() && !strings.Contains(table.Path, assets.PartitionToken) {
		return s.releaseAll(ctx, d, table, request.Files)
	}
	sources, err := s.sourceTables(ctx, d)
	if err != nil {
		return api.Released{}, err
	}
	preview, err := s.preview(ctx, d, "")
	if err != nil {
		return api.Released{}, err
	}
	// Inputs may be kept for a table that has not been made yet, or whose loader has stopped following them.
	kept := slices.IndexFunc(preview.Kept, func(k status.Kept) bool { return k.Table == table && k.Due == 0 })
	if _, _, err := s.snapshotsOf(ctx, request.Table); err != nil && kept < 0 {
		return api.Released{}, err
	}
	tables, _, err := s.lastWrites(ctx, d)
	if err != nil {
		return api.Released{}, err
	}
	last, managed := tables[table]
	maker := s.withTables(ctx, d, sources).WriterOf(table)
	if script := d.Scripts[last.Script]; maker == nil && script != nil && len(script.Errors) > 0 {
		maker = script // What it writes is not known.
	}
	forget := events.Event{Released: &events.Released{Table: table}}
	switch {
	case kept >= 0 && (maker != nil && len(maker.Errors) == 0 || !managed):
		if err := s.Own(ctx); err != nil {
			return api.Released{}, err
		}
		return api.Released{Table: table, Script: preview.Kept[kept].Script, HasLoader: maker != nil}, s.submit(ctx, forget)
	case maker != nil && maker.WritesEachTable():
		return api.Released{}, diagnostic.Conflict.Errorf("%s still makes %s", maker.File, table).WithFix("add its source table to the trigger's exclude_tables first, and let the trigger run")
	case maker != nil:
		return api.Released{}, diagnostic.Conflict.Errorf("%s still makes %s", maker.File, table).WithFix("remove the script or its materialize line first, and deploy")
	case !managed:
		return api.Released{}, diagnostic.NotFound.Errorf("no script has made %s, so there is nothing to release", table).WithFix("`millrace pipeline status` lists the tables whose script is gone")
	}
	// The loader's removal is deployed first, since that is what starts the keeping of the table's inputs.
	if err = s.Own(ctx); err == nil {
		err = s.installWorkingTree(ctx, &plan{deployment: d}, request.Files)
	}
	if err == nil {
		err = s.submit(ctx, forget)
	}
	if err != nil {
		return api.Released{}, err
	}
	released := api.Released{Table: table, Script: last.Script}
	last.Script, last.Assumed = "", last.Assumed || !last.Recorded
	return released, s.amend(ctx, table, last)
}
