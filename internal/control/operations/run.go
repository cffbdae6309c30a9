package operations

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Run starts a folder's cascade.
func (s *Service) Run(ctx context.Context, request api.RunRequest) (api.Accepted, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return api.Accepted{}, err
	}
	p, err := planRun(d, request, time.Now())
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
	if err = s.markStale(ctx, p, p.event.Absent); err == nil {
		err = s.installWorkingTree(ctx, p, request.Files)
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
	return &plan{d, selection.Nodes, event, accepted}, nil
}
