package scriptapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/s3api"
)

const (
	valueLimit = api.ValueLimit
	// queryLimit is generous, because rows travel as a query's arguments.
	queryLimit = 512 << 20
)

var errBadRequest = errors.New("bad request")

func (s *Server) clientRoutes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"GET /resources/get_value_interpolated/{path...}": withJSON((*Session).getResolvedResource),
		"GET /resources/get_value/{path...}":              withJSON((*Session).getRawResource),
		"GET /resources/get/{path...}":                    withJSON((*Session).describeResource),
		"GET /resources/exists/{path...}":                 withJSON((*Session).resourceExists),
		"GET /resources/list":                             withJSON((*Session).listResources),
		"POST /resources/create":                          (*Session).setResource,
		"POST /resources/update_value/{path...}":          (*Session).setResource,

		"GET /variables/get_value/{path...}": withJSON((*Session).getVariable),
		"GET /variables/get/{path...}":       withJSON((*Session).describeVariable),
		"GET /variables/exists/{path...}":    withJSON((*Session).variableExists),
		"POST /variables/create":             (*Session).setVariable,
		"POST /variables/update/{path...}":   (*Session).setVariable,

		"POST /job_helpers/upload_s3_file":   (*Session).uploadObject,
		"GET /job_helpers/download_s3_file":  (*Session).downloadObject,
		"DELETE /job_helpers/delete_s3_file": (*Session).deleteObject,
		"POST /apps/sign_s3_objects":         (*Session).signObjects,

		"POST /job_helpers/v2/s3_resource_info":           withConnection(asResource),
		"POST /job_helpers/v2/polars_connection_settings": withConnection(forPolars),
		"POST /job_helpers/v2/duckdb_connection_settings": withConnection(forDuckDB),

		"POST /jobs/run/p/{path...}":                  (*Session).startChild,
		"POST /jobs/run/h/{hash}":                     (*Session).startChild,
		"GET /jobs/list":                              withJSON((*Session).listRunning),
		"GET /jobs/worker_is_draining/{id}":           withJSON((*Session).isDraining),
		"GET /jobs_u/get/{id}":                        showRun(DescribeRun),
		"GET /jobs_u/get_root_job_id/{id}":            withJSON((*Session).getRootJob),
		"GET /jobs_u/completed/get_result/{id}":       showRun(FinalResult),
		"GET /jobs_u/completed/get_result_maybe/{id}": showRun(ResultSoFar),
		"POST /jobs_u/queue/cancel/{id}":              (*Session).cancelJob,
		"GET /job_metrics/get_progress/{id}":          withJSON((*Session).getProgress),
		"POST /job_metrics/set_progress/{id}":         (*Session).setProgress,

		// An offset is committed once its record is stored, so a script has nothing to add.
		"POST /kafka_triggers/commit_offsets/{path...}": func(*Session, http.ResponseWriter, *http.Request) error { return nil },

		"POST /jobs/run_inline/preview":       (*Session).query,
		"POST /jobs/run_wait_result/preview":  (*Session).query,
		"POST /assets/record_materialization": (*Session).recordMaterialization,
	} {
		method, path, _ := strings.Cut(pattern, " ")
		mux.Handle(method+" /api/w/{workspace}"+path, s.clientCall(handle))
	}
	mux.Handle("POST /millrace/next_call", s.clientCall(withJSON((*Session).nextCall)))
	mux.HandleFunc("GET /api/w/{workspace}/s3_proxy/{storage}/{key...}", s.servePresigned)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprintf("Millrace does not serve %s %s; docs/scripts.md lists the client calls that it does", r.Method, r.URL.Path), http.StatusNotImplemented)
	})
	return mux
}

func (s *Server) clientCall(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		err := s.withSession(token, w, r, func(session *Session, w http.ResponseWriter, r *http.Request) error {
			if session.Run == nil {
				return errNoSession
			}
			return handle(session, w, r)
		})
		if err != nil {
			http.Error(w, err.Error(), statusOf(err))
		}
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errNoSession):
		return http.StatusUnauthorized
	case errors.Is(err, landing.ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, storage.ErrNotFound), errors.Is(err, values.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, errBadRequest), errors.Is(err, s3api.ErrBadRequest), errors.Is(err, storage.ErrBadKey):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

func readJSON(w http.ResponseWriter, r *http.Request, limit int64, value any) error {
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, limit)).Decode(value)
	if errors.As(err, new(*http.MaxBytesError)) {
		return fmt.Errorf("%w: the value is over %d MiB; put bulk data in an object", errBadRequest, limit>>20)
	} else if err != nil {
		return fmt.Errorf("%w: the body is not the expected JSON: %w", errBadRequest, err)
	}
	return nil
}

// writeJSON sets the content type, by which the TypeScript client decides whether to parse.
func writeJSON(w http.ResponseWriter, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(data)
	return nil
}

// withJSON makes a handler that answers with what get returns.
func withJSON(get func(*Session, *http.Request) (any, error)) handler {
	return func(s *Session, w http.ResponseWriter, r *http.Request) error {
		value, err := get(s, r)
		if err != nil {
			return err
		}
		return writeJSON(w, value)
	}
}

func (s *Session) nextCall(r *http.Request) (any, error) {
	return s.Run.NextCall(r.Context())
}

func (s *Session) query(w http.ResponseWriter, r *http.Request) error {
	var q Query
	if err := readJSON(w, r, queryLimit, &q); err != nil {
		return err
	}
	result, err := s.Run.Query(r.Context(), q)
	if err != nil {
		return err
	}
	return writeJSON(w, result)
}
