package operations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// verifier carries out one `pipeline verify`. The error of a table's check is the reason why that table is unchecked.
type verifier struct {
	*Service
	deployment *deploy.Deployment
	engines    *pool.Pool
	tables     observer.Tables
	sources    map[string][]staleness.SourceTable
	// chains were read before tables, so a table that has not changed since some snapshot is the same in its lake's Newest.
	chains map[string]catalog.Chain
}

// VerifyPipeline computes a folder's tables again, and compares them with what is stored. It writes nothing.
func (s *Service) VerifyPipeline(ctx context.Context, request api.VerificationRequest) (api.Verification, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err == nil {
		err = analysis.CheckFolder(d, request.Folder)
	}
	if err != nil {
		return api.Verification{}, err
	}
	v := &verifier{Service: s, deployment: d, engines: s.Confined}
	if s.Host != nil && ctx.Value(localCommandKey{}) != nil {
		v.engines = s.Engines
	}
	if v.sources, err = s.sourceTables(ctx, d); err != nil {
		return api.Verification{}, err
	}
	if err := v.readCatalogs(ctx); err != nil {
		return api.Verification{}, err
	}
	checks := []api.TableCheck{}
	for _, script := range d.NodesIn(request.Folder) {
		more, err := v.checkScript(ctx, script)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return api.Verification{}, err
		}
		checks = append(checks, more...)
	}
	return api.Verification{OK: !slices.ContainsFunc(checks, func(c api.TableCheck) bool { return c.Result == api.Different }), Tables: checks}, nil
}

func (v *verifier) readCatalogs(ctx context.Context) (err error) {
	v.chains = map[string]catalog.Chain{}
	for _, name := range v.Lakes.Names() {
		if v.chains[name], err = v.chainOf(ctx, name); err != nil {
			return err
		}
	}
	if v.tables, err = observer.ReadTables(ctx, v.Lakes); err == nil {
		_, err = v.syncHistory(ctx, leader.Watch{})
	}
	return err
}

func (v *verifier) chainOf(ctx context.Context, name string) (chain catalog.Chain, err error) {
	err = v.Lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) (err error) {
		chain, err = c.Chain(ctx, nil)
		return err
	})
	return chain, err
}

// checkScript gives a check for each table or partition that a script makes.
func (v *verifier) checkScript(ctx context.Context, script *deploy.Script) (checks []api.TableCheck, err error) {
	m := script.Managed()
	skip := func(table assets.Asset, reason string) {
		checks = append(checks, api.TableCheck{Asset: table, Script: script.Path, Result: api.Unchecked, Reason: reason})
	}
	mirror, _ := v.deployment.Mirror(script) // Its fault is among the script's errors.
	switch {
	case m == nil:
		for _, table := range script.Writes {
			if table.Kind == assets.Lake {
				skip(table, "its script writes it without a materialize line")
			}
		}
	case len(script.Errors) > 0:
		skip(m.Target, "its script has errors")
	case !m.Target.IsPattern() && v.tables.LastChange[m.Target] == 0:
		skip(m.Target, "it has not been made")
	case mirror != nil && script.WritesEachTable():
		checks = v.checkEachTable(ctx, script)
	case mirror != nil:
		check := api.TableCheck{Asset: m.Target, Script: script.Path}
		conclude(&check, v.checkMirror(ctx, script, &check, nil))
		checks = append(checks, check)
	case !m.Strategy.Properties().Replaces:
		skip(m.Target, "an append, key= or history table is the sum of all its runs, which cannot be made again")
	default:
		keys, err := v.keysOf(ctx, script)
		if err != nil {
			return nil, err
		}
		for _, key := range keys {
			check := api.TableCheck{Asset: m.Target, Script: script.Path, Partition: key}
			if p := script.Annotations.Partitioned; p != nil && key != "" {
				check.Asset = (&engine.Partition{Key: key, Scheme: *p}).Resolve(m.Target)
			}
			conclude(&check, v.checkReplace(ctx, script, &check))
			checks = append(checks, check)
		}
	}
	return checks, nil
}

// keysOf lists the partitions that have provenance or have run. It gives the empty key if there are none.
func (v *verifier) keysOf(ctx context.Context, script *deploy.Script) ([]string, error) {
	keys := slices.Collect(maps.Keys(v.tables.MadeAs(script.Managed().Target)))
	if script.Annotations.Partitioned != nil {
		ran, err := v.History.Partitions(ctx, script.Path)
		if err != nil {
			return nil, err
		}
		keys = slices.AppendSeq(keys, maps.Keys(ran))
	}
	if len(keys) == 0 {
		return []string{""}, nil
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// conclude makes a check unchecked if it ended with a reason, and otherwise spells out its fix.
func conclude(check *api.TableCheck, reason error) {
	switch {
	case reason != nil:
		*check = api.TableCheck{Asset: check.Asset, Script: check.Script, Partition: check.Partition, Result: api.Unchecked, Reason: diagnostic.OneLine(reason.Error())}
	case check.Result == api.Different:
		check.Fix = check.Action.Command()
	default:
		check.Action = diagnostic.Action{}
	}
}

func recordDifference(check *api.TableCheck, d lake.Difference) {
	check.Reason, check.Rows, check.Missing, check.Unexpected = d.Columns, d.Rows, d.Missing, d.Unexpected
	if check.Result, check.MissingRows, check.UnexpectedRows = api.Equal, d.MissingRows, d.UnexpectedRows; d.Found() {
		check.Result = api.Different
	}
}

var errNoVersion = errors.New("its query reads something that has no version, such as the clock, a URL or a data table")

func madeBy(script *deploy.Script, made provenance.Stored) bool {
	return script != nil && script.Managed() != nil && script.Definition == made.Definition &&
		provenance.ShapeOf(*script.Managed(), script.Annotations.Partitioned).Partitions == made.Shape.Partitions
}

// verificationOf asks an engine to compare a managed script's rows with its table's.
func verificationOf(d *deploy.Deployment, script *deploy.Script, key string) engine.Request {
	m, source := script.Managed(), d.Source(script)
	request := engine.Request{
		RunID: uuid.NewString(), Attempt: 1, File: script.File, SQL: source, Prelude: d.Prelude(script, source), ReadOnly: true, NoNewLakes: true, Verification: &engine.Verification{},
	}
	if p := script.Annotations.Partitioned; p != nil {
		request.Partition = &engine.Partition{Key: key, Scheme: *p}
	}
	request.Managed = &engine.Managed{Target: request.Partition.Resolve(m.Target), Strategy: m.Strategy, Keys: m.Keys, Rules: lake.Rules{Track: m.Track}}
	// These tests decide which rows a quarantine sets aside.
	for _, test := range d.TestsInWrite(script) {
		if m.Quarantine.IsSet() && test.TestsEachRow() {
			request.Managed.Tests = append(request.Managed.Tests, engine.Test{DataTest: test})
		}
	}
	request.Managed.Quarantine.Limit = m.Quarantine
	for _, read := range script.Reads {
		request.Managed.Reads = append(request.Managed.Reads, request.Partition.Resolve(read))
	}
	return request
}

func (v *verifier) compare(ctx context.Context, d *deploy.Deployment, request engine.Request, view *landing.View) (engine.Result, error) {
	objects, stop := v.ServeObjects(ctx, view)
	defer stop()
	objects.Pinned = view.Pins()
	request.Objects, request.Resource = objects, values.View{Store: v.Values, Deployment: d}.Resource
	result, err := v.engines.Run(ctx, request)
	if err != nil {
		return result, fmt.Errorf("its query cannot be run again: %w", err)
	}
	return result, nil
}
