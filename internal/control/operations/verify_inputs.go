package operations

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// This file finds again the arguments, tables and objects that a past run read.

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
		// A snapshot of the view's own lake says nothing of what it reads elsewhere.
		isElsewhere := func(read assets.Asset) bool { lake, _, _ := read.Table(); return lake != name }
		if view := v.tables.Views[input]; view.Unversioned || slices.ContainsFunc(view.Tables, isElsewhere) {
			return nil, fmt.Errorf("it reads the view %s, which reads more than the tables of its own lake", input)
		}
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
	listed, err := leader.ObjectsQuery{Patterns: reads, Forget: true}.Ask(ctx, v.call)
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
