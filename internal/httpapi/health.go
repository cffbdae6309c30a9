package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const readyTimeout = 2 * time.Second

// RegisterProbes adds /healthz and /readyz, which need no token.
func RegisterProbes(mux *http.ServeMux, ready func(context.Context) error) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
		defer cancel()
		if err := ready(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}

// RegisterMetrics adds /metrics, which needs no token.
func RegisterMetrics(mux *http.ServeMux, metrics prometheus.Gatherer) {
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
}

// RegisterDemand adds /demand, from which an autoscaler reads how many jobs some tags have to run. Like /metrics, it needs no token.
// Any dispatcher gives the leader's count, or an error, so that a change of leader never looks like an empty queue.
func (s *Server) RegisterDemand(mux *http.ServeMux) {
	mux.Handle("GET /demand", s.handle(func(w http.ResponseWriter, r *http.Request) error {
		fleet, err := s.Fleet(r.Context())
		if err != nil {
			return err
		}
		wanted, jobs := strings.Split(r.URL.Query().Get("tags"), ","), 0
		for _, tag := range fleet.Tags {
			if slices.Contains(wanted, tag.Name) || wanted[0] == "" {
				jobs += tag.Queued + tag.Running
			}
		}
		writeJSON(w, http.StatusOK, map[string]int{"jobs": jobs})
		return nil
	}))
}
