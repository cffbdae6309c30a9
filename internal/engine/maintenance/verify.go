package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
)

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
