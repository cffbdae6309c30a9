package volume_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/volume"
)

func TestACommitIsWholeAndARetryReportsIt(t *testing.T) {
	folder := testenv.Must(storage.NewSet(testenv.Must(settings.Load(t.TempDir(), ""))).SystemFolders(t.Context())).Volumes
	// write returns what the run found in the file, and what it is said to have changed.
	write := func(run, text string, lease error) string {
		v, dir := volume.Open(folder, "vol"), t.TempDir()
		testenv.Check(t, v.Download(t.Context(), dir))
		found, _ := os.ReadFile(filepath.Join(dir, "a"))
		testenv.Check(t, os.WriteFile(filepath.Join(dir, "a"), []byte(text), 0o600))
		changed, err := v.Upload(t.Context(), dir, run, func(context.Context) error { return lease })
		return fmt.Sprintf("%s %v %v", found, changed, err)
	}
	for _, step := range []struct {
		run, text string
		lease     error
		want      string
	}{
		{"first", "one", nil, " [a] <nil>"},
		{"first", "one", nil, "one [a] <nil>"},
		{"same", "one", nil, "one [] <nil>"},
		{"paused", "stale", errors.New("lost"), "one [] lost"},
		{"second", "two", nil, "one [a] <nil>"},
		{"third", "three", nil, "two [a] <nil>"},
	} {
		if got := write(step.run, step.text, step.lease); got != step.want {
			t.Errorf("%s: got %q, want %q", step.run, got, step.want)
		}
	}
	if kept := testenv.Must(folder.List(t.Context(), "vol/contents/")); len(kept) != 2 {
		t.Errorf("%d contents are kept, and not those of the last two commits", len(kept))
	}
}
