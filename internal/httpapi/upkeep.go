package httpapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine/upkeep"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// lakesNamed is all of them if the name is empty.
func (s *Server) lakesNamed(name string) ([]string, error) {
	if name == "" {
		return slices.Sorted(maps.Keys(s.Storage.Settings.Lakes)), nil
	}
	if _, err := s.Storage.Settings.Lake(name); err != nil {
		return nil, diagnostic.NotFound.Wrap(err)
	}
	return []string{name}, nil
}

func (s *Server) maintain(r *http.Request) (any, error) {
	request, err := readJSON[api.MaintainRequest](r)
	if err == nil {
		_, err = s.lakesNamed(request.Lake)
	}
	if err != nil {
		return nil, err
	}
	accepted := acceptedFor(events.MaintenanceScript)
	d, err := s.deploymentFor(r.Context(), request.Files)
	if err == nil && request.Files != nil {
		err = s.installFor(r.Context(), d, &accepted)
	}
	if err != nil {
		return nil, err
	}
	args := jobs.Args{}
	for name, value := range map[string]string{events.MaintenanceLake: request.Lake, events.MaintenanceDepth: events.MaintenanceThorough} {
		args[name], _ = json.Marshal(value) // Text always encodes.
	}
	err = s.request(r, request.ID, &accepted, events.Requested{Nodes: []events.RequestedNode{{Script: events.MaintenanceScript, Root: true, HasArgs: true, Args: args}}})
	return accepted, err
}

func (s *Server) verify(r *http.Request) (any, error) {
	names, err := s.lakesNamed(r.URL.Query().Get("lake"))
	var compared leader.Reply
	if err == nil {
		compared, err = s.call(r.Context(), leader.Call{Lakes: true})
	}
	reports := []api.Verified{}
	for i := 0; err == nil && i < len(names); i++ {
		report := api.Verified{Damaged: []api.DamagedFile{}}
		err = upkeep.With(r.Context(), s.Lakes, names[i], func(l upkeep.Lake) (err error) {
			report, err = l.Verify(r.Context())
			return err
		})
		report.Lake, report.Problems = names[i], problemsOf(compared.Lakes[names[i]])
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
		problems = append(problems, diagnostic.Text(fmt.Sprintf("%s is incomplete: %s", table, status.Losses[table]), planner.LossFix(table)))
	}
	return problems
}

func (s *Server) acceptLoss(r *http.Request) (any, error) {
	request, err := readJSON[api.AcceptLossRequest](r)
	if err != nil {
		return nil, err
	}
	table, err := lakeTable(request.Table)
	if err != nil {
		return nil, err
	}
	compared, err := s.call(r.Context(), leader.Call{Lakes: true})
	if err != nil {
		return nil, err
	}
	name, _, _ := table.Table()
	loss := compared.Lakes[name].Losses[table]
	if loss == "" {
		return nil, diagnostic.NotFound.Errorf("%s is not blocked by a loss", table).WithFix("`millrace ducklake verify` lists the tables that are")
	}
	return api.AcceptedLoss{Table: table, Loss: loss}, s.submit(r.Context(), events.Event{LossAccepted: &events.LossAccepted{Table: table}})
}
