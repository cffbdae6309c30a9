package httpapi

import (
	"bytes"
	"errors"
	"net/http"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// reseal seals with the newest key all that an older one has sealed.
func (s *Server) reseal(r *http.Request) (any, error) {
	ctx, done := r.Context(), api.Resealed{}
	for _, folder := range []storage.Folder{s.Storage.Folders.Values, s.Storage.Folders.Deployments} {
		objects, err := folder.List(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			stored, err := folder.Get(ctx, object.Key)
			if errors.Is(err, storage.ErrNotFound) {
				continue
			} else if err != nil {
				return nil, err
			}
			fresh, err := s.Values.Keys.Reseal(stored)
			if err != nil {
				return nil, diagnostic.Conflict.Errorf("%s%s: %w", folder.Prefix, object.Key, err)
			} else if fresh == nil {
				continue
			}
			// A value that has been set meanwhile is newer than this copy.
			if now, err := folder.Get(ctx, object.Key); err != nil || !bytes.Equal(now, stored) {
				done.Changing++
				continue
			}
			if err := folder.Write(ctx, object.Key, fresh); err != nil {
				return nil, err
			}
			done.Resealed++
		}
	}
	return done, nil
}
