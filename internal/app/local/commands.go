package local

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/httpapi"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// commandHeader names the command that sends a request.
	commandHeader = "Millrace-Command"
	// cancelTimeout bounds the wait for cancelled scripts to stop.
	cancelTimeout = 10 * time.Second
)

// role is what a command has the host do.
type role int

const (
	reading role = iota
	running      // it has asked for runs
	live         // it also wants schedules and triggers, as `pipeline dev` does
)

// commands are the ones that have joined a host. The planner starts work only while one of them wants it.
type commands struct {
	mu    sync.Mutex
	roles map[string]role
	// prefix starts the paths of the scripts whose schedules the live commands want.
	prefix string
	// remote holds the live commands that allow sources beyond loopback.
	remote map[string]bool
	// closing refuses further commands, which then take the lock themselves.
	closing bool
	left    chan struct{}
	// stopMail is set while mail is received.
	stopMail func()
}

func (h *host) registerCommands(mux *http.ServeMux) {
	for path, handle := range map[string]func(http.ResponseWriter, *http.Request) error{
		"/local/join": h.join, "/local/live": h.goLive, "/local/stop-work": h.stopWork, "/local/take-over": h.takeOver,
	} {
		mux.Handle("POST "+path, h.api.RequireOwnToken(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				httpapi.WriteError(w, diagnostic.Conflict.Wrap(err))
			}
		})))
	}
}

// join lasts as long as the command does: the connection closes however that ends.
func (h *host) join(w http.ResponseWriter, r *http.Request) error {
	var theirs leader.Installation
	if err := json.NewDecoder(r.Body).Decode(&theirs); err != nil {
		return err
	}
	if differences := describe(h.Settings).Differences(theirs, "the command that is running"); len(differences) > 0 {
		return diagnostic.Conflict.Errorf("another command is using this workspace with other settings: %s", strings.Join(differences, "; ")).
			WithFix("stop it, or use the same settings")
	}
	id := r.Header.Get(commandHeader)
	if !h.enter(id) {
		w.WriteHeader(http.StatusGone)
		return nil
	}
	defer h.leave(id)
	if err := http.NewResponseController(w).Flush(); err == nil {
		<-r.Context().Done()
	}
	return nil
}

func (h *host) enter(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closing {
		h.roles[id] = reading
	}
	return !h.closing
}

func (h *host) leave(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.roles, id)
	delete(h.remote, id)
	h.applyRoles()
	select {
	case h.left <- struct{}{}:
	default:
	}
}

// closeIfAlone reports whether no command is left, and if so lets none join.
func (h *host) closeIfAlone() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closing = len(h.roles) == 0
	return h.closing
}

func (h *host) highestRole() (highest role) {
	for _, r := range h.roles {
		highest = max(highest, r)
	}
	return highest
}

func (h *host) applyRoles() {
	highest := h.highestRole()
	if highest >= running {
		h.startWorker()
	}
	if highest != live {
		h.closeMailbox()
	}
	h.dispatcher.SetMode(status.Mode{Start: highest >= running, Schedules: highest == live, Prefix: h.prefix, Remote: len(h.remote) > 0})
}

type commandKey struct{}

// identifyCommand puts the id of the command that sent a request in its context.
func identifyCommand(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), commandKey{}, r.Header.Get(commandHeader))))
	})
}

// setRole changes the role of the command that sent a request, if it has joined.
func (h *host) setRole(ctx context.Context, next role) {
	id, _ := ctx.Value(commandKey{}).(string)
	if _, joined := h.roles[id]; joined {
		h.roles[id] = next
		h.applyRoles()
	}
}

// Admit logs a request before any work starts, so that what is resumed folds into it and runs once.
func (h *host) Admit(ctx context.Context, submit func(adopt bool) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := submit(h.highestRole() == reading); err != nil {
		return err
	}
	h.setRole(ctx, running)
	return nil
}

// goLive starts schedules and all unfinished work, and answers with how much of that there was.
func (h *host) goLive(w http.ResponseWriter, r *http.Request) error {
	if err := h.Own(r.Context()); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.Leader.Submit(r.Context(), events.Event{Resumed: &events.Resumed{}}); err != nil {
		return err
	}
	overview, err := h.Leader.Overview(r.Context())
	if err != nil {
		return err
	}
	if h.highestRole() != reading {
		overview.Backlog = status.Backlog{}
	}
	if err := h.openMailbox(r.URL.Query().Get("remote") == "true"); err != nil {
		return err
	}
	prefix := r.URL.Query().Get("prefix")
	if h.highestRole() == live && prefix != h.prefix {
		prefix = ""
	}
	if h.prefix = prefix; r.URL.Query().Get("remote") == "true" {
		h.remote[r.Header.Get(commandHeader)] = true
	}
	h.setRole(r.Context(), live)
	return json.NewEncoder(w).Encode(overview.Backlog.Runs + overview.Backlog.Due)
}

// stopWork stops work from starting on a command's behalf. If the command was live and no other wants work, all runs are cancelled.
func (h *host) stopWork(_ http.ResponseWriter, r *http.Request) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	wasLive := h.roles[r.Header.Get(commandHeader)] == live
	if h.setRole(r.Context(), reading); !wasLive || h.highestRole() != reading {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), cancelTimeout)
	defer cancel()
	err := h.Leader.Submit(ctx, events.Event{Cancelled: &events.Cancelled{All: true}})
	for err == nil {
		var overview leader.Overview
		if overview, err = h.Leader.Overview(ctx); err == nil && overview.Backlog.Runs == 0 {
			break
		} else if err == nil {
			_, err = h.Leader.Watch(ctx, leader.Watch{After: overview.Position, Wait: cancelTimeout})
		}
	}
	return err
}

func (h *host) openMailbox(remote bool) (err error) {
	switch address := h.Settings.Email.Listen; {
	case h.stopMail != nil || address == "":
	case !remote && !httpapi.IsLoopback(address):
		h.Logger.Warn(fmt.Sprintf("no mail is received, because other machines can reach %s; pass --live to listen there", address))
	default:
		h.stopMail, err = h.api.ReceiveMail(nil)
	}
	return err
}

func (h *host) closeMailbox() {
	if h.stopMail != nil {
		h.stopMail()
		h.stopMail = nil
	}
}
