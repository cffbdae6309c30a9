package operations

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// verifyTries bounds how often a table is checked while its script keeps writing it.
const verifyTries = 3

// verifier carries out one `pipeline verify`. The error of a table's check is the reason why that table is unchecked.
type verifier struct {
	*Service
	deployment *deploy.Deployment
	engines    *pool.Pool
	tables     observer.Tables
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
	case mirror != nil:
		check := api.TableCheck{Asset: m.Target, Script: script.Path}
		conclude(&check, v.checkMirror(ctx, script, &check))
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
	case slices.Contains(request.Managed.Reads, table):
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

// argumentsOf finds the arguments that have the recorded hash, in the run or in a schedule.
func argumentsOf(d *deploy.Deployment, script *deploy.Script, made provenance.Stored, run jobs.Run) (jobs.Args, error) {
	candidates := []jobs.Args{run.Args}
	for _, schedule := range d.Schedules {
		if schedule.Script == script.Path {
			candidates = append(candidates, schedule.Args)
		}
	}
	// A run that is forgotten may have had its key in an argument.
	needsRun := slices.ContainsFunc(script.Params, func(p deploy.Param) bool {
		return p.Name == "partition" && made.Partition == "" || p.Name != "partition" && script.NamesPartition(p.Name)
	})
	i := slices.IndexFunc(candidates, func(args jobs.Args) bool { return script.HashArguments(args) == made.Arguments })
	if i < 0 || needsRun && run.ID == "" {
		return nil, errors.New("the arguments of the run that made it are no longer kept")
	}
	args := jobs.Args{}
	for name, value := range candidates[i] {
		if args[name] = value; script.HasParam(name) && (bytes.Contains(value, []byte(`"$var:`)) || bytes.Contains(value, []byte(`"$res:`))) {
			return nil, fmt.Errorf("its argument %s comes from a variable or a resource, which has no version", name)
		}
	}
	if run.Partition != "" && args["partition"] == nil {
		args["partition"], _ = json.Marshal(run.Partition) // Text always encodes.
	}
	return args, nil
}

// pastTables gives the query that reads each input as the run saw it.
func (v *verifier) pastTables(d *deploy.Deployment, script *deploy.Script, made provenance.Stored) (map[assets.Asset]string, error) {
	queries := map[assets.Asset]string{}
	for input, snapshot := range made.Tables {
		name, schema, table := input.Table()
		if chain := v.chains[name]; snapshot < chain.Oldest {
			if v.tables.LastChange[input] > snapshot {
				return nil, fmt.Errorf("it read %s at snapshot %d, which has expired", input, snapshot)
			}
			snapshot = chain.Newest.ID
		}
		queries[input] = fmt.Sprintf("FROM ducklake.%s AT (VERSION => %d)", sqltext.QuoteName(name, schema, table), snapshot)
	}
	// A name may lead along a search path to its table.
	for _, use := range infer.DuckDB(d.Source(script), resolve.Scope{Lakes: v.Lakes.Names()}).Uses {
		for _, table := range use.Fallbacks {
			queries[use.Asset] = cmp.Or(queries[use.Asset], queries[table])
		}
	}
	maps.DeleteFunc(queries, func(_ assets.Asset, query string) bool { return query == "" })
	return queries, nil
}

// pastObjects gives a view in which the objects that a script reads are as the run saw them, and fills in its globs.
// An object that has changed since can be had only if the run loaded it from its inbox.
func (v *verifier) pastObjects(ctx context.Context, write *engine.Managed, made provenance.Stored, run jobs.Run) (*landing.View, error) {
	view, reads := v.Storage.Open(nil), slices.DeleteFunc(slices.Clone(write.Reads), func(read assets.Asset) bool { return read.Kind != assets.Object })
	listed, err := leader.ObjectsQuery{Patterns: reads}.Ask(ctx, v.call)
	if err != nil {
		return nil, err
	}
	loaded := run.With
	if run.Version != nil {
		loaded = append([]jobs.Version{*run.Version}, loaded...)
	}
	write.Globs = nil
	for _, read := range reads {
		recorded, known := made.Objects[read]
		if !known {
			return nil, fmt.Errorf("the content of %s was not recorded", read)
		}
		glob := engine.Glob{Pattern: read, Whole: true}
		var versions []jobs.Version
		for _, object := range listed[read] {
			// A version that another has taken the place of is there only as its copy.
			if version, counts := object.Counted(); counts && (object.Earlier == nil || version.Copy != "") {
				versions = append(versions, version)
			} else {
				glob.Partial = true
			}
		}
		if leader.Digest(versions) != recorded {
			versions = withVersions(versions, slices.DeleteFunc(slices.Clone(loaded), func(version jobs.Version) bool { return version.Copy == "" || !read.Matches(version.Asset) }))
			glob.Partial = true
		}
		if leader.Digest(versions) != recorded {
			return nil, fmt.Errorf("%s has changed since it was read", read)
		}
		for _, version := range versions {
			view.Pin(version)
			glob.Objects = append(glob.Objects, engine.GlobObject{Version: version})
		}
		if read.IsPattern() {
			write.Globs = append(write.Globs, glob)
		}
	}
	return view, nil
}

// withVersions puts some versions in the place of their objects' others, in the order of the keys.
func withVersions(versions, given []jobs.Version) []jobs.Version {
	all := slices.Concat(given, versions)
	slices.SortStableFunc(all, func(a, b jobs.Version) int { return assets.Compare(a.Asset, b.Asset) })
	return slices.CompactFunc(all, func(a, b jobs.Version) bool { return a.Asset == b.Asset })
}
