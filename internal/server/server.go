// Package server is the HTTP API that the commands use, locally and in a fleet.
// Any dispatcher can serve it: what needs the planner goes to the leader.
package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/deploystore"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/history"
	"github.com/millrace/millrace/internal/landing"
	"github.com/millrace/millrace/internal/leader"
	"github.com/millrace/millrace/internal/scriptapi"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/values"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// bodyLimit allows for a whole workspace in base64.
	bodyLimit = 256 << 20
	// leaderPatience covers a change of leader.
	leaderPatience = 20 * time.Second
)

// Host is the local process that the server runs in.
type Host interface {
	// Admit calls submit, and then lets work start for as long as the request's sender
	// stays. adopt says that no other command is running work.
	Admit(r *http.Request, submit func(adopt bool) error) error
	// Prepare readies the worker for scripts that are about to be requested.
	Prepare(selection Selection)
}

// Server is the API of one workspace.
type Server struct {
	Site        landing.Site
	Deployments *deploystore.Store
	Values      values.Store
	History     *history.History
	Leader      *leader.Client
	Engines     *engine.Pool
	ScriptAPI   *scriptapi.Server
	Logger      *zap.Logger
	// Host is nil in a fleet.
	Host Host
}

// endpoint returns the value to send as JSON.
type endpoint func(r *http.Request) (any, error)

// Register adds the API's routes to a mux.
func (s *Server) Register(mux *http.ServeMux) {
	mux.Handle("GET /api/workspace", s.serve(func(*http.Request) (any, error) {
		return api.Identity{Workspace: s.Site.Settings.Workspace}, nil
	}))
	routes := map[string]endpoint{
		"POST /deployments":          s.deploy,
		"GET /pipelines":             s.listPipelines,
		"GET /pipelines/graph":       s.showPipeline,
		"POST /pipelines/run":        s.runPipeline,
		"POST /pipelines/backfill":   s.backfill,
		"POST /pipelines/replay":     s.replay,
		"POST /pipelines/status":     s.status,
		"GET /pipelines/docs":        s.documentPipeline,
		"GET /metrics":               s.listMetrics,
		"POST /metrics/query":        s.queryMetrics,
		"POST /uploads":              s.upload,
		"GET /triggers":              s.listTriggers,
		"POST /triggers/steer":       s.steerTrigger,
		"GET /changes":               s.changes,
		"POST /requests/{id}/cancel": s.cancelRequest,
		"GET /runs":                  s.listRuns,
		"GET /runs/{id}":             s.showRun,
		"GET /runs/{id}/logs":        s.runLogs,
		"POST /runs/{id}/cancel":     s.cancelRun,
		"POST /runs/{id}/retry":      s.retryRun,
		"POST /runs/{id}/skip":       s.skipRun,
	}
	maps.Copy(routes, s.lakeRoutes())
	maps.Copy(routes, s.valueRoutes())
	for pattern, handle := range routes {
		method, path, _ := strings.Cut(pattern, " ")
		mux.Handle(method+" /api/w/{workspace}"+path, s.serve(handle))
	}
}

func (s *Server) serve(handle endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if name, own := r.PathValue("workspace"), s.Site.Settings.Workspace; name != "" && name != own {
			WriteError(w, refuse(http.StatusNotFound, fmt.Errorf("this server runs the workspace %q, not %q", own, name)))
			return
		}
		value, err := handle(r)
		if err != nil {
			refusal := classify(err)
			if refusal.Status >= http.StatusInternalServerError && r.Context().Err() == nil {
				s.Logger.Info("request failed", zap.String("route", r.Pattern), zap.Error(err))
			}
			WriteError(w, refusal)
			return
		}
		writeJSON(w, http.StatusOK, value)
	}
}

func refuse(status int, err error, problems ...assets.Problem) *api.Error {
	return &api.Error{Status: status, Message: err.Error(), Problems: problems}
}

func badRequest(err error) *api.Error { return refuse(http.StatusBadRequest, err) }

func classify(err error) *api.Error {
	var known *api.Error
	switch {
	case errors.As(err, &known):
		return known
	case errors.Is(err, history.ErrNoRun):
		return refuse(http.StatusNotFound, err)
	case leader.IsRefusal(err), errors.Is(err, secrets.ErrNoKey):
		return refuse(http.StatusConflict, err)
	case errors.Is(err, leader.ErrUnreachable):
		return refuse(http.StatusServiceUnavailable, err)
	}
	return refuse(http.StatusInternalServerError, err)
}

// WriteError sends a refusal.
func WriteError(w http.ResponseWriter, refusal *api.Error) { writeJSON(w, refusal.Status, refusal) }

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
}

func readJSON[T any](r *http.Request) (body T, err error) {
	if err := json.NewDecoder(http.MaxBytesReader(nil, r.Body, bodyLimit)).Decode(&body); err != nil {
		return body, badRequest(fmt.Errorf("the request's body: %w", err))
	}
	return body, nil
}

// call asks the leader, and gives up if there is none for too long.
func (s *Server) call(ctx context.Context, call leader.Call) (leader.Reply, error) {
	patience := leaderPatience
	if call.Watch != nil {
		patience += call.Watch.Wait
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.Leader.Call(ctx, call)
}

// RequireToken guards a handler with a bearer token.
func RequireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			WriteError(w, refuse(http.StatusUnauthorized, errors.New("the token is missing or wrong\n  fix: pass the server's token with --token or MILLRACE_TOKEN")))
			return
		}
		next.ServeHTTP(w, r)
	})
}
