package server

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/upkeep"
	"github.com/millrace/millrace/pkg/jobs"
)

// lakesNamed is all of them if the name is empty.
func (s *Server) lakesNamed(name string) ([]string, error) {
	if name == "" {
		return slices.Sorted(maps.Keys(s.Site.Settings.Lakes)), nil
	}
	if _, err := s.Site.Settings.Lake(name); err != nil {
		return nil, refuse(http.StatusNotFound, err)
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
	accepted := acceptedFor(jobs.UpkeepScript)
	d, err := s.deploymentFor(r.Context(), request.Files)
	if err == nil && request.Files != nil {
		err = s.installFor(r.Context(), d, &accepted)
	}
	if err != nil {
		return nil, err
	}
	args := jobs.Args{}
	for name, value := range map[string]string{jobs.UpkeepLake: request.Lake, jobs.UpkeepDepth: jobs.UpkeepThorough} {
		args[name], _ = json.Marshal(value) // Text always encodes.
	}
	err = s.request(r, request.ID, &accepted, jobs.Requested{Nodes: []jobs.RequestedNode{{Script: jobs.UpkeepScript, Root: true, Given: true, Args: args}}})
	return accepted, err
}

func (s *Server) verify(r *http.Request) (any, error) {
	names, err := s.lakesNamed(r.URL.Query().Get("lake"))
	reports := []api.Verified{}
	for i := 0; err == nil && i < len(names); i++ {
		report := api.Verified{Damaged: []api.DamagedFile{}}
		err = upkeep.With(r.Context(), s.Site, s.Engines, names[i], func(l upkeep.Lake) (err error) {
			report, err = l.Verify(r.Context())
			return err
		})
		report.Lake = names[i]
		reports = append(reports, report)
	}
	return reports, err
}
