// Package upkeep compares a lake's catalog with its storage: it removes the files that nothing needs, and finds those that are damaged.
package upkeep

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// OrphanGrace is longer than any write that Millrace does not know of should take.
	OrphanGrace   = 24 * time.Hour
	deletesAtOnce = 8
)

// lakeFile matches only what DuckLake names.
var lakeFile = regexp.MustCompile(`^ducklake-[0-9a-f-]{36}(-delete)?\.(parquet|puffin)$`)

// Lake is a catalog, and the folder of its files.
type Lake struct {
	Catalog *lake.Catalog
	Folder  storage.Folder
}

// RemoveDiscarded deletes the files that no snapshot has needed since a time.
func (l Lake) RemoveDiscarded(ctx context.Context, since time.Time) (int64, error) {
	return l.Catalog.RemoveDiscarded(ctx, since, func(paths []string) error { return l.remove(ctx, paths) })
}

func (l Lake) remove(ctx context.Context, paths []string) error {
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(deletesAtOnce)
	for _, name := range paths {
		deletes.Go(func() error { return l.Folder.Delete(ctx, name) })
	}
	return deletes.Wait()
}

// RemoveOrphans deletes the files, written before a time, of commits that never happened.
// Where the catalog may not be the folder's only one, or its true one, it removes nothing and says why.
func (l Lake) RemoveOrphans(ctx context.Context, before time.Time) (removed int64, doubt string, err error) {
	id, since, err := l.Catalog.Identity(ctx)
	if err != nil {
		return 0, "", err
	}
	// The storage is listed first, so that the catalog knows every file in the list that has been committed.
	stored, err := l.Folder.List(ctx, "")
	if err != nil {
		return 0, "", err
	}
	files, err := l.Catalog.Files(ctx)
	if err != nil {
		return 0, "", err
	}
	// A file's own name is unique, so the spelling of a path cannot make a live one look like an orphan.
	known := map[string]bool{ownership.MarkerPrefix + id: true}
	for _, file := range files {
		known[path.Base(file.Path)] = true
	}
	var orphans []string
	for _, info := range stored {
		name := path.Base(info.Key)
		switch isClaim, _ := path.Match(ownership.MarkerPrefix+"*", name); {
		case known[name]:
		case isClaim:
			return 0, fmt.Sprintf("another catalog has used its folder; if that one is gone, delete %s%s", l.Folder.Prefix, info.Key), nil
		case lakeFile.MatchString(name) && info.Modified.Before(before) && info.Modified.After(since):
			orphans = append(orphans, info.Key)
		}
	}
	return int64(len(orphans)), "", l.remove(ctx, orphans)
}
