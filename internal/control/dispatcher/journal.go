package dispatcher

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/jobs"
)

const journalFormat = 1

// segment is the part of the journal between two checkpoints. The journal records, in the storage, which run made each commit and
// from which inputs. Nothing else keeps that: the log is trimmed within seconds, and the run history is usually lost with the catalog.
//
// A checkpoint names the newest segment, and each segment the one before, so a restored checkpoint sees only its own history.
type segment struct {
	Format   int    `json:"format"`
	Previous string `json:"previous,omitempty"`
	// Before is what the log knew of each lake at the start. A catalog that has all of that needs no earlier segment.
	Before  map[string]planner.Lake `json:"before,omitempty"`
	Runs    []jobs.Run              `json:"runs,omitempty"`
	Commits []events.Commit         `json:"commits,omitempty"`
	// Lost are earlier commits that a catalog was found to lack, and that have been dealt with.
	Lost []events.Commit `json:"lost,omitempty"`
}

func (s *segment) reset(restored *planner.Planner) {
	*s = segment{Previous: restored.Journal, Before: maps.Clone(restored.Lakes)}
}

func (s *segment) add(effects planner.Effects) {
	for _, r := range effects.Runs {
		if r.Status.Final() || r.Status == jobs.StatusRetrying {
			s.Runs = append(s.Runs, r)
		}
	}
	s.Commits, s.Lost = append(s.Commits, effects.Commits...), append(s.Lost, effects.Lost...)
}

// nextName is the name of the newest segment once this one has been written. An empty one is not written.
func (s segment) nextName(position uint64) string {
	if len(s.Runs)+len(s.Commits)+len(s.Lost) == 0 {
		return s.Previous
	}
	return fmt.Sprintf("%020d.%.8s.json", position, rand.Text())
}

func (s segment) write(ctx context.Context, folder storage.Folder, name string) error {
	if name == s.Previous {
		return nil
	}
	s.Format = journalFormat
	return folder.WriteJSON(ctx, name, s)
}

// advance drops what a checkpoint has covered.
func (s *segment) advance(written segment, name string, lakes map[string]planner.Lake) {
	*s = segment{
		Previous: name, Before: lakes,
		Runs: slices.Clone(s.Runs[len(written.Runs):]), Commits: slices.Clone(s.Commits[len(written.Commits):]), Lost: slices.Clone(s.Lost[len(written.Lost):]),
	}
}
