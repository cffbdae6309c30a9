package scriptapi

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/millrace/millrace/internal/compile/deploy"
)

type variableBody struct {
	Path   string `json:"path"`
	Value  string `json:"value"`
	Secret bool   `json:"is_secret"`
}

func (s *Session) getVariable(w http.ResponseWriter, r *http.Request) error {
	variable, err := s.Values.Variable(r.Context(), r.PathValue("path"))
	if err != nil {
		return err
	}
	return writeJSON(w, variable.Value)
}

func (s *Session) describeVariable(w http.ResponseWriter, r *http.Request) error {
	variable, err := s.Values.Variable(r.Context(), r.PathValue("path"))
	if err != nil {
		return err
	}
	return writeJSON(w, variableBody{Path: r.PathValue("path"), Value: variable.Value, Secret: variable.Secret})
}

func (s *Session) variableExists(w http.ResponseWriter, r *http.Request) error {
	_, err := s.Values.Variable(r.Context(), r.PathValue("path"))
	return writeExistence(w, err)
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
