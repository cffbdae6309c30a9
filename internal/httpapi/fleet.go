package httpapi

import (
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/protocol/leader"
)

func (s *Server) listWorkers(r *http.Request) (any, error) {
	reply, err := s.call(r.Context(), leader.Call{Fleet: true})
	return reply.Fleet, err
}

// RegisterDemand adds /demand, from which an autoscaler reads how many jobs some tags have to run. Like /metrics, it needs no token.
// Any dispatcher gives the leader's count, or an error, so that a change of leader never looks like an empty queue.
func (s *Server) RegisterDemand(mux *http.ServeMux) {
	mux.Handle("GET /demand", s.handle(func(w http.ResponseWriter, r *http.Request) error {
		reply, err := s.call(r.Context(), leader.Call{Fleet: true})
		if err != nil {
			return err
		}
		wanted, jobs := strings.Split(r.URL.Query().Get("tags"), ","), 0
		for _, tag := range reply.Fleet.Tags {
			if slices.Contains(wanted, tag.Name) || wanted[0] == "" {
				jobs += tag.Queued + tag.Running
			}
		}
		writeJSON(w, http.StatusOK, map[string]int{"jobs": jobs})
		return nil
	}))
}
