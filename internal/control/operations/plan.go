package operations

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// plan is a request for runs that has not been submitted yet.
type plan struct {
	deployment *deploy.Deployment
	// scripts has the script of each of the event's nodes.
	scripts  []*deploy.Script
	event    events.Requested
	accepted api.Accepted
	// conflicts holds, by script, those that the plan's full refresh mends.
	conflicts map[string]*deploy.Conflict
	// allowOrphans lets the working tree be installed although a cursor or an inbox loses its script.
	allowOrphans bool
}

// prepare readies the worker, records which of the plan's assets do not exist, and refuses a full refresh that would lose data.
func (s *Service) prepare(ctx context.Context, p *plan) (err error) {
	s.warmUp(p)
	if p.event.Absent, err = s.missingAssets(ctx, p.scripts, p.event.Nodes); err != nil {
		return err
	}
	return p.checkRefresh()
}

func (s *Service) warmUp(p *plan) {
	if s.Host != nil {
		s.Host.Prepare(p.deployment, p.scripts)
	}
}

// installWorkingTree deploys what the plan was made from, if the request came with files.
func (s *Service) installWorkingTree(ctx context.Context, p *plan, files map[string][]byte) error {
	if files == nil {
		return nil
	}
	_, warnings, err := s.install(ctx, p.deployment, installOptions{force: p.allowOrphans})
	p.accepted.Problems = append(p.accepted.Problems, warnings...)
	return err
}

func checkRunnable(d *deploy.Deployment, scripts ...*deploy.Script) error {
	var problems []diagnostic.Diagnostic
	for _, script := range scripts {
		problems = append(problems, d.BlockingErrors(script)...)
	}
	if len(problems) == 0 {
		return nil
	}
	slices.SortFunc(problems, diagnostic.Compare)
	return diagnostic.Unprocessable.New("nothing was run, because of the errors above").WithCause(diagnostic.List(slices.Compact(problems)))
}

var requestID = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,128}$`)

func (s *Service) submitPlan(ctx context.Context, id string, p *plan) (api.Accepted, error) {
	return s.start(ctx, id, p.accepted, func(request string, adopt bool) events.Event {
		p.event.ID, p.event.Adopt = request, adopt
		return events.Event{Requested: &p.event}
	})
}

// start submits the event that opens a request, unless a request with that id was made before.
func (s *Service) start(ctx context.Context, id string, accepted api.Accepted, event func(request string, adopt bool) events.Event) (api.Accepted, error) {
	if accepted.Request = cmp.Or(id, uuid.NewString()); !requestID.MatchString(accepted.Request) {
		return accepted, diagnostic.InvalidArgument.New("a request's id is up to 128 letters, digits and ._:-")
	}
	if made, err := s.History.HasRequest(ctx, accepted.Request); err != nil || made {
		return accepted, err
	}
	if s.Host == nil {
		return accepted, s.submit(ctx, event(accepted.Request, false))
	}
	err := s.Host.Admit(ctx, func(adopt bool) error {
		if adopt {
			reply, err := s.call(ctx, leader.Call{})
			if err != nil {
				return err
			}
			accepted.Resumed = reply.Overview.Backlog.Runs + reply.Overview.Backlog.Due
		}
		return s.submit(ctx, event(accepted.Request, adopt))
	})
	return accepted, err
}

// acceptedFor answers a request that starts one script.
func acceptedFor(script string) api.Accepted {
	return api.Accepted{Order: []string{script}, Start: []string{script}, LeftOut: []string{}}
}

// planScript starts the plan of a request about one script, and refuses it if that cannot run.
func (s *Service) planScript(ctx context.Context, request api.ScriptRequest) (*plan, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return nil, err
	}
	script, err := d.FindScript("", request.Script)
	if err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	event := events.Requested{Force: request.Force, Nodes: []events.RequestedNode{{Script: script.Path}}}
	return &plan{deployment: d, scripts: []*deploy.Script{script}, event: event, accepted: acceptedFor(script.Path)}, checkRunnable(d, script)
}
