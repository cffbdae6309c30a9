package httpapi

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const routePrefix = "/api/r/"

// matchedRoute is the HTTP trigger that a request is for.
type matchedRoute struct {
	webhook.Route
	trigger *deploy.Trigger
	match   webhook.Match
}

func (s *Server) findRoute(d *deploy.Deployment, r *http.Request, method string) (best matchedRoute, err error) {
	bestRank, code := "", diagnostic.NotFound
	for i, t := range d.Triggers {
		if t.Kind != kinds.HTTP || !t.Enabled {
			continue
		}
		route, _ := webhook.Parse(t.Spec) // A file with a fault is not deployed.
		match, rank, fits := route.Match(s.Storage.Settings.Workspace, strings.TrimPrefix(r.URL.EscapedPath(), routePrefix))
		if fits && !strings.EqualFold(route.Method, method) {
			code = diagnostic.MethodNotAllowed
		} else if fits && (best.trigger == nil || rank < bestRank) {
			best, bestRank = matchedRoute{route, &d.Triggers[i], match}, rank
		}
	}
	if best.trigger == nil {
		return best, code.Errorf("no HTTP trigger takes %s %s", method, r.URL.EscapedPath())
	}
	return best, nil
}

func (s *Server) serveRoute(w http.ResponseWriter, r *http.Request) error {
	d, err := s.CurrentOrEmpty(r.Context())
	if err != nil {
		return err
	}
	method := r.Method
	if method == http.MethodOptions {
		method = cmp.Or(r.Header.Get("Access-Control-Request-Method"), method)
	}
	route, err := s.findRoute(d, r, method)
	if err == nil {
		err = s.allowOrigin(w, r, route)
	}
	if err != nil {
		return err
	} else if r.Method == http.MethodOptions {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if challenge, err := s.authenticate(w, r, d, route); err != nil {
		return err
	} else if challenge != nil {
		w.Header().Set("Content-Type", challenge.ContentType)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write(challenge.Body)
		return nil
	}
	in, err := s.readIncoming(r, d.Scripts[route.trigger.Script], route.trigger)
	if err != nil {
		return err
	}
	if in.call, err = webhook.Read(r, in.files); err != nil {
		return err
	}
	if in.call.Match, in.call.Wrap, in.call.Raw = &route.match, route.Wrap, route.Raw || route.Authentication == webhook.CustomScript; route.NeedsBody() {
		// The signature covers the body alone, so nothing else may make an argument.
		in.call.Included = nil
	}
	if err := s.accept(r.Context(), in); err != nil {
		return err
	}
	dropBody(r)
	answer := map[string]reply{webhook.Async: replyWithID, webhook.Sync: s.replyWithResult, webhook.Streamed: s.replyWithEvents}[route.RequestType]
	return answer(w, r, in.script.Path, in.run)
}

// allowOrigin lets in the pages that a trigger names. If it names none, a fleet with a token lets in all, and any other server none.
func (s *Server) allowOrigin(w http.ResponseWriter, r *http.Request, route matchedRoute) error {
	open, origin := s.isOpenTo(r), r.Header.Get("Origin")
	switch w.Header().Add("Vary", "Origin"); {
	case open && !IsLoopback(r.Host):
		return errNotLoopback
	case !isFromAnotherSite(r):
		return nil
	case (open || len(route.AllowedOrigins) > 0) && !route.AllowsOrigin(origin):
		return diagnostic.PermissionDenied.New("the trigger does not allow this page's origin").WithFix("add it to allowed_origins in " + route.trigger.File)
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Allow-Methods", strings.ToUpper(route.Method))
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Expose-Headers", runHeader)
	return nil
}

// authenticate leaves the request without its credentials, unless the script is to check them.
func (s *Server) authenticate(w http.ResponseWriter, r *http.Request, d *deploy.Deployment, route matchedRoute) (*webhook.Challenge, error) {
	defer r.Header.Del(ProxyHeader)
	defer r.Header.Del("Cookie")
	if route.Authentication == webhook.ByToken {
		defer dropCredentials(r)
		if moveTokenToHeader(r); s.isOpenTo(r) {
			return nil, s.limitRate(r, addressOf(r))
		}
		admitted, err := s.admit(r)
		if err != nil {
			return nil, err
		}
		return nil, require(admitted.Context(), api.ScopeWebhook(route.trigger.Script))
	}
	if err := s.limitRate(r, addressOf(r)); err != nil || !route.NeedsGuard() {
		return nil, err
	}
	var guard webhook.Guard
	resource, err := values.View{Store: s.Values, Deployment: d}.Resource(r.Context(), route.trigger.Resource)
	if err == nil {
		guard, err = route.Guard(resource)
	}
	if err != nil {
		// The sender has proved nothing yet, and is told no detail.
		s.Logger.Warn(fmt.Sprintf("%s: %v", route.trigger.File, err), zap.String("trigger", route.trigger.Name))
		return nil, diagnostic.Unavailable.New("the trigger's authentication is not set up; the server's log says why")
	}
	var body []byte
	if route.NeedsBody() {
		if body, err = webhook.ReadBody(spooled(r, webhook.BodyLimit), webhook.BodyLimit); err != nil {
			return nil, err
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	challenge, err := guard.Check(r, body, time.Now())
	if err != nil && guard.AsksForPassword() {
		w.Header().Set("WWW-Authenticate", `Basic realm="millrace", charset="UTF-8"`)
	}
	return challenge, err
}
