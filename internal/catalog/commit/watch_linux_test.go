package commit

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
)

// Old dates keep a listing from finding the files, and new ones in the names of old files have it find those.
func TestALargeFolderIsWatchedUnlessItHasSubfolders(t *testing.T) {
	l, table := &Lake{Folder: t.TempDir()}, catalog.Table{Schema: "main", Name: "orders"}
	dir := filepath.Join(l.Folder, "main", "orders")
	add := func(n int, made time.Time) string { return create(t, dir, named(made, n)) }
	old, soon := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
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
	expect(t, a, many...)

	// The subfolder is first made during a transaction, and is then there before one.
	for n := range 2 {
		a = l.TrackNewFiles(table)
		below := create(t, dir, "day=1", filepath.Base(listed))
		add(n, old.Add(-time.Hour))
		expect(t, a, listed, below)
	}
}
