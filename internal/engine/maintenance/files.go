package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
)

const (
	// orphanGrace is longer than any write that Millrace does not know of should take.
	orphanGrace   = 24 * time.Hour
	deletesAtOnce = 8
)

// lakeFile matches only what DuckLake names.
var lakeFile = regexp.MustCompile(`^ducklake-[0-9a-f-]{36}(-delete)?\.(parquet|puffin)$`)

func deleteFiles(ctx context.Context, folder storage.Folder, paths []string) error {
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(deletesAtOnce)
	for _, name := range paths {
		deletes.Go(func() error { return folder.Delete(ctx, name) })
	}
	return deletes.Wait()
}

// deleteOrphans deletes the files, written before a time, of commits that never happened.
// Where the catalog may not be the folder's only one, or its true one, it removes nothing and says why.
func deleteOrphans(ctx context.Context, c *catalog.Catalog, folder storage.Folder, before time.Time) (removed int64, skipped string, err error) {
	id, since, err := c.Identity(ctx)
	if err != nil {
		return 0, "", err
	}
	// The storage is listed first, so that the catalog knows every file in the list that has been committed.
	stored, err := folder.List(ctx, "")
	if err != nil {
		return 0, "", err
	}
	files, err := c.Files(ctx)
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
		switch isMarker, _ := path.Match(ownership.MarkerPrefix+"*", name); {
		case known[name]:
		case isMarker:
			return 0, fmt.Sprintf("another catalog has used its folder; if that one is gone, delete %s%s", folder.Prefix, info.Key), nil
		case lakeFile.MatchString(name) && info.Modified.Before(before) && info.Modified.After(since):
			orphans = append(orphans, info.Key)
		}
	}
	return int64(len(orphans)), "", deleteFiles(ctx, folder, orphans)
}

// Verify checks that each file of each kept snapshot is there, with the size that the catalog has.
// A lake that has not been created has no files.
func Verify(ctx context.Context, lakes *ownership.Lakes, name string) (report api.Verified, err error) {
	report = api.Verified{Lake: name, Damaged: []api.DamagedFile{}}
	err = withLake(ctx, lakes, name, func(c *catalog.Catalog, folder storage.Folder) error { return verify(ctx, c, folder, &report) })
	return report, err
}

func verify(ctx context.Context, c *catalog.Catalog, folder storage.Folder, report *api.Verified) error {
	// The catalog is read first, so that the list has every file that was committed by then.
	files, err := c.Files(ctx)
	if err != nil {
		return err
	}
	stored, err := folder.List(ctx, "")
	if err != nil {
		return err
	}
	sizes := map[string]int64{}
	for _, info := range stored {
		sizes[info.Key] = info.Size
	}
	for _, file := range files {
		size, exists := sizes[file.Path]
		damage := api.DamagedFile{Table: file.Table.String(), File: folder.Prefix + file.Path, Live: file.Live, Problem: "is missing"}
		switch {
		case file.Scheduled:
			continue
		case file.Absolute:
			report.Unchecked++
			continue
		case !exists:
			report.Damaged = append(report.Damaged, damage)
		case size != file.Size:
			damage.Problem = fmt.Sprintf("has %d bytes, and should have %d", size, file.Size)
			report.Damaged = append(report.Damaged, damage)
		}
		report.Files, report.Bytes = report.Files+1, report.Bytes+file.Size
	}
	if len(report.Damaged) == 0 {
		return nil
	}
	// Maintenance may have removed a file meanwhile.
	if files, err = c.Files(ctx); err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, file := range files {
		needed[folder.Prefix+file.Path] = !file.Scheduled
	}
	report.Damaged = slices.DeleteFunc(report.Damaged, func(d api.DamagedFile) bool { return !needed[d.File] })
	slices.SortFunc(report.Damaged, func(a, b api.DamagedFile) int { return cmp.Compare(a.File, b.File) })
	return nil
}
