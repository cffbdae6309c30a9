package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/operations"
	"github.com/millrace/millrace/internal/httpapi/web"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/disk"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// handler writes its own answer, unless it returns an error.
type handler func(w http.ResponseWriter, r *http.Request) error

// endpoints lists the routes of a workspace by the scope that they need. Some ask for more, depending on the body.
func (s *Server) endpoints() map[api.Scope]map[string]endpoint {
	return map[api.Scope]map[string]endpoint{
		api.ScopeRead: {
			"POST /deployments":         withCheckSlot(withBody(s.deploy)),
			"GET /pipelines":            withNothing(s.Pipelines),
			"GET /pipelines/graph":      withCheckSlot(withParameter("folder", s.Graph)),
			"POST /pipelines/status":    withBody(s.Status),
			"POST /pipelines/verify":    withQuerySlot(withBody(s.VerifyPipeline)),
			"GET /pipelines/map":        withParameter("folder", s.Map),
			"GET /pipelines/problems":   withCheckSlot(withParameter("folder", s.Problems)),
			"GET /pipelines/partitions": s.partitionGrid,
			"GET /pipelines/latest":     withParameter("folder", s.LatestRuns),
			"GET /assets":               withCheckSlot(withParameter("uri", s.Asset)),
			"GET /drafts":               withParameter("file", s.OpenDraft),
			"POST /drafts/check":        withCheckSlot(withBody(s.CheckDraft)),
			"POST /drafts/preview":      withQuerySlot(withBody(s.PreviewDraft)),
			"GET /pipelines/docs":       withCheckSlot(withParameter("folder", s.Docs)),
			"GET /metrics":              withNothing(s.Metrics),
			"POST /metrics/query":       withQuerySlot(withBody(s.QueryMetrics)),
			"GET /triggers":             withNothing(s.Triggers),
			"GET /changes":              s.changes,
			"GET /runs":                 s.listRuns,
			"GET /runs/{id}":            withPath("id", s.FindRun),
			"GET /runs/{id}/logs":       withPath("id", s.Logs),
			"GET /state/{script...}":    withPath("script", s.State),
			"POST /query":               withQuerySlot(withBody(s.query)),
			"GET /lakes":                withNothing(s.LakeNames),
			"GET /workers":              withNothing(s.Fleet),
			"GET /lakes/verify":         withParameter("lake", s.Verify),
			"GET /lakes/snapshots":      s.listSnapshots,
		},
		api.ScopeRun: {
			"POST /pipelines/run":        withBody(s.Run),
			"POST /pipelines/backfill":   withBody(s.Backfill),
			"POST /pipelines/replay":     withBody(s.Replay),
			"POST /lakes/maintain":       withBody(s.Maintain),
			"POST /uploads":              s.upload,
			"POST /triggers/steer":       withBody(s.ControlTrigger),
			"POST /requests/{id}/cancel": withPath("id", s.CancelRequest),
			"POST /runs/{id}/cancel":     withPath("id", s.CancelRun),
			"POST /runs/{id}/retry":      withPathAndBody("id", s.RetryRun),
			"POST /runs/skip":            withBody(s.SkipRequests),
			"POST /runs/{id}/skip":       withPath("id", s.SkipRun),
			"PUT /state/{script...}":     withPathAndBody("script", s.SetState),
		},
		api.ScopeDeploy: {
			"PUT /variables/{path...}": withPathAndBody("path", s.SetVariable),
			"PUT /drafts":              withCheckSlot(withBody(s.SaveDraft)),
			"POST /lakes/accept-loss":  withBody(s.AcceptLoss),
			"POST /lakes/release":      withBody(s.ReleaseTable),
			"POST /lakes/rename":       withBody(s.RenameTable),
			"POST /lakes/restore":      withBody(s.Restore),
			"POST /triggers/drop-slot": withBody(s.DropSlot),
		},
		api.ScopeAdmin: {
			// Its answer holds the catalog's password and the storage's key.
			"GET /lakes/{name}/attach": withPath("name", s.Attach),
			"POST /secrets/reseal":     withNothing(s.Reseal),
			"GET /tokens":              withNothing(s.listTokens),
			"POST /tokens":             withBody(s.createToken),
			"DELETE /tokens/{name}":    withPath("name", s.revokeToken),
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
			mux.Handle(inWorkspace(pattern), s.serve(scope, alwaysWrites(scope, pattern), answer))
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
	mux.Handle(pubsubRoute, s.handle(s.servePush))
}

// alwaysWrites reports whether a route always changes something. The others say so themselves, when a request does.
func alwaysWrites(scope api.Scope, pattern string) bool {
	return scope != api.ScopeRead && !strings.HasPrefix(pattern, http.MethodGet) && pattern != "POST /pipelines/run"
}

func (s *Server) serve(scope api.Scope, changes bool, answer endpoint) http.Handler {
	return s.admitted(func(w http.ResponseWriter, r *http.Request) error {
		if err := require(r.Context(), scope); err != nil {
			return err
		}
		if changes {
			if err := s.Own(r.Context()); err != nil {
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
		err := s.withReservation(w, r, next)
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

// endpoint decodes a request, calls one operation, and returns the value to send as JSON.
type endpoint func(r *http.Request) (any, error)

func withNothing[Out any](operation func(context.Context) (Out, error)) endpoint {
	return func(r *http.Request) (any, error) { return operation(r.Context()) }
}

func withParameter[Out any](name string, operation func(context.Context, string) (Out, error)) endpoint {
	return func(r *http.Request) (any, error) { return operation(r.Context(), r.URL.Query().Get(name)) }
}

func withPath[Out any](name string, operation func(context.Context, string) (Out, error)) endpoint {
	return func(r *http.Request) (any, error) { return operation(r.Context(), r.PathValue(name)) }
}

func withBody[In, Out any](operation func(context.Context, In) (Out, error)) endpoint {
	return func(r *http.Request) (any, error) {
		body, err := readJSON[In](r)
		if err != nil {
			return nil, err
		}
		return operation(r.Context(), body)
	}
}

// withPathAndBody is for a body that holds one value at most, and so has a lower limit.
func withPathAndBody[In, Out any](name string, operation func(context.Context, string, In) (Out, error)) endpoint {
	return func(r *http.Request) (any, error) {
		body, err := readJSONWithin[In](r, api.ValueLimit, "put bulk data in an object")
		if err != nil {
			return nil, err
		}
		return operation(r.Context(), r.PathValue(name), body)
	}
}

func (s *Server) deploy(ctx context.Context, request api.DeployRequest) (api.Deployed, error) {
	if err := require(ctx, api.ScopeDeploy); err != nil && !request.CheckOnly {
		return api.Deployed{}, err
	}
	return s.Deploy(ctx, request)
}

func (s *Server) query(ctx context.Context, query api.QueryRequest) (api.QueryResult, error) {
	if err := require(ctx, api.ScopeDeploy); err != nil && query.Write {
		return api.QueryResult{}, err
	}
	return s.Query(ctx, query)
}

func (s *Server) partitionGrid(r *http.Request) (any, error) {
	return s.PartitionGrid(r.Context(), r.URL.Query().Get("script"), r.URL.Query().Get("end"))
}

func (s *Server) changes(r *http.Request) (any, error) {
	query := r.URL.Query()
	watch := leader.Watch{Request: query.Get("request")}
	watch.After, _ = strconv.ParseUint(query.Get("after"), 10, 63)
	watch.Wait, _ = time.ParseDuration(query.Get("wait"))
	return s.Changes(r.Context(), watch, (watch.Request != "" || query.Has("after")) && query.Get("runs") != "false")
}

func (s *Server) listRuns(r *http.Request) (any, error) {
	query := r.URL.Query()
	limit, badLimit := wholeNumber(query, "limit")
	cascade, badCascade := wholeNumber(query, "cascade")
	if err := cmp.Or(badLimit, badCascade); err != nil {
		return nil, err
	}
	return s.Runs(r.Context(), operations.RunQuery{
		Script: query.Get("script"), Before: query.Get("before"), Status: jobs.Status(query.Get("status")),
		Limit: int(limit), Cascade: cascade, Brief: query.Get("brief") == "true",
	})
}

func (s *Server) listSnapshots(r *http.Request) (any, error) {
	limit, err := wholeNumber(r.URL.Query(), "limit")
	if err != nil {
		return nil, err
	}
	return s.Snapshots(r.Context(), r.URL.Query().Get("table"), int(limit))
}

// wholeNumber reads a parameter, which is 0 if it is not given.
func wholeNumber(query url.Values, name string) (uint64, error) {
	n, err := strconv.ParseUint(cmp.Or(query.Get(name), "0"), 10, 63)
	if err != nil {
		return 0, diagnostic.InvalidArgument.Errorf("%s is %q, which is not a whole number", name, query.Get(name))
	}
	return n, nil
}
