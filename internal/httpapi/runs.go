package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const longestWait = 30 * time.Second

// catchUp waits as asked, and returns once history is up to date.
func (s *Server) catchUp(r *http.Request, watch leader.Watch) (*leader.Overview, error) {
	reply, err := s.call(r.Context(), leader.Call{Watch: &watch})
	return reply.Overview, err
}

// explain says of each queued run if no worker serves its tag.
func explain(runs []jobs.Run, overview *leader.Overview) []jobs.Run {
	for i, run := range runs {
		if run.Status == jobs.StatusQueued && slices.Contains(overview.Unserved, run.Tag) {
			runs[i].Note = fmt.Sprintf("no worker serves the tag %q; start one with --tags %s", run.Tag, run.Tag)
		}
	}
	return runs
}

// changes is a long poll on one request's runs, or on all.
func (s *Server) changes(r *http.Request) (any, error) {
	query := r.URL.Query()
	watch := leader.Watch{Request: query.Get("request")}
	watch.After, _ = strconv.ParseUint(query.Get("after"), 10, 63)
	watch.Wait, _ = time.ParseDuration(query.Get("wait"))
	watch.Wait = min(watch.Wait, longestWait)
	overview, err := s.catchUp(r, watch)
	if err != nil {
		return nil, err
	}
	changes := api.Changes{Runs: []jobs.Run{}, Position: overview.Position, Open: overview.Open, Deployment: overview.Deployment}
	if watch.Request == "" && !query.Has("after") || query.Get("runs") == "false" {
		return changes, nil
	}
	if watch.Request != "" && len(overview.Unserved) > 0 {
		// A tag loses its last worker without any run changing.
		watch.After = 0
	}
	runs, err := s.History.Changed(r.Context(), watch.Request, watch.After)
	changes.Runs = explain(runs, overview)
	return changes, err
}

// wholeNumber reads a parameter, which is 0 if it is not given.
func wholeNumber(query url.Values, name string) (uint64, error) {
	n, err := strconv.ParseUint(cmp.Or(query.Get(name), "0"), 10, 63)
	if err != nil {
		return 0, diagnostic.InvalidArgument.Errorf("%s is %q, which is not a whole number", name, query.Get(name))
	}
	return n, nil
}

func (s *Server) listRuns(r *http.Request) (any, error) {
	query := r.URL.Query()
	filter := history.Filter{Status: jobs.Status(query.Get("status"))}
	limit, badLimit := wholeNumber(query, "limit")
	cascade, badCascade := wholeNumber(query, "cascade")
	if err := cmp.Or(badLimit, badCascade); err != nil {
		return nil, err
	}
	filter.Limit, filter.Cascade = int(limit), cascade
	if id := query.Get("before"); id != "" {
		last, err := s.History.Find(r.Context(), id)
		if err != nil {
			return nil, err
		}
		filter.Before = &last
	}
	if filter.Status != "" && !slices.Contains(jobs.Statuses(), filter.Status) {
		return nil, diagnostic.InvalidArgument.Errorf("%q is not a status", filter.Status).WithFixf("use one of %v", jobs.Statuses())
	}
	if name := query.Get("script"); name != "" {
		d, err := s.currentOrEmpty(r.Context())
		if err != nil {
			return nil, err
		}
		filter.Script = deploy.FolderPath(name)
		if script, err := d.FindScript("", name); err == nil && d.CheckFolder(name) != nil {
			filter.Script, filter.Exact = script.Path, true
		}
	}
	overview, err := s.catchUp(r, leader.Watch{})
	if err != nil {
		return nil, err
	}
	runs, err := s.History.List(r.Context(), filter)
	if query.Get("brief") == "true" {
		abridge(runs)
	}
	return api.Runs{Runs: explain(runs, overview)}, err
}

// abridge leaves out what may be large, and no list shows.
func abridge(runs []jobs.Run) {
	for i := range runs {
		run := &runs[i]
		if run.Result, run.Inputs = nil, (jobs.Inputs{Partition: run.Partition}); run.Failure != nil {
			run.Failure.Stack, run.Failure.LogTail = "", nil
		}
	}
}

// latestRuns gives the newest run of each of a folder's nodes that has one.
func (s *Server) latestRuns(r *http.Request) (any, error) {
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return nil, err
	}
	overview, err := s.catchUp(r, leader.Watch{})
	if err != nil {
		return nil, err
	}
	var scripts []string
	for _, node := range d.NodesIn(r.URL.Query().Get("folder")) {
		scripts = append(scripts, node.Path)
	}
	runs, err := s.History.Latest(r.Context(), scripts)
	abridge(runs)
	return api.Runs{Runs: explain(runs, overview)}, err
}

func (s *Server) findRun(r *http.Request) (jobs.Run, error) {
	overview, err := s.catchUp(r, leader.Watch{})
	if err != nil {
		return jobs.Run{}, err
	}
	run, err := s.History.Find(r.Context(), r.PathValue("id"))
	return explain([]jobs.Run{run}, overview)[0], err
}

func (s *Server) showRun(r *http.Request) (any, error) { return s.findRun(r) }

func (s *Server) runLogs(r *http.Request) (any, error) {
	run, err := s.findRun(r)
	if err != nil {
		return nil, err
	}
	logs := api.Logs{ID: run.ID, Attempts: []api.AttemptLog{}}
	for attempt := 1; attempt <= run.Attempts; attempt++ {
		text, err := s.Storage.Folders.Logs.Get(r.Context(), storage.LogName(run.ID, attempt))
		if err != nil && !errors.Is(err, storage.ErrNotFound) {
			return nil, err
		}
		logs.Attempts = append(logs.Attempts, api.AttemptLog{Attempt: attempt, Text: strings.ToValidUTF8(string(text), "\uFFFD")})
	}
	return logs, nil
}

// control submits an event about a run, and returns the run as it then stands.
func (s *Server) control(r *http.Request, event func(id string) events.Event) (any, error) {
	run, err := s.findRun(r)
	if err == nil {
		err = s.submit(r.Context(), event(run.ID))
	}
	if err != nil {
		return nil, err
	}
	return s.findRun(r)
}

func (s *Server) cancelRun(r *http.Request) (any, error) {
	return s.control(r, func(id string) events.Event { return events.Event{Cancelled: &events.Cancelled{Run: id}} })
}

func (s *Server) skipRun(r *http.Request) (any, error) {
	return s.control(r, func(id string) events.Event { return events.Event{InputSkipped: &events.InputSkipped{Run: id}} })
}

func (s *Server) cancelRequest(r *http.Request) (any, error) {
	return struct{}{}, s.submit(r.Context(), events.Event{Cancelled: &events.Cancelled{Request: r.PathValue("id")}})
}

func (s *Server) retryRun(r *http.Request) (any, error) {
	request, err := readJSON[api.RetryRequest](r)
	if err != nil {
		return nil, err
	}
	run, err := s.findRun(r)
	if err != nil {
		return nil, err
	}
	accepted := acceptedFor(run.Script)
	repeated, err := s.History.HasRequest(r.Context(), request.ID)
	if err != nil {
		return nil, err
	}
	if run.Status == jobs.StatusSucceeded && !repeated {
		return nil, diagnostic.Conflict.Errorf("run %s succeeded", run.ID).WithFixf("to run the script again, use `millrace pipeline run` with --from %s", run.Script)
	}
	err = s.start(r, request.ID, &accepted, func(adopt bool) events.Event {
		return events.Event{Retried: &events.Retried{Request: accepted.Request, Run: run, Adopt: adopt}}
	})
	return accepted, err
}
