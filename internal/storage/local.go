package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/uuid"
)

// localStore is a storage on the local file system.
type localStore struct{ root string }

func (f localStore) path(key string) (string, error) {
	return filepath.Join(f.root, filepath.FromSlash(key)), CheckKey(key)
}

func (f localStore) Put(_ context.Context, key string, body io.Reader, at time.Time) (Info, error) {
	target, err := f.path(key)
	if err != nil {
		return Info{}, err
	}
	// The file is written apart, where no glob of a reader can find half of it.
	partial := filepath.Join(f.root, partialPrefix, uuid.NewString())
	for _, dir := range []string{filepath.Dir(partial), filepath.Dir(target)} {
		if err := makeDurableDir(dir); err != nil {
			return Info{}, fmt.Errorf("write %s: %w", key, err)
		}
	}
	stat, err := writeDurably(partial, body, at)
	if err == nil {
		err = os.Rename(partial, target)
	}
	if err != nil {
		_ = os.Remove(partial)
		return Info{}, fmt.Errorf("write %s: %w", key, err)
	}
	return fileInfo(key, stat), syncDir(filepath.Dir(target))
}

func writeDurably(name string, body io.Reader, at time.Time) (fs.FileInfo, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := io.Copy(file, body); err != nil {
		return nil, err
	}
	// The kernel's own time stamps are too coarse to tell two quick writes apart.
	if err := os.Chtimes(name, time.Time{}, at); err != nil {
		return nil, err
	}
	if err := file.Sync(); err != nil {
		return nil, err
	}
	return file.Stat()
}

func makeDurableDir(dir string) error {
	if stat, err := os.Stat(dir); err == nil && stat.IsDir() {
		return nil
	}
	if err := makeDurableDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(dir string) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return handle.Sync()
}

func fileInfo(key string, stat fs.FileInfo) Info {
	return Info{Key: key, Size: stat.Size(), Modified: stat.ModTime(), Changed: changeTime(stat), Stamp: fmt.Sprintf("%x-%x", stat.ModTime().UnixNano(), stat.Size())}
}

func isNotExist(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (f localStore) Stat(_ context.Context, key string) (Info, error) {
	name, err := f.path(key)
	if err != nil {
		return Info{}, err
	}
	stat, err := os.Stat(name)
	if isNotExist(err) || err == nil && !stat.Mode().IsRegular() {
		return Info{}, fmt.Errorf("%w: %s", ErrNotFound, key)
	}
	if err != nil {
		return Info{}, err
	}
	return fileInfo(key, stat), nil
}

func (f localStore) Open(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	info, err := f.Stat(ctx, key)
	if err != nil {
		return nil, err
	}
	name, _ := f.path(key)
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if offset == 0 && length < 0 {
		return file, nil
	}
	if length < 0 {
		length = info.Size - offset
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

func (f localStore) Delete(ctx context.Context, key string) error {
	if _, err := f.Stat(ctx, key); errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	name, _ := f.path(key)
	if err := os.Remove(name); !isNotExist(err) {
		return err
	}
	return nil
}

func (f localStore) List(ctx context.Context, prefix string) ([]Info, error) {
	return f.list(ctx, prefix, true)
}

func (f localStore) list(ctx context.Context, prefix string, deep bool) ([]Info, error) {
	dir, _ := path.Split(prefix)
	if dir != "" && CheckKey(strings.TrimSuffix(dir, "/")) != nil {
		return nil, nil
	}
	var found []Info
	// The trailing separator makes the walk follow a root that is a link.
	start := filepath.Join(f.root, filepath.FromSlash(dir)) + string(filepath.Separator)
	err := filepath.WalkDir(start, func(name string, entry fs.DirEntry, err error) error {
		if isNotExist(err) {
			return nil
		} else if err != nil || name == start {
			return err
		}
		key := dir + filepath.ToSlash(strings.TrimPrefix(name, start))
		switch {
		case entry.IsDir() && (!deep || !strings.HasPrefix(key, prefix)):
			return fs.SkipDir
		case strings.HasPrefix(key, prefix) && !entry.IsDir():
			if stat, err := os.Stat(name); err == nil && stat.Mode().IsRegular() {
				found = append(found, fileInfo(key, stat))
			}
		}
		return ctx.Err()
	})
	slices.SortFunc(found, func(a, b Info) int { return strings.Compare(a.Key, b.Key) })
	return found, err
}
