package commit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestOnlyNewFilesAndTheirFoldersAreSynced(t *testing.T) {
	root, since := t.TempDir(), time.Now()
	old := since.Add(-time.Hour)
	named := func(made time.Time) string {
		return fmt.Sprintf("ducklake-%08x-%04x-7000-8000-000000000000.parquet", made.UnixMilli()>>16, made.UnixMilli()&0xffff)
	}
	const undated = "ducklake-00000000-0000-4000-8000-000000000000-delete.parquet"
	for _, file := range []string{"main/a/" + named(old), "main/a/day=1/" + named(since), "main/b/" + undated, "main/c/" + undated, "main/d/notes.txt"} {
		file = filepath.Join(root, file)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, path := range []string{"main", "main/a", "main/c/" + undated} {
		if err := os.Chtimes(filepath.Join(root, path), old, old); err != nil {
			t.Fatal(err)
		}
	}
	var want []string
	for _, path := range []string{"main/a/day=1/" + named(since), "main/a/day=1", "main/a", "main/b/" + undated, "main/b", "main", ""} {
		want = append(want, filepath.Join(root, path))
	}
	slices.Sort(want)
	if got, err := newPaths(root, since); err != nil || !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
