// Package workspace reads Windmill's folder layout: first from disk into memory, then into
// scripts, schedules, triggers, variables and resources.
package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// maxDataFile is the size above which a file that is no workspace item is taken for data and left out.
	maxDataFile = 1 << 20
	// maxTotal bounds all the files, which travel in one request and are held in memory.
	maxTotal = 128 << 20
)

var (
	itemFolders    = []string{"f", "u", "g"}
	supportEntries = []string{"dependencies", "locks", "wmill.yaml", "wmill.yml"}
	rootMarkers    = []string{"wmill.yaml", "wmill.yml", "millrace.yaml", "millrace.yml", ".millrace/", "f/"}

	ignoredNames    = []string{"__pycache__", "node_modules", "Thumbs.db", "millrace.yaml", "millrace.yml"}
	ignoredSuffixes = []string{"~", "#", ".swp", ".swo", ".bak", ".orig", ".rej", ".tmp", ".pyc"}
)

// FindRoot returns the nearest folder at or above dir that is a workspace, or else dir, as an absolute path.
func FindRoot(dir string) (string, error) {
	start, err := filepath.Abs(dir)
	if err != nil {
		return "", fmt.Errorf("find the workspace: %w", err)
	}
	if info, err := os.Stat(start); err != nil {
		return "", fmt.Errorf("find the workspace: %w", err)
	} else if !info.IsDir() {
		return "", fmt.Errorf("find the workspace: %s is not a folder", dir)
	}
	for folder := start; ; folder = filepath.Dir(folder) {
		if isRoot(folder) {
			return folder, nil
		}
		if folder == filepath.Dir(folder) {
			return start, nil
		}
	}
}

func isRoot(folder string) bool {
	return slices.ContainsFunc(rootMarkers, func(marker string) bool {
		info, err := os.Stat(filepath.Join(folder, marker))
		return err == nil && info.IsDir() == strings.HasSuffix(marker, "/")
	})
}

// Read returns the files that belong in a deployment, by their slash-separated path from root.
func Read(root string) (map[string][]byte, error) {
	if _, err := os.Stat(root); err != nil {
		return nil, fmt.Errorf("read the workspace: %w", err)
	}
	c := collector{root: root, files: map[string][]byte{}}
	for _, name := range slices.Concat(itemFolders, supportEntries) {
		if err := c.collect(name, nil); err != nil {
			return nil, fmt.Errorf("read the workspace: %w", err)
		}
	}
	return c.files, nil
}

type collector struct {
	root  string
	files map[string][]byte
	total int64
}

// collect adds the file or folder at name. It follows links, except back into one of the parents.
func (c *collector) collect(name string, parents []fs.FileInfo) error {
	location := filepath.Join(c.root, filepath.FromSlash(name))
	info, err := os.Stat(location)
	if err != nil {
		return ignoreNotExist(err)
	}
	if info.Mode().IsRegular() && (info.Size() <= maxDataFile || isItemFile(name)) {
		if c.total += info.Size(); c.total > maxTotal {
			return diagnostic.LimitExceeded.Errorf("with %s, its files are over %d MiB", name, maxTotal>>20).WithFix("keep data in a storage, and not beside the scripts")
		}
		content, err := os.ReadFile(location)
		if err == nil {
			c.files[name] = content
		}
		return ignoreNotExist(err)
	}
	if !info.IsDir() || slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return nil
	}
	entries, err := os.ReadDir(location)
	if err != nil {
		return ignoreNotExist(err)
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == "pyvenv.cfg" }) {
		return nil // a Python environment, whatever it is called
	}
	for _, entry := range entries {
		if Ignored(entry.Name()) || dbtOutput.MatchString(path.Join(name, entry.Name())) {
			continue
		}
		if err := c.collect(path.Join(name, entry.Name()), append(parents, info)); err != nil {
			return err
		}
	}
	return nil
}

// ignoreNotExist ignores a missing file: editors replace files while they are being listed.
func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Ignored reports whether a file or folder with this base name is left out of the workspace.
func Ignored(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains(ignoredNames, name) ||
		slices.ContainsFunc(ignoredSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}
