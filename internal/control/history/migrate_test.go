package history

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestALaterFormatIsReachedWholeOrNotAtAllAndKeepsTheRuns(t *testing.T) {
	for name, location := range map[string]string{"sqlite": filepath.Join(t.TempDir(), "new", "history.sqlite"), "postgres": testenv.Postgres(t)} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			h := testenv.Must(Open(ctx, location, "w"))
			defer h.Close()
			if runs, err := h.List(ctx, Filter{}); err != nil || len(runs) > 0 {
				t.Fatalf("before its tables are made, history gives %v, %v", runs, err)
			}
			testenv.Check(t, errors.Join(h.Migrate(ctx), h.Write(ctx, []jobs.Run{{ID: "old"}}, nil)))
			const addColumn = `ALTER TABLE millrace_runs ADD COLUMN later TEXT DEFAULT 'filled'`
			if err := h.migrate(ctx, append(slices.Clip(migrations), []string{addColumn, "not SQL"})); err == nil {
				t.Fatal("a step that cannot run has passed")
			}
			for range 2 {
				testenv.Check(t, h.migrate(ctx, append(slices.Clip(migrations), []string{addColumn})))
			}
			var row string
			if err := h.db.QueryRowContext(ctx, `SELECT id || ' ' || later FROM millrace_runs`).Scan(&row); err != nil || row != "old filled" {
				t.Errorf("the migrated run is %q, %v", row, err)
			}
			if _, err := Open(ctx, location, "w"); !errors.Is(err, diagnostic.NewerFormat) {
				t.Errorf("the later format opens with %v", err)
			}
		})
	}
}
