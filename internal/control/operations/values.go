package operations

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"regexp"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
)

var variablePath = regexp.MustCompile(`^[fug](/[^/]+){2,}$`)

// SetVariable stores a variable.
func (s *Service) SetVariable(ctx context.Context, path string, body api.Variable) (api.VariableSet, error) {
	if !variablePath.MatchString(path) {
		return api.VariableSet{}, diagnostic.InvalidArgument.Errorf("%q is not the path of a variable", path).WithFix("write f/<folder>/<name>")
	}
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return api.VariableSet{}, err
	}
	view := values.View{Store: s.Values, Deployment: d}
	if err := view.SetVariable(ctx, path, deploy.Variable{Value: body.Value, Secret: body.Secret}); err != nil {
		return api.VariableSet{}, err
	}
	stored, err := view.Variable(ctx, path)
	return api.VariableSet{Path: path, Secret: stored.Secret}, err
}

// Reseal seals with the newest key all that an older one has sealed.
func (s *Service) Reseal(ctx context.Context) (api.Resealed, error) {
	done := api.Resealed{}
	for _, folder := range []storage.Folder{s.Storage.Folders.Values, s.Storage.Folders.Deployments} {
		objects, err := folder.List(ctx, "")
		if err != nil {
			return api.Resealed{}, err
		}
		for _, object := range objects {
			stored, err := folder.Get(ctx, object.Key)
			if errors.Is(err, storage.ErrNotFound) {
				continue
			} else if err != nil {
				return api.Resealed{}, err
			}
			fresh, err := s.Values.Keys.Reseal(stored)
			if err != nil {
				return api.Resealed{}, diagnostic.Conflict.Errorf("%s%s: %w", folder.Prefix, object.Key, err)
			} else if fresh == nil {
				continue
			}
			// A value that has been set meanwhile is newer than this copy.
			if now, err := folder.Get(ctx, object.Key); err != nil || !bytes.Equal(now, stored) {
				done.Changing++
				continue
			}
			if err := folder.Write(ctx, object.Key, fresh); err != nil {
				return api.Resealed{}, err
			}
			done.Resealed++
		}
	}
	return done, nil
}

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
