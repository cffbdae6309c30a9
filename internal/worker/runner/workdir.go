package runner

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/gofrs/flock"
)

// programs are the parts of the runners that live in the scripts' processes.
//
//go:embed python/millrace_runner/*.py typescript/*.ts bash/*.sh
var programs embed.FS

const (
	workPrefix = "scripts-"
	ownerFile  = "owner.lock"
)

// workDir is one worker's folder. Its owner holds a lock in it for as long as
// it lives, which tells a dead worker's folder from a live one's.
type workDir struct {
	path  string
	owner *flock.Flock
	runs  atomic.Int64
}

func openWorkDir(root string) (*workDir, error) {
	root, err := filepath.Abs(cmp.Or(root, filepath.Join(os.TempDir(), fmt.Sprintf("millrace-runs-%d", os.Getuid()))))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	// Bun reports real paths, and those in a stack must be recognised as the workspace's.
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	// Without this lock a new folder could be swept before its owner has locked it.
	sweeping := flock.New(filepath.Join(root, "scripts.lock"))
	if err := sweeping.Lock(); err != nil {
		return nil, err
	}
	defer sweeping.Close()
	sweep(root)

	path, err := os.MkdirTemp(root, workPrefix)
	if err != nil {
		return nil, err
	}
	d := workDirAt(path)
	if err := errors.Join(d.owner.Lock(), d.furnish()); err != nil {
		return nil, errors.Join(err, d.remove())
	}
	return d, nil
}

func workDirAt(path string) *workDir {
	return &workDir{path: path, owner: flock.New(filepath.Join(path, ownerFile))}
}

func (d *workDir) furnish() error {
	// Bun looks upward for these, and must not take those of a project that holds the folder.
	for _, name := range []string{"package.json", "tsconfig.json"} {
		if err := os.WriteFile(filepath.Join(d.path, name), []byte("{}"), 0o600); err != nil {
			return err
		}
	}
	return os.CopyFS(d.program(""), programs)
}

func (d *workDir) program(language string) string { return filepath.Join(d.path, "runner", language) }

// sweep removes the folders of dead workers. What it cannot remove only takes up room.
func sweep(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), workPrefix) {
			continue
		}
		stale := workDirAt(filepath.Join(root, entry.Name()))
		if free, _ := stale.owner.TryLock(); free {
			_ = stale.remove()
		}
	}
}

func (d *workDir) remove() error { return errors.Join(removeTree(d.path), d.owner.Close()) }

// runFolder holds all the files of one run.
type runFolder string

func (d *workDir) newRunFolder() (runFolder, error) {
	folder := runFolder(filepath.Join(d.path, strconv.FormatInt(d.runs.Add(1), 10)))
	return folder, os.MkdirAll(folder.home(), 0o700)
}

// home is the script's working folder, which starts empty.
func (f runFolder) home() string { return filepath.Join(string(f), "home") }

// code holds the run's own copy of its scripts.
func (f runFolder) code() string { return filepath.Join(string(f), "code") }

// removeTree also removes folders that a script has made read-only.
func removeTree(root string) error {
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
