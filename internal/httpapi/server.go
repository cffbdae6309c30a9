// Package httpapi is the HTTP API that the commands use, locally and in a fleet.
// Any dispatcher can serve it: what needs the planner goes to the leader.
package httpapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/httpapi/access"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/diagnostic"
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
	// Own comes before any change. It makes the host the writer of the stores, or says why it may not be.
	Own(ctx context.Context) error
	// Owns reports whether it is.
	Owns() bool
	// Root is the folder of the workspace.
	Root() string
}

// Server is the API of one workspace.
type Server struct {
	Storage     landing.Storage
	Deployments *deploystore.Store
	Values      values.Store
	History     *history.History
	Leader      *leader.Client
	Engines     *pool.Pool
	Lakes       *ownership.Lakes
	// Confined runs the queries of all but the commands of this machine.
	Confined  *pool.Pool
	ScriptAPI *scriptapi.Server
	Logger    *zap.Logger
	// Host is nil in a fleet.
	Host Host
	// Halted ends, with the cause, when the host can log nothing more. It is nil in a fleet.
	Halted context.Context
	// Token may do everything. Without one, the server is open to this machine, and Tokens do not count.
	Token  string
	Tokens *access.Tokens

	// saving keeps two editors from both finding a file unchanged.
	saving sync.Mutex

	throttle  throttle
	inFlight  *admission
	admitOnce sync.Once

	// subscriptions holds those of push triggers, by name.
	subscriptions sync.Map
}

// WriteError sends the refusal that answers err.
func WriteError(w http.ResponseWriter, err error) {
	status, refusal := api.NewRefusal(err)
	writeJSON(w, status, refusal)
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
}

func readJSON[T any](r *http.Request) (T, error) {
	return readJSONWithin[T](r, bodyLimit, "send bulk data as an upload")
}

func readJSONWithin[T any](r *http.Request, limit int64, fix string) (body T, err error) {
	if ticketOf(r.Context()).hasTurn {
		defer dropBody(r)
	}
	var text []byte
	if r.ContentLength <= limit {
		text, err = io.ReadAll(spooled(r, limit))
	}
	if r.ContentLength > limit || int64(len(text)) > limit {
		return body, tooLarge("the request's body", limit, fix)
	} else if err == nil {
		err = json.Unmarshal(text, &body)
	}
	if err != nil && !isRefusal(err) {
		err = diagnostic.InvalidArgument.Errorf("the request's body: %w", err)
	}
	return body, err
}

func tooLarge(what string, limit int64, fix string) error {
	return diagnostic.LimitExceeded.Errorf("%s is over %s", what, yamltext.SizeText(limit)).WithFix(fix)
}

// call asks the leader, and gives up if there is none for too long.
func (s *Server) call(ctx context.Context, call leader.Call) (leader.Reply, error) {
	patience := leaderPatience
	if call.Watch != nil {
		patience += call.Watch.Wait
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s.Halted == nil {
		return s.Leader.Call(ctx, call)
	}
	defer context.AfterFunc(s.Halted, cancel)()
	reply, err := s.Leader.Call(ctx, call)
	if err != nil && s.Halted.Err() != nil {
		return reply, diagnostic.Unavailable.Wrap(context.Cause(s.Halted))
	}
	return reply, err
}

// own comes before a request's first change. A local command starts by only reading stores that another may share.
func (s *Server) own(ctx context.Context) error {
	if s.Host == nil {
		return nil
	}
	err := s.Host.Own(ctx)
	if ownership.IsRefusal(err) {
		return diagnostic.Conflict.Wrap(err)
	}
	return err
}
