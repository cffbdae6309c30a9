package lake

import (
	"fmt"
	"slices"
	"testing"
)

// The model is a stream of files of 2,500 rows, with half as many updates among its latest 100,000 rows.
func TestAStreamsRowsAreRewrittenAFewTimesAndItsFilesStayFew(t *testing.T) {
	const rowBytes, fileRows, reach, commits = 12, 2500, 100_000, 20_000
	c := &compactor{crowd: crowd}
	var files []liveFile
	var rewritten, mostFiles int64
	for commit := 1; commit <= commits; commit++ {
		for i, left := len(files)-1, int64(reach); i >= 0 && left > 0; i-- {
			near := min(left, files[i].rows-files[i].deleted)
			files[i].deleted, left = files[i].deleted+near*fileRows/3/reach, left-near
		}
		if files = append(files, liveFile{size: fileRows * rowBytes, rows: fileRows}); commit%100 != 0 {
			continue
		}
		for next := c.planRewrite(files); next != nil; next = c.planRewrite(files) {
			var threshold float64
			if _, err := fmt.Sscanf(next.options, "delete_threshold => %e", &threshold); err != nil {
				t.Fatal(err)
			}
			var made liveFile
			last := 0
			for i, f := range files {
				if f.waste() >= threshold {
					made.rows, files[i].rows, last = made.rows+f.rows-f.deleted, 0, i
				}
			}
			made.size, rewritten = made.rows*rowBytes, rewritten+made.rows
			files[last] = made
			files = slices.DeleteFunc(files, func(f liveFile) bool { return f.rows == 0 })
		}
		mostFiles = max(mostFiles, int64(len(slices.DeleteFunc(slices.Clone(files), func(f liveFile) bool { return f.deleted == 0 }))))
	}
	if times := rewritten / (commits * fileRows); times > 4 || mostFiles > 40 {
		t.Errorf("each row was rewritten %d times, and up to %d files were left with deleted rows", times, mostFiles)
	}
}
