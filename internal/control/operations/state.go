package operations

import (
	"context"
	"encoding/json"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// cursorOf resolves the script that a request names. A removed script is known only by its full path.
func (s *Service) cursorOf(ctx context.Context, name string) (script string, cursor json.RawMessage, err error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return "", nil, err
	}
	script = name
	found, unknown := d.FindScript("", script)
	if unknown == nil {
		script = found.Path
	}
	reply, err := s.call(ctx, leader.Call{CursorOf: script})
	if unknown != nil && (script == "" || leader.IsRefusal(err)) {
		return "", nil, diagnostic.NotFound.Wrap(unknown)
	}
	return script, reply.Cursor, err
}

// State gives a script's cursor.
func (s *Service) State(ctx context.Context, name string) (json.RawMessage, error) {
	_, cursor, err := s.cursorOf(ctx, name)
	return cursor, err
}

// SetState replaces a script's cursor. null clears it.
func (s *Service) SetState(ctx context.Context, name string, value json.RawMessage) (json.RawMessage, error) {
	script, _, err := s.cursorOf(ctx, name)
	if err != nil {
		return nil, err
	}
	return value, s.submit(ctx, events.Event{StateSet: &events.StateSet{Script: script, Value: value}})
}
