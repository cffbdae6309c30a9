package commit

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// named is the name of a file that DuckLake made at a time.
func named(made time.Time, n int) string {
	return fmt.Sprintf("ducklake-%08x-%04x-7000-8000-%012d.parquet", made.UnixMilli()>>16, made.UnixMilli()&0xffff, n)
}

// create makes an empty file, and its folders.
func create(t *testing.T, parts ...string) string {
	path := filepath.Join(parts...)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, nil, 0o644))
	return path
}

// expect compares what would be synced with the given paths, and the folders from the lake's down to each.
func expect(t *testing.T, files *NewFiles, paths ...string) {
	t.Helper()
	defer files.Stop()
	want := map[string]bool{files.root: true}
	for _, path := range paths {
		for ; !want[path]; path = filepath.Dir(path) {
			want[path] = true
		}
	}
	if got, err := files.paths(); err != nil || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(maps.Keys(want))) {
		t.Errorf("got %d paths, from %q, and %v; want %d", len(got), got[:min(len(got), 9)], err, len(want))
	}
}

func TestOnlyNewFilesAndTheirFoldersAreSynced(t *testing.T) {
	const undated = "ducklake-00000000-0000-4000-8000-000000000000-delete.parquet"
	root, old := t.TempDir(), time.Now().Add(-time.Hour)
	files := (&Lake{Folder: root}).TrackNewFiles(catalog.Table{})
	create(t, root, "main/a", named(old, 0))
	want := []string{create(t, root, "main/a/day=1", named(files.since, 0)), create(t, root, "main/b", undated)}
	for _, path := range []string{create(t, root, "main/c", undated), filepath.Join(root, "main"), filepath.Join(root, "main/a")} {
		must(t, os.Chtimes(path, old, old))
	}
	expect(t, files, want...)
}

func TestAFileWhoseNameIsNotUnderstoodIsSynced(t *testing.T) {
	root, old := t.TempDir(), time.Now().Add(-time.Hour)
	files := (&Lake{Folder: root}).TrackNewFiles(catalog.Table{Schema: "main", Name: "t"})
	// The table was renamed, so its new file is in another folder. The files in this one must not hide it.
	want := []string{create(t, root, "main/before", named(files.since, 0))}
	for _, name := range []string{"data_0.parquet", "notes.txt", "ducklake-", "ducklake-1-2-7.parquet"} {
		want = append(want, create(t, root, "main/t", name))
		must(t, os.Chtimes(want[len(want)-1], old, old))
	}
	for _, name := range []string{"lake.sqlite", "lake.sqlite-wal", "lake.sqlite-shm"} {
		create(t, root, name)
	}
	must(t, syscall.Mkfifo(filepath.Join(root, "pipe"), 0o644))
	expect(t, files, want...)
}
