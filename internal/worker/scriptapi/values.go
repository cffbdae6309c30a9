package scriptapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
)

type resourceBody struct {
	Path  string          `json:"path"`
	Type  string          `json:"resource_type"`
	Value json.RawMessage `json:"value"`
}

// rawResource treats the script's state as the resource that the clients take it for.
func (s *Session) rawResource(r *http.Request, path string) (resourceBody, error) {
	if path != s.StatePath {
		resource, _, err := s.Values.RawResource(r.Context(), path)
		return resourceBody{Path: path, Type: resource.Type, Value: resource.Value}, err
	}
	state := s.Run.State()
	if state == nil {
		return resourceBody{}, fmt.Errorf("state %s %w", path, values.ErrNotFound)
	}
	return resourceBody{Path: path, Type: "state", Value: state}, nil
}

func (s *Session) getResolvedResource(r *http.Request) (any, error) {
	if r.PathValue("path") == s.StatePath {
		// Python gives None for null and for a 404, but logs the 404 as an error.
		if strings.HasPrefix(r.UserAgent(), "python") {
			return s.Run.State(), nil
		}
		return s.getRawResource(r)
	}
	return s.Values.Resource(r.Context(), r.PathValue("path"))
}

func (s *Session) getRawResource(r *http.Request) (any, error) {
	resource, err := s.rawResource(r, r.PathValue("path"))
	return resource.Value, err
}

func (s *Session) describeResource(r *http.Request) (any, error) {
	return s.rawResource(r, r.PathValue("path"))
}

func (s *Session) resourceExists(r *http.Request) (any, error) {
	_, err := s.rawResource(r, r.PathValue("path"))
	return exists(err)
}

func exists(lookUp error) (any, error) {
	if errors.Is(lookUp, values.ErrNotFound) {
		return false, nil
	}
	return true, lookUp
}

func (s *Session) listResources(r *http.Request) (any, error) {
	paths, err := s.Values.ResourcePaths(r.Context())
	if err != nil {
		return nil, err
	}
	query := r.URL.Query()
	listed := []resourceBody{}
	for _, path := range paths {
		resource, err := s.rawResource(r, path)
		if err != nil {
			return nil, err
		}
		if types := query.Get("resource_type"); types == "" || slices.Contains(strings.Split(types, ","), resource.Type) {
			listed = append(listed, resourceBody{Path: path, Type: resource.Type})
		}
	}
	if size, _ := strconv.Atoi(query.Get("per_page")); size > 0 {
		page, _ := strconv.Atoi(query.Get("page"))
		size, page = min(size, len(listed)), min(max(page, 1)-1, len(listed))
		listed = listed[min(page*size, len(listed)):min((page+1)*size, len(listed))]
	}
	return listed, nil
}

func (s *Session) setResource(w http.ResponseWriter, r *http.Request) error {
	var body resourceBody
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	path := cmp.Or(r.PathValue("path"), body.Path)
	if path == s.StatePath {
		return s.Run.Checkpoint(r.Context(), body.Value)
	}
	if path == "" {
		return fmt.Errorf("%w: a resource needs a path", errBadRequest)
	}
	if err := s.Values.SetResource(r.Context(), path, deploy.Resource{Type: body.Type, Value: body.Value}); err != nil {
		return err
	}
	s.Run.ResourceSet(path)
	return nil
}

type variableBody struct {
	Path   string `json:"path"`
	Value  string `json:"value"`
	Secret bool   `json:"is_secret"`
}

func (s *Session) getVariable(r *http.Request) (any, error) {
	variable, err := s.Values.Variable(r.Context(), r.PathValue("path"))
	return variable.Value, err
}

func (s *Session) describeVariable(r *http.Request) (any, error) {
	variable, err := s.Values.Variable(r.Context(), r.PathValue("path"))
	return variableBody{Path: r.PathValue("path"), Value: variable.Value, Secret: variable.Secret}, err
}

func (s *Session) variableExists(r *http.Request) (any, error) {
	_, err := s.Values.Variable(r.Context(), r.PathValue("path"))
	return exists(err)
}

func (s *Session) setVariable(w http.ResponseWriter, r *http.Request) error {
	var body variableBody
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	path := cmp.Or(r.PathValue("path"), body.Path)
	if path == "" {
		return fmt.Errorf("%w: a variable needs a path", errBadRequest)
	}
	return s.Values.SetVariable(r.Context(), path, deploy.Variable{Value: body.Value, Secret: body.Secret})
}
