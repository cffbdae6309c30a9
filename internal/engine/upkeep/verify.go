package upkeep

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/protocol/api"
)

// Verify checks that each file of each kept snapshot is there, with the size that the catalog has.
func (l Lake) Verify(ctx context.Context) (report api.Verified, err error) {
	// The catalog is read first, so that the list has every file that was committed by then.
	files, err := l.Catalog.Files(ctx)
	if err != nil {
		return report, err
	}
	stored, err := l.Folder.List(ctx, "")
	if err != nil {
		return report, err
	}
	sizes := map[string]int64{}
	for _, info := range stored {
		sizes[info.Key] = info.Size
	}
	report.Damaged = []api.DamagedFile{}
	for _, file := range files {
		size, exists := sizes[file.Path]
		damage := api.DamagedFile{Table: file.Table.String(), File: l.Folder.Prefix + file.Path, Live: file.Live, Problem: "is missing"}
		switch {
		case file.Discarded:
			continue
		case file.Elsewhere:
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
		return report, nil
	}
	// Upkeep may have removed a file meanwhile.
	if files, err = l.Catalog.Files(ctx); err != nil {
		return report, err
	}
	needed := map[string]bool{}
	for _, file := range files {
		needed[l.Folder.Prefix+file.Path] = !file.Discarded
	}
	report.Damaged = slices.DeleteFunc(report.Damaged, func(d api.DamagedFile) bool { return !needed[d.File] })
	slices.SortFunc(report.Damaged, func(a, b api.DamagedFile) int { return cmp.Compare(a.File, b.File) })
	return report, nil
}
