package commit

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/catalog"
)

const (
	// mtimeSlack allows for file systems that keep times coarsely.
	mtimeSlack = 2 * time.Second
	// syncsAtOnce lets a file system serve several with one flush.
	syncsAtOnce = 16
)

// NewFiles are the files that a transaction writes to a lake in a folder.
type NewFiles struct {
	// root is empty if the lake is elsewhere, and table if the folder of the only table written is not known.
	root, table string
	since       time.Time
	watch       *folderWatch
}

// TrackNewFiles is called before a transaction writes, with its only table if that is known.
func (l *Lake) TrackNewFiles(written catalog.Table) *NewFiles {
	n := &NewFiles{since: time.Now()}
	if l.Folder == "" {
		return n
	}
	n.root = filepath.Clean(l.Folder)
	// A table's files are under its name, unless it was renamed or the name is unusual.
	if written.Name != "" && filepath.IsLocal(filepath.Join(written.Schema, written.Name)) {
		n.table = filepath.Join(n.root, written.Schema, written.Name)
		// A stream's folder gains many files a second, and its commits must not slow as it fills.
		n.watch = watchFolder(n.table)
	}
	return n
}

// Stop ends the tracking.
func (n *NewFiles) Stop() { n.watch.stop() }

// sync puts the files and their names on disk. DuckDB does not, so after a power cut the catalog could list empty files.
func (n *NewFiles) sync() error {
	paths, err := n.paths()
	if err != nil {
		return err
	}
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for _, path := range paths {
		syncs.Go(func() error { return syncPath(path) })
	}
	return syncs.Wait()
}

// paths lists the files, and the folders that lead to them. It may be called only once.
func (n *NewFiles) paths() (paths []string, err error) {
	if n.root == "" {
		return nil, nil
	}
	for _, name := range n.watch.newFiles() {
		paths = append(paths, filepath.Join(n.table, name))
	}
	if len(paths) > 0 {
		paths = append(paths, n.table)
	} else if n.table != "" {
		paths, err = newPaths(n.table, n.since)
	}
	// With no new file of DuckLake's there, the table's folder may be another one.
	if err != nil || !slices.ContainsFunc(paths, isDuckLakeFile) {
		return newPaths(n.root, n.since)
	}
	return append(paths, filepath.Dir(n.table), n.root), nil
}

// newPaths lists the files under dir that may have been made since a time, and the folders that lead to them.
func newPaths(dir string, since time.Time) (paths []string, err error) {
	entries, err := entriesIfChanged(dir, since)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case entry.IsDir():
			below, err := newPaths(path, since)
			if err != nil {
				return nil, err
			}
			paths = append(paths, below...)
		case needsSync(path, entry, since):
			paths = append(paths, path)
		}
	}
	if len(paths) > 0 {
		paths = append(paths, dir)
	}
	return paths, nil
}

// entriesIfChanged does not list a folder that has no subfolder and no recent change.
func entriesIfChanged(dir string, since time.Time) ([]fs.DirEntry, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if isLeaf(info) && info.ModTime().Before(since.Add(-mtimeSlack)) {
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

// isLeaf is true of a folder that is sure to have no subfolder. Each adds a link to the two that a folder starts with.
func isLeaf(folder fs.FileInfo) bool {
	stat, ok := folder.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 2
}

// needsSync is false only of a file that is sure to need none. One whose name is not understood
// always does, since another version of DuckLake may name its files in another way.
func needsSync(path string, entry fs.DirEntry, since time.Time) bool {
	id, understood := fileID(path)
	switch {
	case !understood:
		// A pipe or a device holds no data, and opening it may block.
		return entry.Type().IsRegular() && !isOpenSQLite(path)
	case id.Version() == 7:
		// Such a UUID begins with its time in milliseconds, which saves a system call.
		return int64(binary.BigEndian.Uint64(id[:])>>16) >= since.UnixMilli()
	}
	info, err := entry.Info()
	return err != nil || info.ModTime().After(since.Add(-mtimeSlack))
}

// fileID reads the UUID in a name that DuckLake gives its files.
func fileID(path string) (id uuid.UUID, understood bool) {
	const idLength = 36
	rest, ok := strings.CutPrefix(filepath.Base(path), "ducklake-")
	id, err := uuid.Parse(rest[:min(idLength, len(rest))])
	return id, ok && err == nil
}

func isDuckLakeFile(path string) bool {
	_, understood := fileID(path)
	return understood
}

// isOpenSQLite recognises a catalog that is kept in the lake's folder. SQLite syncs
// it, and closing any descriptor of its files would drop this process's locks on them.
func isOpenSQLite(path string) bool {
	_, err := os.Lstat(strings.TrimSuffix(strings.TrimSuffix(path, "-shm"), "-wal") + "-wal")
	return err == nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	// Another writer's file may be gone after its rollback, and this process can open any that it wrote.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && !isDuckLakeFile(path) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	// Some network file systems cannot sync a folder.
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
