package workspace_test

import (
	"context"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/testenv"
)

func TestWatchTellsASaveOfTheSettingsFromOneOfAScript(t *testing.T) {
	for file, want := range map[string]bool{"millrace.yaml": true, "millrace.yml": true, "wmill.yaml": false, "f/p/a.sql": false} {
		t.Run(file, func(t *testing.T) {
			root := t.TempDir()
			create(t, root, "f/p/a.sql", "SELECT 1")
			watcher, err := workspace.Watch(root)
			testenv.Check(t, err)
			defer watcher.Close()
			create(t, root, file, "saved")
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			if settingsChanged, err := watcher.Next(ctx); err != nil || settingsChanged != want {
				t.Errorf("got %v and the error %v, want %v", settingsChanged, err, want)
			}
		})
	}
}
