package maintenance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
)

// The model is a stream of files of 2,500 rows, with half as many updates among its latest 100,000 rows.
func TestAStreamsRowsAreRewrittenAFewTimesAndItsFilesStayFew(t *testing.T) {
	const rowBytes, fileRows, reach, commits = 12, 2500, 100_000, 20_000
	c := &compactor{minFiles: usualMinFiles}
	var files []catalog.LiveFile
	var rewritten, mostFiles int64
	for commit := 1; commit <= commits; commit++ {
		for i, left := len(files)-1, int64(reach); i >= 0 && left > 0; i-- {
			near := min(left, files[i].Rows-files[i].Deleted)
			files[i].Deleted, left = files[i].Deleted+near*fileRows/3/reach, left-near
		}
		if files = append(files, catalog.LiveFile{Size: fileRows * rowBytes, Rows: fileRows}); commit%100 != 0 {
			continue
		}
		for next := c.planRewrite(files); next != nil; next = c.planRewrite(files) {
			var threshold float64
			if _, err := fmt.Sscanf(next.options, "delete_threshold => %e", &threshold); err != nil {
				t.Fatal(err)
			}
			var made catalog.LiveFile
			last := 0
			for i, f := range files {
				if f.DeletedShare() >= threshold {
					made.Rows, files[i].Rows, last = made.Rows+f.Rows-f.Deleted, 0, i
				}
			}
			made.Size, rewritten = made.Rows*rowBytes, rewritten+made.Rows
			files[last] = made
			files = slices.DeleteFunc(files, func(f catalog.LiveFile) bool { return f.Rows == 0 })
		}
		mostFiles = max(mostFiles, int64(len(slices.DeleteFunc(slices.Clone(files), func(f catalog.LiveFile) bool { return f.Deleted == 0 }))))
	}
	if times := rewritten / (commits * fileRows); times > 4 || mostFiles > 40 {
		t.Errorf("each row was rewritten %d times, and up to %d files were left with deleted rows", times, mostFiles)
	}
}
