package httpapi

import (
	"errors"
	"net/http"
	"strings"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/httpapi/web"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage/disk"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// endpoint returns the value to send as JSON.
type endpoint func(r *http.Request) (any, error)

// handler writes its own answer, unless it returns an error.
type handler func(w http.ResponseWriter, r *http.Request) error

// endpoints lists the routes of a workspace by the scope that they need. Some ask for more, depending on the body.
func (s *Server) endpoints() map[api.Scope]map[string]endpoint {
	return map[api.Scope]map[string]endpoint{
		api.ScopeRead: {
			"POST /deployments":         inCheckTurn(s.deploy),
			"GET /pipelines":            s.listPipelines,
			"GET /pipelines/graph":      inCheckTurn(s.showPipeline),
			"POST /pipelines/status":    s.status,
			"GET /pipelines/map":        s.drawMap,
			"GET /pipelines/problems":   inCheckTurn(s.listProblems),
			"GET /pipelines/partitions": s.showPartitions,
			"GET /pipelines/latest":     s.latestRuns,
			"GET /assets":               inCheckTurn(s.describeAsset),
			"GET /drafts":               s.openDraft,
			"POST /drafts/check":        inCheckTurn(s.checkDraft),
			"POST /drafts/preview":      inQueryTurn(s.previewDraft),
			"GET /pipelines/docs":       inCheckTurn(s.documentPipeline),
			"GET /metrics":              s.listMetrics,
			"POST /metrics/query":       inQueryTurn(s.queryMetrics),
			"GET /triggers":             s.listTriggers,
			"GET /changes":              s.changes,
			"GET /runs":                 s.listRuns,
			"GET /runs/{id}":            s.showRun,
			"GET /runs/{id}/logs":       s.runLogs,
			"GET /state/{script...}":    s.getState,
			"POST /query":               inQueryTurn(s.query),
			"GET /lakes":                s.listLakes,
			"GET /workers":              s.listWorkers,
			"GET /lakes/verify":         s.verify,
			"GET /lakes/snapshots":      s.listSnapshots,
		},
		api.ScopeRun: {
			"POST /pipelines/run":        s.runPipeline,
			"POST /pipelines/backfill":   s.backfill,
			"POST /pipelines/replay":     s.replay,
			"POST /lakes/maintain":       s.maintain,
			"POST /uploads":              s.upload,
			"POST /triggers/steer":       s.steerTrigger,
			"POST /requests/{id}/cancel": s.cancelRequest,
			"POST /runs/{id}/cancel":     s.cancelRun,
			"POST /runs/{id}/retry":      s.retryRun,
			"POST /runs/{id}/skip":       s.skipRun,
			"PUT /state/{script...}":     s.setState,
		},
		api.ScopeDeploy: {
			"PUT /variables/{path...}": s.setVariable,
			"PUT /drafts":              inCheckTurn(s.saveDraft),
			"POST /lakes/accept-loss":  s.acceptLoss,
			"POST /lakes/restore":      s.restore,
			"POST /triggers/drop-slot": s.dropSlot,
		},
		api.ScopeAdmin: {
			// Its answer holds the catalog's password and the storage's key.
			"GET /lakes/{name}/attach": s.attachLake,
			"POST /secrets/reseal":     s.reseal,
			"GET /tokens":              s.listTokens,
			"POST /tokens":             s.createToken,
			"DELETE /tokens/{name}":    s.revokeToken,
		},
	}
}

// Register adds the API's routes to a mux.
func (s *Server) Register(mux *http.ServeMux) {
	mux.Handle("GET /api/workspace", s.admitted(s.identify))
	mux.Handle("POST /api/login", s.handle(s.login))
	web.Register(mux)
	inWorkspace := func(pattern string) string { return strings.Replace(pattern, " ", " /api/w/{workspace}", 1) }
	for scope, endpoints := range s.endpoints() {
		for pattern, answer := range endpoints {
			mux.Handle(inWorkspace(pattern), s.serve(scope, changes(scope, pattern), answer))
		}
	}
	for pattern, handle := range s.webhookRoutes() {
		admitted := s.admitted(handle)
		mux.HandleFunc(inWorkspace(pattern), func(w http.ResponseWriter, r *http.Request) {
			moveTokenToHeader(r)
			admitted.ServeHTTP(w, r)
		})
	}
	// These senders prove themselves as their trigger files say.
	mux.Handle(routePrefix, s.handle(s.serveRoute))
	mux.Handle(pubsubRoute, s.handle(s.takePush))
}

// changes reports whether a route always changes something. The others say so themselves, when a request does.
func changes(scope api.Scope, pattern string) bool {
	return scope != api.ScopeRead && !strings.HasPrefix(pattern, http.MethodGet) && pattern != "POST /pipelines/run"
}

func (s *Server) serve(scope api.Scope, changes bool, answer endpoint) http.Handler {
	return s.admitted(func(w http.ResponseWriter, r *http.Request) error {
		if err := require(r.Context(), scope); err != nil {
			return err
		}
		if changes {
			if err := s.own(r.Context()); err != nil {
				return err
			}
		}
		value, err := answer(r)
		if err == nil {
			writeJSON(w, http.StatusOK, value)
		}
		return err
	})
}

// admitted lets in any good token.
func (s *Server) admitted(next handler) http.Handler {
	return s.handle(func(w http.ResponseWriter, r *http.Request) error {
		r, err := s.admit(r)
		if err != nil {
			return err
		}
		return next(w, r)
	})
}

// handle checks no token.
func (s *Server) handle(next handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := s.withTicket(w, r, next)
		if err == nil {
			return
		}
		status, refusal := api.NewRefusal(err)
		if status >= http.StatusInternalServerError && !errors.Is(err, diagnostic.DiskFull) && disk.IsFull(refusal.Text, s.Storage.Settings) {
			status, refusal = api.NewRefusal(diagnostic.Unavailable.Wrap(disk.Explain(err, s.Storage.Settings)))
		}
		if status >= http.StatusInternalServerError && r.Context().Err() == nil {
			s.Logger.Info("request failed", zap.String("route", r.Pattern), zap.Error(err))
		}
		if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "5")
		}
		writeJSON(w, status, refusal)
	})
}
