package httpapi

import (
	"maps"
	"net/http"
	"slices"

	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (s *Server) listLakes(*http.Request) (any, error) {
	return slices.Sorted(maps.Keys(s.Storage.Settings.Lakes)), nil
}

func (s *Server) attachLake(r *http.Request) (any, error) {
	sql, err := catalogs.AttachSQL(s.Storage.Settings, r.PathValue("name"))
	if err != nil {
		return nil, diagnostic.NotFound.Wrap(err)
	}
	return api.Attach{Lake: r.PathValue("name"), SQL: sql}, nil
}
