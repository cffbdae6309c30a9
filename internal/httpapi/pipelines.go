package httpapi

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Selection is the scripts that a request may run.
type Selection struct {
	Deployment *deploy.Deployment
	Scripts    []*deploy.Script
}

func (s *Server) runPipeline(r *http.Request) (any, error) {
	ctx := r.Context()
	request, err := readJSON[api.RunRequest](r)
	if err != nil {
		return nil, err
	}
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return nil, err
	}
	event, accepted, scripts, err := plan(d, request)
	if err != nil || request.DryRun {
		return accepted, err
	}
	if err := s.own(ctx); err != nil {
		return nil, err
	}
	s.prepare(d, scripts)
	if event.Absent, err = s.absent(ctx, scripts, event.Nodes); err != nil {
		return nil, err
	}
	if err := checkRefresh(d, event, scripts); err != nil {
		return nil, err
	}
	for i, script := range scripts {
		// An on line that nothing matches yet has a producer somewhere, for which the node can only wait.
		awaits := func(on assets.Input) bool { return on.Asset.IsPattern() && slices.Contains(event.Absent, on.Asset) }
		if on := script.Annotations.On; request.From == "" && len(on) == 1 && awaits(on[0]) && len(script.Annotations.Events) == 0 {
			event.Nodes[i].Root = false
		}
	}
	if err := s.markStale(ctx, scripts, event.Nodes, event.Absent); err != nil {
		return nil, err
	}
	if request.Files != nil {
		if err := s.installFor(ctx, d, &accepted); err != nil {
			return nil, err
		}
	}
	err = s.request(r, request.ID, &accepted, event)
	return accepted, err
}

func (s *Server) prepare(d *deploy.Deployment, scripts []*deploy.Script) {
	if s.Host != nil {
		s.Host.Prepare(Selection{Deployment: d, Scripts: scripts})
	}
}

// installFor deploys the working tree that came with a request.
func (s *Server) installFor(ctx context.Context, d *deploy.Deployment, accepted *api.Accepted) error {
	_, warnings, err := s.install(ctx, d, installing{force: true})
	accepted.Problems = append(accepted.Problems, warnings...)
	return err
}

func (s *Server) deploymentFor(ctx context.Context, files map[string][]byte) (*deploy.Deployment, error) {
	switch {
	case files == nil:
		return s.current(ctx)
	case s.Host == nil:
		return nil, errPartialOnFleet
	}
	release, err := ticketOf(ctx).awaitCheck()
	if err != nil {
		return nil, err
	}
	defer release()
	return s.compile(files)
}

// plan chooses the nodes, and refuses if any of them cannot run.
func plan(d *deploy.Deployment, request api.RunRequest) (event events.Requested, accepted api.Accepted, scripts []*deploy.Script, err error) {
	if err := d.CheckFolder(request.Folder); err != nil {
		code := diagnostic.InvalidArgument
		if slices.ContainsFunc(d.ProblemsIn(request.Folder), diagnostic.Diagnostic.IsError) {
			code = diagnostic.Unprocessable
		}
		return event, accepted, nil, code.Wrap(err).WithCause(diagnostic.List(d.ProblemsIn(request.Folder)))
	}
	given, err := givenArguments(d, request)
	if err != nil {
		return event, accepted, nil, diagnostic.InvalidArgument.Wrap(err)
	}
	bound := map[string]bool{}
	for path := range given {
		bound[path] = d.Scripts[path].NeedsEvent
	}
	selection, err := d.Select(request.Folder, request.From, request.To, bound)
	if err != nil {
		return event, accepted, nil, diagnostic.InvalidArgument.Wrap(err)
	}
	event = events.Requested{Force: request.Force, FullRefresh: request.FullRefresh, Bounded: len(request.To) > 0}
	accepted = api.Accepted{Order: []string{}, Start: []string{}, LeftOut: []string{}}
	for _, script := range selection.Nodes {
		path := script.Path
		event.Nodes = append(event.Nodes, events.RequestedNode{
			Script: path, Root: selection.Roots[path], HasArgs: given[path] != nil, Args: withDefaults(d, path, given[path]),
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
		return event, accepted, nil, diagnostic.InvalidArgument.Errorf("%s is given an argument, but is not among the nodes that would run", path)
	}
	if err := checkRunnable(d, selection.Nodes...); err != nil {
		return event, accepted, nil, err
	}
	if err := choosePartitions(selection.Nodes, event.Nodes, request.Partition, time.Now()); err != nil {
		return event, accepted, nil, diagnostic.InvalidArgument.Wrap(err)
	}
	accepted.Problems = d.ProblemsIn(request.Folder)
	return event, accepted, selection.Nodes, nil
}

func checkRunnable(d *deploy.Deployment, scripts ...*deploy.Script) error {
	var obstacles []diagnostic.Diagnostic
	for _, script := range scripts {
		obstacles = append(obstacles, d.Obstacles(script)...)
	}
	if len(obstacles) == 0 {
		return nil
	}
	slices.SortFunc(obstacles, diagnostic.Compare)
	return diagnostic.Unprocessable.New("nothing was run, because of the errors above").WithCause(diagnostic.List(slices.Compact(obstacles)))
}
