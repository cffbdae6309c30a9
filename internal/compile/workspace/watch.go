package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

// debounceTime lets an editor finish a save that it makes in several steps.
const debounceTime = 100 * time.Millisecond

// Watcher reports saves in a workspace.
type Watcher struct {
	root   string
	notify *fsnotify.Watcher
}

// Watch starts watching the folders that Read reads.
func Watch(root string) (*Watcher, error) {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch the workspace: %w", err)
	}
	w := &Watcher{root: root, notify: notify}
	if err := w.addFolders(); err != nil {
		_ = notify.Close()
		return nil, err
	}
	return w, nil
}

func (w *Watcher) addFolders() error {
	err := w.notify.Add(w.root)
	for _, top := range slices.Concat(itemFolders, supportEntries) {
		if err != nil {
			break
		}
		// The trailing separator makes the walk follow a folder that is a link.
		err = filepath.WalkDir(filepath.Join(w.root, top)+string(filepath.Separator), func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil || !entry.IsDir():
				return nil
			case Ignored(entry.Name()):
				return fs.SkipDir
			}
			if err := w.notify.Add(name); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	if err != nil {
		return fmt.Errorf("watch the workspace: %w", err)
	}
	return nil
}

// Next waits until files have changed and settled. It also reports whether millrace.yaml was among them.
func (w *Watcher) Next(ctx context.Context) (settingsChanged bool, err error) {
	var settled <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-settled:
			// New folders are added before the caller reads, so that no later save in them is missed.
			return settingsChanged, w.addFolders()
		case <-w.notify.Errors:
			// Events were dropped, and any file may have changed.
			settled = time.After(debounceTime)
		case event := <-w.notify.Events:
			name, atRoot := filepath.Base(event.Name), filepath.Dir(event.Name) == w.root
			isSettings := atRoot && (name == "millrace.yaml" || name == "millrace.yml")
			isSource := !Ignored(name) && (!atRoot || slices.Contains(itemFolders, name) || slices.Contains(supportEntries, name))
			if event.Op != fsnotify.Chmod && (isSettings || isSource) {
				settingsChanged, settled = settingsChanged || isSettings, time.After(debounceTime)
			}
		}
	}
}

// Close stops watching.
func (w *Watcher) Close() error { return w.notify.Close() }
