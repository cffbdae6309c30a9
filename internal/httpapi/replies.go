package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// runHeader names the run in every reply to a request that was accepted.
	runHeader = "Millrace-Run"
	// pingEvery keeps proxies from closing a stream of events.
	pingEvery = 10 * time.Second
)

func replyWithID(w http.ResponseWriter, _ *http.Request, _, run string) error {
	w.Header().Set(runHeader, run)
	w.Header().Set("Content-Type", "text/plain")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, run)
	return nil
}

func (s *Server) replyWithResult(w http.ResponseWriter, r *http.Request, script, id string) error {
	w.Header().Set(runHeader, id)
	run, err := s.AwaitRun(r.Context(), script, id, pingEvery, func() {})
	if err != nil {
		return err
	}
	if run.Status != jobs.StatusSucceeded {
		writeJSON(w, http.StatusUnprocessableEntity, scriptapi.ResultOf(run))
		return nil
	}
	var custom struct {
		Status      int               `json:"windmill_status_code"`
		ContentType string            `json:"windmill_content_type"`
		Headers     map[string]string `json:"windmill_headers"`
		Result      json.RawMessage   `json:"result"`
	}
	if json.Unmarshal(run.Result, &custom) != nil || custom.Status == 0 && custom.ContentType == "" && custom.Headers == nil {
		writeJSON(w, http.StatusOK, run.Result)
		return nil
	}
	if custom.Status = cmp.Or(custom.Status, http.StatusOK); custom.Status < 200 || custom.Status > 599 {
		return fmt.Errorf("the script returned the windmill_status_code %d, which is not from 200 to 599", custom.Status)
	}
	headers := http.Header{"Content-Type": {cmp.Or(custom.ContentType, "application/json")}}
	for name, value := range custom.Headers {
		headers.Set(name, value)
	}
	for name := range headers {
		if value := headers.Get(name); !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return diagnostic.Internal.Errorf("the script returned %q: %q, which cannot be sent as a header", name, value).WithFix("encode its line breaks and control characters")
		}
	}
	maps.Copy(w.Header(), headers)
	w.Header().Del("Content-Length")
	// A script's page may hold a sender's text, and must not act as one of ours.
	w.Header().Set("Content-Security-Policy", "sandbox allow-scripts allow-forms")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := []byte(custom.Result)
	if text := ""; w.Header().Get("Content-Type") != "application/json" && json.Unmarshal(body, &text) == nil {
		body = []byte(text)
	}
	w.WriteHeader(custom.Status)
	_, _ = w.Write(body)
	return nil
}

func (s *Server) replyWithEvents(w http.ResponseWriter, r *http.Request, script, id string) error {
	w.Header().Set(runHeader, id)
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	send := func(event map[string]any) {
		data, _ := json.Marshal(event) // A result is JSON already.
		fmt.Fprintf(w, "data: %s\n\n", data)
		_ = http.NewResponseController(w).Flush()
	}
	send(map[string]any{"type": "update", "job_id": id, "running": true})
	if run, err := s.AwaitRun(r.Context(), script, id, pingEvery, func() { send(map[string]any{"type": "ping"}) }); err != nil {
		send(map[string]any{"type": "error", "error": err.Error()})
	} else {
		send(map[string]any{"type": "update", "completed": true, "success": run.Status == jobs.StatusSucceeded, "only_result": scriptapi.ResultOf(run)})
	}
	return nil
}

// showJob serves the sender of a webhook, who knows its run's whole id.
func (s *Server) showJob(view func(jobs.Run) (any, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		run, err := s.FindRun(r.Context(), r.PathValue("id"))
		if err == nil && run.ID != r.PathValue("id") {
			err = history.ErrNoRun
		}
		if err == nil {
			err = require(r.Context(), api.ScopeRead, api.ScopeWebhook(run.Script), api.ScopeUpload(run.Script))
		}
		if err != nil {
			return err
		}
		value, err := view(run)
		if err != nil {
			return diagnostic.NotFound.Wrap(err)
		}
		writeJSON(w, http.StatusOK, value)
		return nil
	}
}
