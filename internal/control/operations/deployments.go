package operations

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

var (
	// errNothingDeployed is a plain error, since a diagnostic would match every other conflict too.
	errNothingDeployed = errors.New("nothing has been deployed")
	errPartialOnFleet  = diagnostic.InvalidArgument.New("a fleet takes a workspace whole or not at all").WithFixf("use %s", diagnostic.Deploy.Action())
)

// Deploy compiles a workspace's files, and makes them the current deployment.
func (s *Service) Deploy(ctx context.Context, request api.DeployRequest) (api.Deployed, error) {
	if !request.CheckOnly && !request.DryRun {
		if err := s.Own(ctx); err != nil {
			return api.Deployed{}, err
		}
	}
	if request.Partial && s.Host == nil {
		return api.Deployed{}, errPartialOnFleet
	}
	how := installOptions{force: request.Force || request.AllowOrphans, dryRun: request.DryRun}
	if request.Rollback {
		var err error
		if how.rollsBack, request.Files, err = s.previousFiles(ctx); err != nil {
			return api.Deployed{}, err
		}
	}
	d, err := s.compile(request.Files)
	if err != nil {
		return api.Deployed{}, err
	}
	deployed := api.Deployed{ID: d.ID, Nodes: len(d.NodesIn("")), Problems: append([]diagnostic.Diagnostic{}, d.Problems...), Differences: []api.Difference{}}
	if !request.Partial {
		trusted := d
		if request.CheckOnly {
			if trusted, err = s.CurrentOrEmpty(ctx); err != nil {
				return api.Deployed{}, err
			}
		}
		bound, err := analysis.Undeployed(ctx, d, trusted, s.Storage.Settings)
		if err != nil {
			return api.Deployed{}, err
		}
		deployed.Problems = append([]diagnostic.Diagnostic{}, bound.Problems...)
		for _, missing := range analysis.MissingTables(ctx, d, s.Storage.Settings) {
			// The table may be made before the node first runs.
			if !request.CheckOnly {
				missing.Severity = diagnostic.Warning
			}
			deployed.Problems = append(deployed.Problems, missing)
		}
		if request.CheckOnly {
			deployed.Unbound = bound.Unbound
		}
	}
	deployed.Problems = s.withConflicts(ctx, d, deployed.Problems)
	switch {
	case request.CheckOnly:
		orphans, err := s.orphanWarnings(ctx, d)
		deployed.Problems = append(deployed.Problems, orphans...)
		return deployed, err
	case request.Partial:
	case len(d.Errors()) > 0:
		return api.Deployed{}, diagnostic.Unprocessable.New("the workspace has errors, so nothing was deployed").WithCause(diagnostic.List(deployed.Problems))
	case slices.ContainsFunc(deployed.Problems, isConflict) && !request.Force:
		return api.Deployed{}, diagnostic.Unprocessable.New("some scripts do not fit the rows that they have stored, so nothing was deployed").
			WithFix("before a full refresh, deploy with --force; their inputs then wait for it").WithCause(diagnostic.List(deployed.Problems))
	case slices.ContainsFunc(deployed.Problems, diagnostic.Diagnostic.IsError) && !request.Force:
		return api.Deployed{}, diagnostic.Unprocessable.New("some queries do not fit their tables, so nothing was deployed").
			WithFix("correct them, or pass --force if the next load brings the columns").WithCause(diagnostic.List(deployed.Problems))
	}
	before, warnings, err := s.install(ctx, d, how)
	if deployed.Problems, deployed.Changed = append(deployed.Problems, warnings...), before != nil; deployed.Changed && !request.Partial {
		deployed.Differences = differences(before, d)
	}
	return deployed, err
}

// previousFiles are compiled again by a rollback, because the settings or the compiler may have changed since.
func (s *Service) previousFiles(ctx context.Context) (current string, files map[string][]byte, err error) {
	reply, err := s.call(ctx, leader.Call{})
	if err != nil {
		return "", nil, err
	}
	if reply.Overview.Previous == "" {
		return "", nil, diagnostic.Conflict.New("there is no earlier deployment to go back to")
	}
	earlier, err := s.Deployments.Load(ctx, reply.Overview.Previous)
	if err != nil {
		return "", nil, err
	}
	return reply.Overview.Deployment, earlier.Files, nil
}

func (s *Service) compile(files map[string][]byte) (*deploy.Deployment, error) {
	// Workers write these files to disk.
	for name := range files {
		if !fs.ValidPath(name) || strings.ContainsRune(name, 0) {
			return nil, diagnostic.InvalidArgument.Errorf("%q is not a path inside a workspace", name)
		}
	}
	return deploy.Compile(files, s.Storage.Settings), nil
}

// installOptions say how a deployment is put in place. With force, the state that it orphans is only warned of.
type installOptions struct {
	force, dryRun bool
	// rollsBack and ifCurrent are as in events.Deployed.
	rollsBack, ifCurrent string
}

// install makes a deployment the current one. before is nil if it was that already.
func (s *Service) install(ctx context.Context, d *deploy.Deployment, how installOptions) (before *deploy.Deployment, warnings []diagnostic.Diagnostic, err error) {
	reply, err := s.call(ctx, leader.Call{})
	if err != nil {
		return nil, nil, err
	}
	if reply.Overview.Deployment == d.ID {
		// Another checkout that shares the storage may have encrypted it with a key of its own.
		if _, err := s.Deployments.Load(ctx, d.ID); s.Host != nil && !how.dryRun && errors.Is(err, secrets.ErrOtherKey) {
			return nil, nil, s.Deployments.Save(ctx, d)
		}
		return nil, nil, nil
	}
	plan, current := deploystore.Plan(d), reply.Overview.Deployment
	if before = (&deploy.Deployment{}); current != "" {
		// A deployment that cannot be read must not stand in the way of its successor.
		if loaded, err := s.Deployments.Load(ctx, current); err == nil {
			before = loaded
		}
		if reply, err = s.call(ctx, leader.Call{PreviewOf: &plan}); err != nil {
			return nil, nil, err
		}
	}
	warnings = abandonedSources(before, d, reply.Preview.Renames)
	if len(reply.Preview.Orphans) > 0 && !how.force {
		return nil, nil, planner.OrphansError(reply.Preview.Orphans)
	}
	for _, orphan := range reply.Preview.Orphans {
		warnings = append(warnings, diagnostic.Diagnostic{Code: diagnostic.Conflict, Severity: diagnostic.Warning, Message: orphan.Reason, Fix: "it is kept, and is used again if the script comes back"})
	}
	if how.dryRun {
		return before, warnings, nil
	}
	s.noteMakers(ctx, before, d)
	// The files are stored first, so that the log never names a deployment that no worker can read.
	if err := s.Deployments.Save(ctx, d); err != nil {
		return nil, nil, err
	}
	present, err := s.joinInputs(ctx, plan)
	if err != nil {
		return nil, nil, err
	}
	recompiled := before.ID != "" && maps.EqualFunc(before.Files, d.Files, bytes.Equal)
	deployed := events.Deployed{Plan: plan, Force: how.force, RollsBack: how.rollsBack, IfCurrent: how.ifCurrent, Existing: present, Recompiled: recompiled}
	return before, warnings, s.submit(ctx, events.Event{Deployed: &deployed})
}

// Current returns the deployment that is in force.
func (s *Service) Current(ctx context.Context) (*deploy.Deployment, error) {
	reply, err := s.call(ctx, leader.Call{})
	if err != nil {
		return nil, err
	}
	if reply.Overview.Deployment == "" {
		return nil, diagnostic.Conflict.Wrap(errNothingDeployed).WithFixf("run %s in the workspace", diagnostic.Deploy.Action())
	}
	return s.Deployments.Load(ctx, reply.Overview.Deployment)
}

// CurrentOrEmpty is like Current, but gives an empty deployment before the first deploy.
func (s *Service) CurrentOrEmpty(ctx context.Context) (*deploy.Deployment, error) {
	d, err := s.Current(ctx)
	if errors.Is(err, errNothingDeployed) {
		return &deploy.Deployment{}, nil
	} else if s.Host != nil && errors.Is(err, secrets.ErrOtherKey) {
		// Another checkout, or a fleet, has sealed it. This one's own files are the nearest thing.
		files, err := workspace.Read(s.Host.Root())
		return deploy.Compile(files, s.Storage.Settings), err
	}
	return d, err
}

// deploymentFor compiles the working tree that came with a request. With none, it gives the current deployment.
func (s *Service) deploymentFor(ctx context.Context, files map[string][]byte) (*deploy.Deployment, error) {
	switch {
	case files == nil:
		return s.Current(ctx)
	case s.Host == nil:
		return nil, errPartialOnFleet
	}
	release, err := s.AwaitCheckSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.compile(files)
}

type item struct{ kind, path string }

// contentsOf gives, for each part of a deployment, a text that differs when it does.
func contentsOf(d *deploy.Deployment) map[item]string {
	contents := map[item]string{}
	add := func(kind, path string, value any) {
		text, _ := json.Marshal(value) // The deployment has been through JSON.
		contents[item{kind, path}] = string(text)
	}
	for path, script := range d.Scripts {
		add("script", path, script.Hash)
	}
	for _, schedule := range d.Schedules {
		add("schedule", schedule.Path, schedule)
	}
	for _, trigger := range d.Triggers {
		add("trigger", trigger.Name, trigger.Spec)
	}
	for path, variable := range d.Variables {
		add("variable", path, variable)
	}
	for path, resource := range d.Resources {
		add("resource", path, resource.Value)
	}
	return contents
}

// differences names no value, since any may be a secret. It lists files only if nothing else explains a new deployment.
func differences(before, after *deploy.Deployment) []api.Difference {
	if found := compare(contentsOf(before), contentsOf(after)); len(found) > 0 {
		return found
	}
	filesOf := func(d *deploy.Deployment) map[item]string {
		files := map[item]string{}
		for name, content := range d.Files {
			files[item{"file", name}] = string(content)
		}
		return files
	}
	return compare(filesOf(before), filesOf(after))
}

func compare(before, after map[item]string) []api.Difference {
	all, found := maps.Clone(before), []api.Difference{}
	maps.Copy(all, after)
	for it := range all {
		was, existed := before[it]
		now, exists := after[it]
		change := map[[2]bool]string{{false, true}: "added", {true, false}: "removed", {true, true}: "changed"}[[2]bool{existed, exists}]
		if was != now || existed != exists {
			found = append(found, api.Difference{Kind: it.kind, Path: it.path, Change: change})
		}
	}
	slices.SortFunc(found, func(a, b api.Difference) int {
		return slices.Compare([]string{a.Path, a.Kind}, []string{b.Path, b.Kind})
	})
	return found
}
