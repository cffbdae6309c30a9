package operations

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Run starts a folder's cascade.
func (s *Service) Run(ctx context.Context, request api.RunRequest) (api.Accepted, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return api.Accepted{}, err
	}
	p, err := planRun(d, request, time.Now())
	if err == nil {
		err = s.checkEdits(ctx, p)
	}
	if err != nil {
		return api.Accepted{}, err
	} else if request.DryRun {
		return p.accepted, nil
	}
	if err = s.Own(ctx); err == nil {
		err = s.prepare(ctx, p)
	}
	if err != nil {
		return api.Accepted{}, err
	}
	for i, script := range p.scripts {
		// An on line that nothing matches yet has a producer somewhere, for which the node can only wait.
		awaits := func(on assets.Input) bool { return on.Asset.IsPattern() && slices.Contains(p.event.Absent, on.Asset) }
		if on := script.Annotations.On; request.From == "" && len(on) == 1 && awaits(on[0]) && len(script.Annotations.Events) == 0 {
			p.event.Nodes[i].Root = false
		}
	}
	if err = s.installWorkingTree(ctx, p, request.Files); err == nil {
		err = s.markStale(ctx, p, p.event.Absent)
	}
	if err != nil {
		return api.Accepted{}, err
	}
	return s.submitPlan(ctx, request.ID, p)
}

// planRun chooses the nodes, and refuses if any of them cannot run.
func planRun(d *deploy.Deployment, request api.RunRequest, now time.Time) (*plan, error) {
	if err := d.CheckFolder(request.Folder); err != nil {
		code := diagnostic.InvalidArgument
		if slices.ContainsFunc(d.ProblemsIn(request.Folder), diagnostic.Diagnostic.IsError) {
			code = diagnostic.Unprocessable
		}
		return nil, code.Wrap(err).WithCause(diagnostic.List(d.ProblemsIn(request.Folder)))
	}
	given, err := givenArguments(d, request)
	if err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	bound := map[string]bool{}
	for path := range given {
		bound[path] = d.Scripts[path].NeedsEvent
	}
	selection, err := d.Select(request.Folder, request.From, request.To, bound)
	if err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	event := events.Requested{Force: request.Force, FullRefresh: request.FullRefresh, Bounded: len(request.To) > 0}
	accepted := api.Accepted{Order: []string{}, Start: []string{}, LeftOut: []string{}}
	for _, script := range selection.Nodes {
		path := script.Path
		event.Nodes = append(event.Nodes, events.RequestedNode{
			Script: path, Root: selection.Roots[path], HasArgs: given[path] != nil, Args: deploystore.WithDefaults(d, path, given[path]),
		})
		delete(given, path)
		if accepted.Order = append(accepted.Order, path); selection.Roots[path] {
			accepted.Start = append(accepted.Start, path)
		}
	}
	for _, script := range selection.LeftOut {
		accepted.LeftOut = append(accepted.LeftOut, script.Path)
	}
	for path := range given {
		return nil, diagnostic.InvalidArgument.Errorf("%s is given an argument, but is not among the nodes that would run", path)
	}
	if err := checkRunnable(d, selection.Nodes...); err != nil {
		return nil, err
	}
	if err := choosePartitions(selection.Nodes, event.Nodes, request.Partition, now); err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	accepted.Problems = d.ProblemsIn(request.Folder)
	return &plan{deployment: d, scripts: selection.Nodes, event: event, accepted: accepted, allowOrphans: request.AllowOrphans}, nil
}

// givenArguments checks a request's arguments and uploads against the scripts, and groups them by script.
func givenArguments(d *deploy.Deployment, request api.RunRequest) (map[string]jobs.Args, error) {
	given := map[string]jobs.Args{}
	for i, argument := range slices.Concat(request.Args, request.Uploads) {
		script, err := d.FindScript(request.Folder, argument.Script)
		if err != nil {
			return nil, err
		}
		name, err := ParameterName(script, argument.Name, i >= len(request.Args))
		if err != nil {
			return nil, err
		}
		if given[script.Path] == nil {
			given[script.Path] = jobs.Args{}
		}
		given[script.Path][name] = argument.Value
	}
	return given, nil
}

// ParameterName gives the parameter that takes an argument or an upload. It refuses a name that the script would silently drop.
func ParameterName(script *deploy.Script, name string, isUpload bool) (string, error) {
	var all, objects []string
	for _, param := range script.Params {
		if all = append(all, param.Name); param.Object {
			objects = append(objects, param.Name)
		}
	}
	switch {
	case len(script.Errors) > 0:
		// Its parameters may be misread, and its own errors are about to refuse the run.
		return name, nil
	case isUpload && name == "" && len(objects) == 1:
		return objects[0], nil
	case isUpload && name == "" && len(objects) == 0:
		return "", diagnostic.InvalidArgument.Errorf("%s has no S3Object parameter to take the upload", script.Path).WithFix("declare one, such as `-- $file (s3object)` or `file: wmill.S3Object`")
	case isUpload && name == "":
		return "", diagnostic.InvalidArgument.Errorf("%s takes several objects", script.Path).WithFixf("name one, as in --upload %s:%s=<file>", script.Path, objects[0])
	case slices.Contains(all, name) || script.AnyParams || script.NamesPartition(name):
		return name, nil
	case len(all) == 0:
		return "", fmt.Errorf("%s takes no arguments, so it has no %q", script.Path, name)
	}
	return "", diagnostic.InvalidArgument.Errorf("%s has no parameter %q", script.Path, name).WithFixf("use one of %s", strings.Join(all, ", "))
}
