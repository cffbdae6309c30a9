package httpapi

import (
	"errors"
	"net/http"
	"regexp"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

var variablePath = regexp.MustCompile(`^[fug](/[^/]+){2,}$`)

func (s *Server) setVariable(r *http.Request) (any, error) {
	path := r.PathValue("path")
	if !variablePath.MatchString(path) {
		return nil, diagnostic.InvalidArgument.Errorf("%q is not the path of a variable", path).WithFix("write f/<folder>/<name>")
	}
	body, err := readJSONWithin[api.Variable](r, api.ValueLimit, "put bulk data in an object")
	if err != nil {
		return nil, err
	}
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return nil, err
	}
	view := values.View{Store: s.Values, Deployment: d}
	if err := view.SetVariable(r.Context(), path, deploy.Variable{Value: body.Value, Secret: body.Secret}); errors.Is(err, values.ErrFixed) {
		return nil, diagnostic.Conflict.Wrap(err)
	} else if err != nil {
		return nil, err
	}
	stored, err := view.Variable(r.Context(), path)
	return api.VariableSet{Path: path, Secret: stored.Secret}, err
}
