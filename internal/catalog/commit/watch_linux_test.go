package commit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
)

// Old dates keep a listing from finding the files, and new ones in the names of old files have it find those.
func TestALargeFolderIsWatchedUnlessItHasSubfolders(t *testing.T) {
	l, table := &Lake{Folder: t.TempDir()}, catalog.Table{Schema: "main", Name: "orders"}
	dir := filepath.Join(l.Folder, "main", "orders")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	add := func(n int, made time.Time) string {
		path := filepath.Join(dir, fmt.Sprintf("ducklake-%08x-%04x-7000-8000-%012d.parquet", made.UnixMilli()>>16, made.UnixMilli()&0xffff, n))
		must(os.WriteFile(path, nil, 0o644))
		return path
	}
	expect := func(a *NewFiles, paths ...string) {
		t.Helper()
		defer a.Stop()
		want := slices.Sorted(slices.Values(append(paths, dir, filepath.Dir(dir), l.Folder)))
		if got, err := a.paths(); err != nil || !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			t.Errorf("got %d paths, %v; want %q", len(got), err, want[:min(len(want), 6)])
		}
	}
	old, soon := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	must(os.MkdirAll(dir, 0o755))
	for n := range 4000 {
		add(n, old)
	}
	listed := add(0, soon)

	a := l.TrackNewFiles(table)
	if a.watch == nil {
		t.Fatal("the folder is not watched")
	}
	var many []string
	for n := range 500 {
		many = append(many, add(10_000+n, old))
	}
	expect(a, many...)

	// The subfolder is first made during a transaction, and is then there before one.
	for n := range 2 {
		a = l.TrackNewFiles(table)
		must(os.MkdirAll(filepath.Join(dir, "day=1"), 0o755))
		below := filepath.Join(dir, "day=1", filepath.Base(listed))
		must(os.WriteFile(below, nil, 0o644))
		add(n, old.Add(-time.Hour))
		expect(a, listed, below, filepath.Dir(below))
	}
}
