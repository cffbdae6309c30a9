package dispatcher

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestARunThatFoundItsInputInALostCommitIsLostWithIt(t *testing.T) {
	table := assets.NewTable(assets.Lake, "main", "", "t")
	var journal segment
	for i, id := range []string{"kept", "idle before", "lost", "idle after", "lost too"} {
		r := jobs.Run{ID: id, Script: "load", Status: jobs.StatusSucceeded, Position: uint64(i + 1), Inputs: jobs.Inputs{Version: &jobs.Version{Stamp: id}}}
		if i%2 == 0 {
			r.Produced = []assets.Asset{table}
			journal.Commits = append(journal.Commits, events.Commit{Table: table, Snapshot: jobs.Snapshot{ID: int64(i + 1), Run: id}, Script: r.Script, Position: r.Position})
		}
		journal.Runs = append(journal.Runs, r)
	}
	finder := lossFinder{lake: "main", has: func([]jobs.Snapshot) (func(jobs.Snapshot) bool, error) {
		return func(s jobs.Snapshot) bool { return s.ID <= 1 }, nil
	}}
	loss, _, _, err := finder.find(t.Context(), journal)
	if err != nil {
		t.Fatal(err)
	}
	var inputs []string
	for _, commit := range loss.Commits {
		inputs = append(inputs, loss.Runs[commit.Snapshot.Run].Version.Stamp)
	}
	if want := []string{"lost", "idle after", "lost too"}; !slices.Equal(inputs, want) {
		t.Errorf("%q are to be loaded again, want %q", inputs, want)
	}
}
