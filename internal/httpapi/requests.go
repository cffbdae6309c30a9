package httpapi

import (
	"cmp"
	"net/http"
	"regexp"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
)

var requestID = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,128}$`)

func (s *Server) request(r *http.Request, id string, accepted *api.Accepted, event events.Requested) error {
	return s.start(r, id, accepted, func(adopt bool) events.Event {
		event.ID, event.Adopt = accepted.Request, adopt
		return events.Event{Requested: &event}
	})
}

// start submits the event that opens a request, unless that request was made before.
func (s *Server) start(r *http.Request, id string, accepted *api.Accepted, event func(adopt bool) events.Event) error {
	ctx := r.Context()
	if accepted.Request = cmp.Or(id, uuid.NewString()); !requestID.MatchString(accepted.Request) {
		return diagnostic.InvalidArgument.New("a request's id is up to 128 letters, digits and ._:-")
	}
	if made, err := s.History.HasRequest(ctx, accepted.Request); err != nil || made {
		return err
	}
	if s.Host == nil {
		return s.submit(ctx, event(false))
	}
	return s.Host.Admit(r, func(adopt bool) error {
		if adopt {
			reply, err := s.call(ctx, leader.Call{})
			if err != nil {
				return err
			}
			accepted.Resumed = reply.Overview.Backlog.Runs + reply.Overview.Backlog.Due
		}
		return s.submit(ctx, event(adopt))
	})
}

// acceptedFor answers a request that starts one script.
func acceptedFor(script string) api.Accepted {
	return api.Accepted{Order: []string{script}, Start: []string{script}, LeftOut: []string{}}
}
