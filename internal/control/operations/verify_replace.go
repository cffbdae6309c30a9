package operations

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// verifyTries bounds how often a table is checked while its script keeps writing it.
const verifyTries = 3

// checkReplace compares a table, or one partition, with what its last run should have written.
func (v *verifier) checkReplace(ctx context.Context, script *deploy.Script, check *api.TableCheck) error {
	if check.Action = diagnostic.Run.On(path.Dir(script.Path)).With("--from", script.Path, "--force"); check.Partition != "" {
		check.Action = check.Action.With("--partition", check.Partition)
	}
	for range verifyTries {
		made, known := v.tables.Made[check.Asset][check.Partition]
		if !known {
			return errors.New("it has no provenance, which it gets with its next successful run")
		}
		found, err := v.recompute(ctx, script, check.Asset, made)
		if err != nil {
			return err
		}
		if found.Found() {
			// The table is read as it is now, so a run may have come between.
			if err := v.readCatalogs(ctx); err != nil {
				return err
			}
			if v.tables.Made[check.Asset][check.Partition].Run != made.Run {
				continue
			}
		}
		recordDifference(check, found)
		return nil
	}
	return errors.New("its script kept writing it during the check")
}

// recompute runs the query that made a table on the inputs that it saw, and compares.
func (v *verifier) recompute(ctx context.Context, script *deploy.Script, table assets.Asset, made provenance.Stored) (lake.Difference, error) {
	run, err := v.History.Find(ctx, made.Run)
	if err != nil && !errors.Is(err, history.ErrNoRun) {
		return lake.Difference{}, err
	}
	d := v.deployment
	if run.ID != "" && (run.Hash != script.Hash || !madeBy(script, made)) {
		if then, err := v.Deployments.Load(ctx, run.Deployment); err == nil && madeBy(then.Scripts[run.Script], made) {
			d, script = then, then.Scripts[run.Script]
		}
	}
	if !madeBy(script, made) {
		return lake.Difference{}, errors.New("its script has been edited, and the text that made it is no longer kept")
	}
	request := verificationOf(d, script, made.Partition)
	switch {
	case !made.Shape.Strategy.Properties().Replaces:
		return lake.Difference{}, errors.New("it was last written as an append, key= or history table")
	case made.Unversioned:
		return lake.Difference{}, errNoVersion
	case script.UsesTriggerEvents || script.HasParam("trigger") || run.Call != nil || len(run.Batches()) > 0:
		return lake.Difference{}, errors.New("it was made from an event")
	case !script.Recomputes():
		return lake.Difference{}, errors.New("its query reads its own earlier rows")
	}
	for _, test := range request.Managed.Tests {
		if to := request.Partition.Resolve(test.To.Asset); test.To.Name != "" && to != table && (to.Kind != assets.Lake || v.tables.LastChange[to] > made.Tables[to]) {
			return lake.Difference{}, fmt.Errorf("%s decides which rows it quarantines, and may have changed", to)
		}
	}
	if request.Args, err = argumentsOf(d, script, made, run); err != nil {
		return lake.Difference{}, err
	}
	if request.Substitutes, err = v.pastTables(d, script, made); err != nil {
		return lake.Difference{}, err
	}
	view, err := v.pastObjects(ctx, request.Managed, made, run)
	if err != nil {
		return lake.Difference{}, err
	}
	first, err := v.compare(ctx, d, request, view)
	if err != nil || first.Difference.Checksum == "" {
		return first.Difference, err
	}
	// A query that the order of its input decides, as a LIMIT may be, has no one right result.
	for input, query := range request.Substitutes {
		request.Substitutes[input] = query + " ORDER BY row_number() OVER () DESC"
	}
	second, err := v.compare(ctx, d, request, view)
	if err == nil && second.Difference.Checksum != first.Difference.Checksum {
		err = errors.New("its query is not deterministic: it gives other rows when its inputs come in another order")
	}
	if err == nil {
		_, err = v.pastObjects(ctx, request.Managed, made, run)
	}
	return first.Difference, err
}
