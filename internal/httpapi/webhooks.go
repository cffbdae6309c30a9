package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// recordedArgsLimit is the size up to which a request's arguments are repeated in its run's record.
const recordedArgsLimit = 16 << 10

// idempotencyNamespace is the namespace of the ids that are derived from an Idempotency-Key.
var idempotencyNamespace = uuid.MustParse("6d696c6c-7261-4365-8b65-79656472756e")

// reply answers a request whose run has been accepted.
type reply func(w http.ResponseWriter, r *http.Request, script, run string) error

// webhookRoutes check their own scopes, which depend on the script.
func (s *Server) webhookRoutes() map[string]handler {
	return map[string]handler{
		"POST /jobs/run/p/{path...}":                  s.webhook(replyWithID),
		"POST /jobs/run_wait_result/p/{path...}":      s.webhook(s.replyWithResult),
		"GET /jobs/run_wait_result/p/{path...}":       s.webhook(s.replyWithResult),
		"POST /jobs/run_and_stream/p/{path...}":       s.webhook(s.replyWithEvents),
		"GET /jobs/run_and_stream/p/{path...}":        s.webhook(s.replyWithEvents),
		"POST /uploads/p/{path...}":                   s.uploadTo,
		"GET /jobs_u/get/{id}":                        s.showJob(scriptapi.DescribeRun),
		"GET /jobs_u/completed/get_result/{id}":       s.showJob(scriptapi.FinalResult),
		"GET /jobs_u/completed/get_result_maybe/{id}": s.showJob(scriptapi.ResultSoFar),
	}
}

// incoming is a request for one script.
type incoming struct {
	script *deploy.Script
	// trigger is nil for a webhook.
	trigger   *deploy.Trigger
	run       string
	overrides jobs.Overrides
	files     *formFiles
	call      webhook.Call
}

// scriptOfRequest finds the script that a request's path names, for a sender with that scope on it.
func (s *Server) scriptOfRequest(r *http.Request, scope func(script string) api.Scope) (*deploy.Script, error) {
	path := r.PathValue("path")
	if err := require(r.Context(), scope(path)); err != nil {
		return nil, err
	}
	d, err := s.Current(r.Context())
	if err != nil {
		return nil, err
	}
	if script := d.Scripts[path]; script != nil && script.Library == nil {
		return script, nil
	}
	return nil, diagnostic.NotFound.Errorf("there is no script %q to run", path).WithFix("write its whole path without the suffix, as in f/shop/orders")
}

// readIncoming reads all of a request that is not its body.
func (s *Server) readIncoming(r *http.Request, script *deploy.Script, trigger *deploy.Trigger) (*incoming, error) {
	in := &incoming{script: script, trigger: trigger, run: uuid.NewString(), files: &formFiles{server: s, ctx: r.Context(), script: script}}
	if key := r.Header.Get("Idempotency-Key"); key != "" {
		// A request that is sent again after a rename must get the same id.
		first, err := s.FirstPath(r.Context(), script.Path)
		if err != nil {
			return nil, err
		}
		in.run = uuid.NewSHA1(idempotencyNamespace, fmt.Appendf(nil, "%q%q", first, key)).String()
	}
	if trigger != nil {
		// The query of a route is the script's own.
		in.overrides.Retry = trigger.Retry
		return in, nil
	}
	query := r.URL.Query()
	if query.Has("job_id") {
		id, err := uuid.Parse(query.Get("job_id"))
		if err != nil {
			return nil, diagnostic.InvalidArgument.Errorf("job_id is %q, and not a UUID", query.Get("job_id"))
		}
		in.run = id.String()
	}
	var err error
	if in.overrides, err = scriptapi.ReadOverrides(query); err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	if in.overrides.Tag != "" && in.overrides.Tag != script.Tag {
		// A tag chooses the machines, and their credentials.
		return in, require(r.Context(), api.ScopeRun)
	}
	return in, nil
}

func (s *Server) webhook(answer reply) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		script, err := s.scriptOfRequest(r, api.ScopeWebhook)
		if err != nil {
			return err
		}
		if r.Method == http.MethodHead {
			return nil
		}
		in, err := s.readIncoming(r, script, nil)
		if err != nil {
			return err
		}
		dropCredentials(r)
		if in.call, err = webhook.Read(r, in.files); err == nil && r.Method == http.MethodGet {
			err = in.call.TakePayloadParameter()
		}
		if in.call.SkipPreprocessor = in.call.Query["skip_preprocessor"] == "true"; err == nil && in.call.SkipPreprocessor && script.HasPreprocessor {
			// A preprocessor may be what checks a sender's arguments.
			err = require(r.Context(), api.ScopeRun)
		}
		if err == nil {
			err = s.accept(r.Context(), in)
		}
		if err != nil {
			return err
		}
		dropBody(r)
		return answer(w, r, script.Path, in.run)
	}
}

// accept returns once the request is stored and its run is in the log.
func (s *Server) accept(ctx context.Context, in *incoming) error {
	if err := in.checkBody(); err != nil {
		return diagnostic.InvalidArgument.Wrap(err)
	}
	called := &events.Called{Run: in.run, Script: in.script.Path, Overrides: in.overrides, Args: in.argsForRecord()}
	if p := in.script.Annotations.Partitioned; p != nil {
		args, _ := in.call.Args()
		var err error
		if called.Partition, err = p.KeyIn(args); err != nil && (p.IsDynamic() || called.Partition != "") {
			return diagnostic.InvalidArgument.Errorf("%s is partitioned, and %w", in.script.Path, err).WithFixf("send its key as %s", cmp.Or(p.Key, "the argument partition"))
		}
	}
	kind, trigger, source, reason := assets.OnWebhook, "", in.script.Path, "webhook"
	if in.trigger != nil {
		kind, trigger, source = kinds.HTTP, in.trigger.Name, in.call.Match.Path
		reason = "http trigger " + in.trigger.Path
	} else if len(in.files.keys) > 0 {
		reason = "upload"
	}
	record, err := in.call.Record(source, in.run, time.Now())
	if err != nil {
		return err
	}
	called.Batch.Kind, called.Batch.Uploads = kind, in.files.keys
	return s.SubmitWebhook(ctx, called, trigger, reason, record)
}

// argsForRecord is nil for arguments that are too large or too deep for a run's record.
func (in *incoming) argsForRecord() map[string]json.RawMessage {
	// Decoding a large body would take many times its size, to no end.
	if len(in.call.Payload) > smallBody {
		return nil
	}
	args, _ := in.call.Args()
	if shown, err := json.Marshal(args); err != nil || len(shown) > recordedArgsLimit || bytes.Count(shown, []byte("["))+bytes.Count(shown, []byte("{")) >= 500 {
		return nil
	}
	return args
}

// checkBody refuses a body of which the script would see nothing.
func (in *incoming) checkBody() error {
	script := in.script
	if in.call.Body() != nil || in.call.Raw || script.UsesTriggerEvents || script.AnyParams || script.HasParam("raw_string") || script.HasPreprocessor && !in.call.SkipPreprocessor {
		return nil
	}
	cause := json.Unmarshal(in.call.Payload, new(json.RawMessage))
	if cause == nil {
		cause = errors.New("it is not UTF-8, or has another content type")
	}
	return diagnostic.InvalidArgument.Errorf("the body is neither JSON nor a form (%w)", cause).WithFixf("correct it, or give %s the parameter raw_string or trigger_events", script.Path)
}
