package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/control/operations"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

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
