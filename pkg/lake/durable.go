package lake

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// stampSlack allows for file systems that keep times coarsely.
const stampSlack = 2 * time.Second

// syncFiles puts on disk the files written since a transaction began, and their
// names. DuckDB does not, so after a power cut the catalog could list empty files.
func (l *Lake) syncFiles(since time.Time, written Table) error {
	if l.Folder == "" {
		return nil
	}
	root := filepath.Clean(l.Folder)
	var paths []string
	var err error
	// A table's files are under its name, unless it was renamed or the name is unusual.
	if written.Name != "" && filepath.IsLocal(filepath.Join(written.Schema, written.Name)) {
		if paths, err = newPaths(filepath.Join(root, written.Schema, written.Name), since); err == nil && len(paths) > 0 {
			paths = append(paths, filepath.Join(root, written.Schema), root)
		}
	}
	if err != nil || len(paths) == 0 {
		if paths, err = newPaths(root, since); err != nil {
			return err
		}
	}
	for _, path := range paths {
		// Another writer's file may be gone again, after its rollback.
		if err := syncPath(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// newPaths lists the files under dir that were made since a time, and the folders that lead to them.
func newPaths(dir string, since time.Time) (paths []string, err error) {
	entries, err := entriesUnlessQuiet(dir, since)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		switch {
		case entry.IsDir():
			below, err := newPaths(filepath.Join(dir, entry.Name()), since)
			if err != nil {
				return nil, err
			}
			paths = append(paths, below...)
		case madeSince(entry, since):
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	if len(paths) > 0 {
		paths = append(paths, dir)
	}
	return paths, nil
}

// entriesUnlessQuiet spares the listing of a folder that has no subfolder and no recent change.
func entriesUnlessQuiet(dir string, since time.Time) ([]fs.DirEntry, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	// Each subfolder adds a link to the two that a folder starts with.
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink == 2 && info.ModTime().Before(since.Add(-stampSlack)) {
		return nil, nil
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	// Unlike os.ReadDir, this does not sort.
	return folder.ReadDir(-1)
}

// madeSince reads the time in a DuckLake file's name if that holds a version 7 UUID, which spares a system call.
func madeSince(entry fs.DirEntry, since time.Time) bool {
	id, ok := strings.CutPrefix(entry.Name(), "ducklake-")
	if !ok {
		return false
	}
	if parts := strings.SplitN(id, "-", 3); len(parts) == 3 && strings.HasPrefix(parts[2], "7") {
		if milliseconds, err := strconv.ParseInt(parts[0]+parts[1], 16, 64); err == nil {
			return milliseconds >= since.UnixMilli()
		}
	}
	info, err := entry.Info()
	return err == nil && info.ModTime().After(since.Add(-stampSlack))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// Some network file systems cannot sync a folder.
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
