package operations

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// lakesNamed is all of them if the name is empty.
func (s *Service) lakesNamed(name string) ([]string, error) {
	if name == "" {
		return slices.Sorted(maps.Keys(s.Storage.Settings.Lakes)), nil
	}
	if _, err := s.Storage.Settings.Lake(name); err != nil {
		return nil, diagnostic.NotFound.Wrap(err)
	}
	return []string{name}, nil
}

// Maintain starts a maintenance run, for one lake or for all.
func (s *Service) Maintain(ctx context.Context, request api.MaintainRequest) (api.Accepted, error) {
	if _, err := s.lakesNamed(request.Lake); err != nil {
		return api.Accepted{}, err
	}
	d, err := s.deploymentFor(ctx, request.Files)
	if err != nil {
		return api.Accepted{}, err
	}
	p := &plan{deployment: d, accepted: acceptedFor(events.MaintenanceScript)}
	if err := s.installWorkingTree(ctx, p, request.Files); err != nil {
		return api.Accepted{}, err
	}
	// Expiry would remove the only trace of who made a commit.
	if err := s.observe(ctx); err != nil {
		return api.Accepted{}, err
	}
	args := jobs.Args{}
	for name, value := range map[string]string{events.MaintenanceLake: request.Lake, events.MaintenanceDepth: events.MaintenanceThorough} {
		args[name], _ = json.Marshal(value) // Text always encodes.
	}
	p.event.Nodes = []events.RequestedNode{{Script: events.MaintenanceScript, Root: true, HasArgs: true, Args: args}}
	return s.submitPlan(ctx, request.ID, p)
}

// Verify compares a lake, or every lake, with its storage and with the log.
func (s *Service) Verify(ctx context.Context, lake string) ([]api.Verified, error) {
	names, err := s.lakesNamed(lake)
	var compared leader.Reply
	if err == nil {
		compared, err = s.call(ctx, leader.Call{Lakes: true})
	}
	reports := []api.Verified{}
	for i := 0; err == nil && i < len(names); i++ {
		var report api.Verified
		report, err = maintenance.Verify(ctx, s.Lakes, names[i])
		report.Problems = problemsOf(compared.Lakes[names[i]])
		reports = append(reports, report)
	}
	return reports, err
}

func problemsOf(status status.Lake) []string {
	problems := []string{}
	if status.Fault != "" {
		problems = append(problems, status.Fault)
	}
	if status.Recovering > 0 {
		problems = append(problems, diagnostic.Text(fmt.Sprintf("the catalog has lost commits, and %d inputs wait to be loaded again", status.Recovering),
			"a fleet or `pipeline dev` loads them by itself; otherwise run "+diagnostic.Run.Action().String()))
	}
	for _, table := range slices.SortedFunc(maps.Keys(status.Losses), assets.Compare) {
		problems = append(problems, diagnostic.Text(fmt.Sprintf("%s is incomplete: %s", table, status.Losses[table]), planner.LossFix(table, status.Losses[table])))
	}
	return problems
}

// AcceptLoss unblocks a table that lacks some of its commits, or is behind its stream.
func (s *Service) AcceptLoss(ctx context.Context, request api.AcceptLossRequest) (api.AcceptedLoss, error) {
	table, err := lakeTable(request.Table)
	if err != nil {
		return api.AcceptedLoss{}, err
	}
	if err := s.observe(ctx); err != nil {
		return api.AcceptedLoss{}, err
	}
	compared, err := s.call(ctx, leader.Call{Lakes: true})
	if err != nil {
		return api.AcceptedLoss{}, err
	}
	name, _, _ := table.Table()
	loss := cmp.Or(compared.Lakes[name].Losses[table], compared.Lakes[name].Behind[table])
	if loss == "" {
		return api.AcceptedLoss{}, diagnostic.NotFound.Errorf("%s is not blocked by a loss", table).WithFix("`millrace ducklake verify` lists the tables that are")
	}
	return api.AcceptedLoss{Table: table, Loss: loss}, s.submit(ctx, events.Event{LossAccepted: &events.LossAccepted{Table: table}})
}

// LakeNames lists the configured lakes.
func (s *Service) LakeNames(context.Context) ([]string, error) { return s.lakesNamed("") }

// Attach gives the SQL with which a stock DuckDB reads a lake.
func (s *Service) Attach(_ context.Context, lake string) (api.Attach, error) {
	sql, err := catalogs.AttachSQL(s.Storage.Settings, lake)
	if err != nil {
		return api.Attach{}, diagnostic.NotFound.Wrap(err)
	}
	return api.Attach{Lake: lake, SQL: sql}, nil
}
