package operations

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// receiptRuns asks a catalog for some of the runs of a script's managed table, if it has one.
func (s *Service) receiptRuns(ctx context.Context, script *deploy.Script, list func(*catalog.Catalog, context.Context, catalog.Table) ([]string, error)) (runs []string, err error) {
	m := script.Managed()
	if m == nil || m.Target.IsPattern() || len(script.Errors) > 0 {
		return nil, nil
	}
	lake, schema, name := m.Target.Table()
	err = s.Lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) (err error) {
		runs, err = list(c, ctx, catalog.Table{Schema: schema, Name: name})
		return err
	})
	return runs, err
}

// loadsOf gives a script's past loads, oldest first. Inputs belong to the table, so they include those of its earlier loaders that this one can take.
func (s *Service) loadsOf(ctx context.Context, d *deploy.Deployment, script *deploy.Script) ([]jobs.Run, error) {
	taken, err := s.receiptRuns(ctx, script, (*catalog.Catalog).RunsOf)
	if err != nil {
		return nil, err
	}
	loads, err := s.History.RunsWithVersions(ctx, script.Path, taken...)
	loads = slices.DeleteFunc(loads, func(load jobs.Run) bool {
		if load.Version.Batch != nil {
			return load.Script != script.Path && !d.IsStreamed(script)
		}
		return load.Script != script.Path && !slices.ContainsFunc(script.Triggers, load.Version.Asset.Overlaps)
	})
	for i := range loads {
		loads[i].Script = script.Path
	}
	return loads, err
}

// discarded is what restores have taken from a table that accumulates objects, and a replay can give back.
type discarded struct {
	inputs int
	// since is when the first of them was given to the table.
	since time.Time
	// refreshed says that a full refresh was undone, whose pages repeat rows that the table has.
	refreshed bool
}

// undoneRuns lists the runs whose objects a restore has taken from a script's table. It leaves out a table that is fed by a stream, since a restore blocks that.
func (s *Service) undoneRuns(ctx context.Context, d *deploy.Deployment, script *deploy.Script) ([]string, error) {
	if script.Recomputes() || d.IsStreamed(script) || len(objectsAmong(script.Triggers)) == 0 {
		return nil, nil
	}
	return s.receiptRuns(ctx, script, (*catalog.Catalog).UndoneRuns)
}

func countDiscarded(loads []jobs.Run, undone []string) (found discarded) {
	type input struct {
		asset assets.Asset
		stamp string
	}
	isUndone, first, counted := map[string]bool{}, map[input]time.Time{}, map[input]bool{}
	for _, id := range undone {
		isUndone[id] = true
	}
	for _, load := range loads {
		pages := load.Pages()
		if len(pages) == 0 {
			pages = []jobs.Page{load.Page()}
		}
		found.refreshed = found.refreshed || isUndone[load.ID] && landedAgain(load)
		for _, page := range pages {
			for _, version := range append([]jobs.Version{page.Version}, page.With...) {
				id := input{version.Asset, version.Stamp}
				if first[id].IsZero() {
					first[id] = load.QueuedAt
				}
				if !isUndone[load.ID] {
					continue
				}
				counted[id] = true
				if found.since.IsZero() || first[id].Before(found.since) {
					found.since = first[id]
				}
			}
		}
	}
	found.inputs = len(counted)
	return found
}

// replay is the command that loads the inputs again.
func (found discarded) replay(script *deploy.Script) diagnostic.Action {
	action := diagnostic.Replay.On(script.Path).With("--since", found.since.UTC().Format(time.RFC3339Nano))
	switch {
	case found.refreshed:
		return script.ReplayAction().With("--full-refresh", "--force")
	case script.Managed().Strategy.Properties().KeepsHistory:
		// The inputs that have loaded since must come after the discarded ones again.
		return action.With("--force")
	}
	return action
}

// describeDiscarded is empty if no restore has discarded an input of the script's table.
func (s *Service) describeDiscarded(ctx context.Context, d *deploy.Deployment, script *deploy.Script) (string, error) {
	undone, err := s.undoneRuns(ctx, d, script)
	if err != nil || len(undone) == 0 {
		return "", err
	}
	loads, err := s.loadsOf(ctx, d, script)
	switch found := countDiscarded(loads, undone); {
	case err != nil || found.inputs == 0:
		return "", err
	case found.inputs == 1:
		return fmt.Sprintf("a restore discarded 1 input; `%s` loads it again", found.replay(script).Command()), nil
	default:
		return fmt.Sprintf("a restore discarded %d inputs; `%s` loads them again", found.inputs, found.replay(script).Command()), nil
	}
}

// checkUndoneRefresh refuses a replay that would add the pages of a full refresh to the rows that they replaced.
func (s *Service) checkUndoneRefresh(ctx context.Context, p *plan, loads []jobs.Run) error {
	script := p.scripts[0]
	if p.event.FullRefresh || p.event.Force || script.Managed() == nil || script.Managed().Strategy.Properties().Idempotent {
		return nil
	}
	undone, err := s.undoneRuns(ctx, p.deployment, script)
	found := countDiscarded(loads, undone)
	if err != nil || !found.refreshed {
		return err
	}
	return diagnostic.Conflict.Errorf("a restore has undone a full refresh of %s, whose pages repeat rows that the table has", script.Managed().Target).
		WithFixf("rebuild it from those pages with %s", found.replay(script))
}
