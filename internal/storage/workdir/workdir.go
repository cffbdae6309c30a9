// Package workdir gives a process a temporary folder, and removes those that dead processes left.
package workdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// Dir is one process's folder. The process holds a lock in it for as long as it lives, which
// tells a dead owner from a live one even where process ids are reused.
type Dir struct {
	// Path is absolute, and has no symbolic link in it.
	Path  string
	owner *flock.Flock
}

func at(path string) *Dir {
	return &Dir{Path: path, owner: flock.New(filepath.Join(path, "owner.lock"))}
}

// New makes a folder in root, or else in the system's temporary folder. Its name begins with kind, such as "engines".
func New(root, kind string) (_ *Dir, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("make a folder for %s: %w", kind, err)
		}
	}()
	if root, err = filepath.Abs(cmp.Or(root, filepath.Join(os.TempDir(), fmt.Sprintf("millrace-%s-%d", kind, os.Getuid())))); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	// Bun reports real paths, and those in a stack must be recognised as the workspace's.
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	// Without this lock a new folder could be taken for abandoned before its owner has locked it.
	creating := flock.New(filepath.Join(root, kind+".lock"))
	if err := creating.Lock(); err != nil {
		return nil, err
	}
	defer creating.Close()
	removeAbandoned(root, kind+"-")

	path, err := os.MkdirTemp(root, kind+"-")
	if err != nil {
		return nil, err
	}
	dir := at(path)
	if err := dir.owner.Lock(); err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	return dir, nil
}

// removeAbandoned ignores errors, since what is left only takes up room.
func removeAbandoned(root, prefix string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			dir := at(filepath.Join(root, entry.Name()))
			if free, _ := dir.owner.TryLock(); free {
				_ = dir.Remove()
			}
		}
	}
}

// Remove deletes the folder, and releases it.
func (d *Dir) Remove() error { return errors.Join(RemoveAll(d.Path), d.owner.Close()) }

// RemoveAll also removes folders that a script has made read-only. It follows no link, so the lakes that engines link to are safe.
func RemoveAll(root string) error {
	if os.RemoveAll(root) == nil {
		return nil
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(root)
}
