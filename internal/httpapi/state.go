package httpapi

import (
	"encoding/json"
	"net/http"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// cursorOf resolves the script that a request names. A removed script is known only by its full path.
func (s *Server) cursorOf(r *http.Request) (script string, cursor json.RawMessage, err error) {
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return "", nil, err
	}
	script = r.PathValue("script")
	found, unknown := d.FindScript("", script)
	if unknown == nil {
		script = found.Path
	}
	reply, err := s.call(r.Context(), leader.Call{CursorOf: script})
	if unknown != nil && (script == "" || leader.IsRefusal(err)) {
		return "", nil, diagnostic.NotFound.Wrap(unknown)
	}
	return script, reply.Cursor, err
}

func (s *Server) getState(r *http.Request) (any, error) {
	_, cursor, err := s.cursorOf(r)
	return cursor, err
}

// setState takes the bare value. null clears the cursor.
func (s *Server) setState(r *http.Request) (any, error) {
	value, err := readJSONWithin[json.RawMessage](r, api.ValueLimit, "put bulk data in an object")
	if err != nil {
		return nil, err
	}
	script, _, err := s.cursorOf(r)
	if err != nil {
		return nil, err
	}
	return value, s.submit(r.Context(), events.Event{StateSet: &events.StateSet{Script: script, Value: value}})
}
