package dispatcher

import (
	"context"
	"crypto/rand"
	"errors"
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

// lossFinder reads the journal backwards for the commits that a catalog lacks.
type lossFinder struct {
	folder storage.Folder
	lake   string
	// base is the snapshot at which the journal begins to cover the lake.
	base jobs.Snapshot
	// has looks some snapshots up in the catalog.
	has func([]jobs.Snapshot) (func(jobs.Snapshot) bool, error)
}

// find returns the lost commits, every run of the segments that it read, in the order of their last changes, and the next segment's name.
func (f lossFinder) find(ctx context.Context, s segment) (loss *events.CatalogLoss, runs []jobs.Run, unread string, err error) {
	loss = &events.CatalogLoss{Runs: map[string]jobs.Run{}}
	latest, dealtWith := map[string]jobs.Run{}, map[events.Commit]bool{}
	for {
		before := []jobs.Snapshot{f.base}
		if seen := s.Before[f.lake]; seen.Compared {
			before = seen.Snapshots()
		}
		commits := slices.DeleteFunc(slices.Clone(s.Commits), func(c events.Commit) bool { name, _, _ := c.Table.Table(); return name != f.lake })
		wanted := slices.Clone(before)
		for _, commit := range commits {
			wanted = append(wanted, commit.Snapshot)
		}
		has, err := f.has(wanted)
		if err != nil {
			return nil, nil, "", err
		}
		for _, commit := range s.Lost {
			dealtWith[commit] = true
		}
		for _, commit := range slices.Backward(commits) {
			if !has(commit.Snapshot) && !dealtWith[commit] {
				loss.Commits = append(loss.Commits, commit)
			}
		}
		for _, r := range s.Runs {
			if r.Position >= latest[r.ID].Position {
				latest[r.ID] = r
			}
		}
		whole := !slices.ContainsFunc(before, func(s jobs.Snapshot) bool { return !has(s) })
		if whole && s.Before[f.lake].Compared || s.Previous == "" {
			loss.BeyondJournal = !whole
			break
		}
		if s, err = f.read(ctx, s.Previous); errors.Is(err, storage.ErrNotFound) {
			loss.BeyondJournal = !whole
			break
		} else if err != nil {
			return nil, nil, "", err
		}
	}
	slices.Reverse(loss.Commits)
	for _, commit := range loss.Commits {
		if r, known := latest[commit.Snapshot.Run]; known {
			r.Result, r.Failure = nil, nil
			loss.Runs[r.ID] = r
		}
	}
	return loss, slices.SortedFunc(maps.Values(latest), func(a, b jobs.Run) int { return int(a.Position - b.Position) }), s.Previous, nil
}

func (f lossFinder) read(ctx context.Context, name string) (s segment, err error) {
	data, err := f.folder.Get(ctx, name)
	if err == nil {
		err = jobs.Decode(data, journalFormat, &s)
	}
	if err != nil {
		return s, fmt.Errorf("read %s%s: %w", f.folder.Prefix, name, err)
	}
	return s, nil
}
