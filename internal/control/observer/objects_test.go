package observer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// watch plays the leader, over a folder.
type watch struct {
	*observer.Inventory
	t        *testing.T
	dir      string
	stores   landing.Storage
	triggers []assets.Asset
}

func newWatch(t *testing.T, patterns ...string) *watch {
	w := &watch{t: t, dir: t.TempDir()}
	s := &settings.Settings{
		Workspace: "w", Storages: map[string]settings.Storage{settings.DefaultStorage: {Path: w.dir}},
		Lakes: map[string]settings.Lake{"main": {Storage: settings.DefaultStorage, Path: "lake/main"}},
	}
	stores := storage.NewSet(s)
	w.stores = landing.Storage{Settings: s, Stores: stores, Folders: testenv.Must(stores.SystemFolders(t.Context()))}
	w.Inventory = observer.NewInventory(w.stores, nil, zap.NewNop())
	for _, pattern := range patterns {
		w.triggers = append(w.triggers, assets.NewObject("", pattern))
	}
	return w
}

func (w *watch) put(content string, keys ...string) {
	for _, key := range keys {
		name := filepath.Join(w.dir, key)
		testenv.Check(w.t, os.MkdirAll(filepath.Dir(name), 0o755))
		testenv.Check(w.t, os.WriteFile(name, []byte(content), 0o644))
		testenv.Check(w.t, os.Chtimes(name, time.Time{}, time.Unix(1e9, 0)))
	}
}

// land writes an object as a run does, and gives what its checkpoint would record.
func (w *watch) land(content, key string) []events.ObjectChange {
	view := w.stores.Open(func(assets.Asset) bool { return true })
	testenv.Must(view.Write(w.t.Context(), assets.NewObject("", key), strings.NewReader(content)))
	return []events.ObjectChange{{Version: view.Pending()[0]}}
}

// expect looks, and compares the changes: a deleted key has a minus, and one that has returned a plus.
func (w *watch) expect(want string) {
	w.t.Helper()
	_, _, err := w.Follow(w.t.Context(), w.triggers)
	testenv.Check(w.t, err)
	found := testenv.Must(w.Look(w.t.Context(), w.triggers, 0, func(assets.Asset) bool { return true }))
	var got []string
	for _, change := range found.Changes {
		got = append(got, map[bool]string{true: "-"}[change.Deleted]+map[bool]string{true: "+"}[change.Returned]+change.Asset.Path[1:])
	}
	if w.Record(found.Changes); strings.Join(got, " ") != want || len(found.Faults) > 0 {
		w.t.Fatalf("the changes are %q, want %q; the faults are %v", got, want, found.Faults)
	}
}

// restart goes on from a checkpoint, and gives its segments.
func (w *watch) restart() []string {
	testenv.Check(w.t, w.Prepare(w.t.Context()))
	names, _ := w.Seal()
	testenv.Check(w.t, w.Write(w.t.Context()))
	w.Inventory = observer.NewInventory(w.stores, names, zap.NewNop())
	return names
}

func TestOnlyNewContentFromAnotherProgramCounts(t *testing.T) {
	w := newWatch(t, "**")
	w.put("a", "before")
	w.expect("")
	w.put("a", "before", "lake/main/t/a.parquet", "_millrace/x", "other/_millrace/x", "in/.a.csv.Xy12ab", "in/a.csv.part", "in/~$a.xlsx", "in/_temporary/0/a", "in/b", "in/a")
	w.Record(w.land("a", "confirmed"))
	w.land("a", "unconfirmed")
	w.expect("in/a in/b")

	// The size and the time are the same.
	w.restart()
	w.put("b", "in/a")
	w.put("a", "in/b", "confirmed", "unconfirmed")
	w.expect("in/a")
	w.put("a", "in/a")
	w.put("b", "unconfirmed")
	testenv.Check(t, os.Remove(filepath.Join(w.dir, "in/b")))
	w.expect("-in/b in/a unconfirmed")
	w.restart()
	w.put("a", "in/b")
	w.expect("+in/b")
	w.expect("")
}

func TestAPatternThatSpellsOutATemporaryNameTakesIt(t *testing.T) {
	w := newWatch(t, "in/*.tmp", ".hidden/*", "a.part")
	w.expect("")
	w.put("a", "in/a.tmp", "in/.a.tmp", ".hidden/a", ".hidden/.a", "a.part")
	w.expect(".hidden/a a.part in/a.tmp")
}

func TestAFileThatGrowsDuringTheQuietPeriodWaits(t *testing.T) {
	w := newWatch(t, "*")
	w.expect("")
	w.put("a", "growing")
	found := testenv.Must(w.Look(t.Context(), w.triggers, 0, func(assets.Asset) bool {
		w.put("ab", "growing")
		return true
	}))
	if len(found.Changes) > 0 {
		t.Errorf("a part has landed: %+v", found.Changes)
	}
	w.expect("growing")
}

func TestAMarkerOutlastsEverySweepUntilItsObjectIsConfirmedOrGone(t *testing.T) {
	w := newWatch(t, "*")
	w.expect("")
	kept := w.land("a", "page")
	w.Record(kept)
	w.land("b", "page")
	w.land("a", "gone")
	w.land("a", "retried")
	w.Record(w.land("a", "retried"))
	testenv.Check(t, os.Remove(filepath.Join(w.dir, "gone")))
	testenv.Check(t, w.DeleteMarkers(t.Context()))
	later := time.Now().AddDate(1, 0, 0)
	copies := testenv.Must(w.SweepMarkers(t.Context(), later))
	w.Sweep(w.triggers, nil, later, later)
	if left := testenv.Must(w.stores.Folders.Unconfirmed.List(t.Context(), "")); len(left) != 1 || len(copies) != 1 || copies[0] != kept[0].Copy {
		t.Errorf("the markers are %v, and the copies to keep %v", left, copies)
	}
	w.restart()
	w.expect("")
	objects := testenv.Must(w.List(t.Context(), w.triggers, 0))
	if version, counts := objects[0].Counted(); !counts || version.Copy != kept[0].Copy || objects[1].State != "" {
		t.Errorf("the objects are %+v", objects)
	}
}

func TestAScriptThatReturnsGetsWhatItMissedUntilItIsForgotten(t *testing.T) {
	w := newWatch(t, "*")
	w.expect("")
	now := time.Now()
	w.Sweep(nil, nil, now, now.Add(-time.Hour))
	w.put("a", "missed")
	w.expect("missed")
	w.Sweep(nil, nil, now, now.Add(time.Hour))
	w.put("a", "forgotten")
	w.expect("")
}

func TestTheInventoryHasFewSegmentsAndStartsAgainIfOneIsLost(t *testing.T) {
	w := newWatch(t, "*")
	w.expect("")
	var names []string
	for i := range 40 {
		var changes []events.ObjectChange
		for j := range 50 {
			change := events.ObjectChange{}
			change.Asset, change.Content = assets.NewObject("", fmt.Sprint("out/", i, "-", j)), "c"
			changes = append(changes, change)
		}
		w.Record(changes)
		if names = w.restart(); len(names) > 6 {
			t.Fatalf("%d objects are in %d segments", 50*(i+1), len(names))
		}
	}
	testenv.Check(t, w.stores.Folders.Inventory.Delete(t.Context(), names[0]))
	w.put("a", "there")
	w.expect("")
	w.put("a", "new")
	w.expect("new")
}

func TestAPageIsSupersededOnlyBesideALaterOneOfItsPartition(t *testing.T) {
	w := newWatch(t, "in/**")
	var refreshed time.Time
	for _, page := range []struct {
		key    string
		writer uint64
	}{{"a/old", 1}, {"a/others", 2}, {"a/unknown", 0}, {"b/old", 1}, {"a/new", 1}} {
		changes := w.land(page.key, "in/"+page.key)
		changes[0].Writer, refreshed = page.writer, changes[0].At
		w.Record(changes)
	}
	w.Supersede([]events.Superseded{{Writer: 1, Before: refreshed}, {Glob: assets.NewObject("", "in/**"), Before: refreshed}})
	w.restart()
	for pattern, want := range map[string]string{"in/**": "a/old a/unknown b/old", "in/{partition}/*": "a/old a/unknown", "in/a/old": ""} {
		var got []string
		for _, object := range testenv.Must(w.List(t.Context(), []assets.Asset{assets.NewObject("", pattern)}, 0)) {
			if _, key := object.Asset.Object(); object.State == leader.Superseded {
				got = append(got, strings.TrimPrefix(key, "in/"))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s leaves out %v", pattern, got)
		}
	}
}
