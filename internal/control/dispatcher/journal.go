package dispatcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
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

// reconcile logs the result of a comparison. If the catalog has lost commits, the planner redoes them.
func (t *term) reconcile(ctx context.Context, found ownership.Lake, known loggedLake, checkFiles bool) (err error) {
	replaced := known.Catalog != "" && known.Catalog != found.ID
	has := func(chain catalog.Chain) catalog.Chain {
		if replaced {
			// What another catalog has expired says nothing about this one's commits.
			chain.Oldest = 0
		}
		return chain
	}
	event := &events.CatalogCompared{Lake: found.Name, Through: known.position, Catalog: found.ID, Newest: found.Chain.Newest}
	if !has(found.Chain).HasAll(known.Snapshots()) {
		finder := lossFinder{folder: t.Folders.Journal, lake: found.Name, base: known.Base, has: func(wanted []jobs.Snapshot) (func(jobs.Snapshot) bool, error) {
			var chain catalog.Chain
			err := t.Lakes.ReadCatalog(ctx, found.Name, func(c *catalog.Catalog) (err error) {
				chain, err = c.Chain(ctx, wanted)
				return err
			})
			return has(chain).Has, err
		}}
		if event.Loss, err = t.findLoss(ctx, finder, known.journal); err == nil && !replaced && found.ID != "" {
			event.Loss.Tables, err = t.Lakes.Tables(ctx, found.Name)
		}
	}
	if err == nil && found.ID != "" && (checkFiles || event.Loss != nil && !t.ReadOnly) {
		event.Damaged, err = t.missingFiles(ctx, found.Name)
	}
	unchanged := known.Compared && known.Catalog == found.ID && known.Newest.ID == event.Newest.ID && len(known.Reported) == 0
	if err != nil || unchanged && event.Loss == nil && len(event.Damaged) == 0 {
		return err
	}
	if err := t.logEvent(ctx, events.Event{CatalogCompared: event}); err != nil {
		return err
	}
	if event.Loss != nil && !t.ReadOnly {
		t.Logger.Warn(fmt.Sprintf("the catalog of the lake %s has lost commits (%d of them Millrace's): their kept inputs are loaded again, and a table whose inputs were not kept is blocked",
			found.Name, len(event.Loss.Commits)))
	}
	return nil
}

// findLoss lists the lost commits. It also writes their runs to the run history, which may have been restored with the catalog.
func (t *term) findLoss(ctx context.Context, finder lossFinder, journal segment) (*events.CatalogLoss, error) {
	loss, runs, unread, err := finder.find(ctx, journal)
	if err != nil || t.ReadOnly {
		return loss, err
	}
	// The run history may also lack earlier runs, whose commits were lost and redone once before.
	for unread != "" {
		s, err := finder.read(ctx, unread)
		if errors.Is(err, storage.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		runs, unread = slices.Concat(s.Runs, runs), s.Previous
		if len(s.Runs) == 0 {
			continue
		}
		if _, err := t.History.Find(ctx, s.Runs[0].ID); err == nil {
			break
		} else if !errors.Is(err, history.ErrNoRun) {
			return nil, err
		}
	}
	t.recorder.flushing.Lock()
	defer t.recorder.flushing.Unlock()
	var renames []events.Renamed
	if err := t.read(func() { renames = t.planner.RenamesSince(0) }); err != nil {
		return nil, err
	}
	return loss, t.History.Write(ctx, runs, nil, renames...)
}

// missingFiles finds the tables whose files maintenance has removed since the catalog's backup, or that the storage never had.
func (t *term) missingFiles(ctx context.Context, name string) (map[assets.Asset]string, error) {
	tables, err := t.Lakes.Tables(ctx, name)
	if err != nil {
		return nil, err
	}
	missing := map[assets.Asset]string{}
	report, err := maintenance.Verify(ctx, t.Lakes, name)
	for _, table := range tables {
		_, schema, tableName := table.Table()
		isLive := func(d api.DamagedFile) bool { return d.Live && strings.EqualFold(d.Table, schema+"."+tableName) }
		if i := slices.IndexFunc(report.Damaged, isLive); i >= 0 {
			missing[table] = report.Damaged[i].File
		}
	}
	return missing, err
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
	loss.Commits = withDependentRuns(loss.Commits, latest)
	for _, commit := range loss.Commits {
		if r, known := latest[commit.Snapshot.Run]; known {
			r.Result, r.Failure = nil, nil
			loss.Runs[r.ID] = r
		}
	}
	return loss, slices.SortedFunc(maps.Values(latest), func(a, b jobs.Run) int { return int(a.Position - b.Position) }), s.Previous, nil
}

// withDependentRuns adds an entry without a snapshot for each later run of a script that took an input and wrote nothing. It may have
// found that input in a lost commit, as when a worker dies after committing several batches, which are then tried one by one,
// or be a webhook that was loaded in another's batch.
func withDependentRuns(lost []events.Commit, runs map[string]jobs.Run) []events.Commit {
	first := map[string]events.Commit{}
	for _, commit := range slices.Backward(lost) {
		// A script may have been renamed between a run's report and its end.
		first[commit.Script], first[cmp.Or(runs[commit.Snapshot.Run].Script, commit.Script)] = commit, commit
	}
	for _, r := range runs {
		if after, affected := first[r.Script]; affected && r.Position > after.Position && r.Status == jobs.StatusSucceeded && (r.Version != nil || r.Call != nil) && len(r.Produced) == 0 {
			lost = append(lost, events.Commit{Table: after.Table, Snapshot: jobs.Snapshot{Run: r.ID}, Script: r.Script, Position: r.Position})
		}
	}
	slices.SortStableFunc(lost, func(a, b events.Commit) int {
		return cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(runs[a.Snapshot.Run].Cascade, runs[b.Snapshot.Run].Cascade))
	})
	return lost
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
