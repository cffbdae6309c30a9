package scriptapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/millrace/millrace/pkg/jobs"
)

// Jobs is how a script reaches runs, its own included. An unknown id is values.ErrNotFound.
type Jobs interface {
	// Start returns the id of a new child run.
	Start(ctx context.Context, child Child) (string, error)
	// Poll returns the record of a run that the script may be waiting for.
	Poll(ctx context.Context, id string) (jobs.Run, error)
	// Ancestry returns the id, and then those of the run's ancestors.
	Ancestry(ctx context.Context, id string) ([]string, error)
	Running(ctx context.Context, script string) ([]jobs.Run, error)
	Cancel(ctx context.Context, id string) error
	Progress(ctx context.Context, id string) (percent *int, err error)
	SetProgress(ctx context.Context, id string, percent int) error
	Draining() bool
}

// Child is a script to run, named by its path or its hash.
type Child struct {
	Path, Hash string
	Args       jobs.Args
	Overrides  jobs.Overrides
}

func (s *Session) startChild(w http.ResponseWriter, r *http.Request) error {
	child := Child{Path: r.PathValue("path"), Hash: r.PathValue("hash")}
	var err error
	if child.Overrides, err = ReadOverrides(r.URL.Query()); err == nil {
		err = readJSON(w, r, valueLimit, &child.Args)
	}
	var id string
	if err == nil {
		id, err = s.Jobs.Start(r.Context(), child)
	}
	if err != nil {
		// TypeScript does not look at the status, and takes the message for an id.
		s.Run.Log(fmt.Sprintf("starting %s failed: %v", child.Path+child.Hash, err))
		return err
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, id)
	return nil
}

// showRun answers with one view of the run that the path names.
func showRun(view func(jobs.Run) (any, error)) handler {
	return func(s *Session, w http.ResponseWriter, r *http.Request) error {
		run, err := s.Jobs.Poll(r.Context(), r.PathValue("id"))
		if err != nil {
			return err
		}
		value, err := view(run)
		if err != nil {
			return err
		}
		return writeJSON(w, value)
	}
}

func (s *Session) getRootJob(w http.ResponseWriter, r *http.Request) error {
	ids, err := s.Jobs.Ancestry(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, ids[len(ids)-1])
}

func (s *Session) listRunning(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if query.Get("running") != "true" || query.Get("script_path_exact") == "" {
		return fmt.Errorf("%w: a script can list only the running runs of one script, with running=true and script_path_exact", errBadRequest)
	}
	runs, err := s.Jobs.Running(r.Context(), query.Get("script_path_exact"))
	if err != nil {
		return err
	}
	listed := []map[string]any{}
	for _, run := range runs {
		listed = append(listed, describe(run))
	}
	return writeJSON(w, listed)
}

func (s *Session) cancelJob(_ http.ResponseWriter, r *http.Request) error {
	return s.Jobs.Cancel(r.Context(), r.PathValue("id"))
}

func (s *Session) getProgress(w http.ResponseWriter, r *http.Request) error {
	percent, err := s.Jobs.Progress(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, percent)
}

func (s *Session) setProgress(w http.ResponseWriter, r *http.Request) error {
	var body struct{ Percent float64 }
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	return s.Jobs.SetProgress(r.Context(), r.PathValue("id"), int(min(max(body.Percent, 0), 100)))
}

func (s *Session) isDraining(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, s.Jobs.Draining())
}

// recordMaterialization only logs what a partition helper reports, since the run's commits tell what it produced.
func (s *Session) recordMaterialization(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Path              string      `json:"asset_path"`
		Rows              json.Number `json:"row_count"`
		Partition, Status string
	}
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	line := body.Status + " ducklake://" + body.Path
	if body.Partition != "" {
		line += ", partition " + body.Partition
	}
	if body.Rows != "" {
		line += ", rows: " + body.Rows.String()
	}
	s.Run.Log(line)
	return nil
}
