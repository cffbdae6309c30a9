package history_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestRunsAndPartitionsFollowASwapHoweverOftenTheLogIsReplayed(t *testing.T) {
	eachDatabase(t, func(t *testing.T, h, neighbour *history.History) {
		ctx := t.Context()
		made := func(id, script string, day int) jobs.Run {
			r := run(id, script, jobs.StatusSucceeded, day)
			r.Partition = "key"
			return r
		}
		before := []jobs.Run{made("1", "a", 1), made("2", "b", 2)}
		testenv.Check(t, h.Write(ctx, before, nil))
		testenv.Check(t, neighbour.Write(ctx, before, nil))
		swap := events.Renamed{Renames: events.Renames{Scripts: map[string]string{"a": "b", "b": "a"}}, Position: 4}
		for range 2 {
			testenv.Check(t, h.Write(ctx, []jobs.Run{made("3", "a", 3), run("5", "a", jobs.StatusQueued, 5)}, nil, swap))
			testenv.Check(t, h.Expire(ctx, time.Now().Add(time.Hour), []string{"1", "2", "3", "5"}))
			var got string
			for _, r := range testenv.Must(h.List(ctx, history.Filter{})) {
				if len(r.ID) == 1 {
					got += r.ID + r.Script + " "
				}
			}
			got += testenv.Must(h.Partitions(ctx, "a"))["key"].Run + testenv.Must(h.Partitions(ctx, "b"))["key"].Run
			if want := "5a 3b 2a 1b 23"; got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
		if r := testenv.Must(neighbour.Find(ctx, "1")); r.Script != "a" {
			t.Errorf("another workspace's run is now of %s", r.Script)
		}
	})
}
