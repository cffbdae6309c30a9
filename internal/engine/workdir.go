package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

const (
	poolPrefix = "engines-"
	ownerFile  = "owner.lock"
)

// workDir is one pool's folder. Its owner holds a lock in it for as long as it
// lives, which tells a dead pool's folder from a live one's even where process
// ids are reused.
type workDir struct {
	path  string
	owner *flock.Flock
}

func openWorkDir(root string) (dir *workDir, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("make a folder for engines: %w", err)
		}
	}()
	root = cmp.Or(root, filepath.Join(os.TempDir(), fmt.Sprintf("millrace-engines-%d", os.Getuid())))
	if root, err = filepath.Abs(root); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	// Without this lock a new folder could be swept before its owner has locked it.
	sweeping := flock.New(filepath.Join(root, "engines.lock"))
	if err := sweeping.Lock(); err != nil {
		return nil, err
	}
	defer sweeping.Close()
	sweep(root)

	path, err := os.MkdirTemp(root, poolPrefix)
	if err != nil {
		return nil, err
	}
	dir = &workDir{path: path, owner: flock.New(filepath.Join(path, ownerFile))}
	return dir, dir.owner.Lock()
}

// sweep removes the folders of dead pools. What it cannot remove only takes up room.
func sweep(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), poolPrefix) {
			continue
		}
		path := filepath.Join(root, entry.Name())
		stale := workDir{path: path, owner: flock.New(filepath.Join(path, ownerFile))}
		if free, _ := stale.owner.TryLock(); free {
			_ = stale.remove()
		}
	}
}

func (d *workDir) newEngineDir() (string, error) {
	return os.MkdirTemp(d.path, "")
}

// remove does not follow links, so the lakes that engines link to are safe.
func (d *workDir) remove() error {
	return errors.Join(os.RemoveAll(d.path), d.owner.Close())
}
