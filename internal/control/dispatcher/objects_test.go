package dispatcher

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestAnObjectLandsOnceThroughALostCheckpointAndManyAreListedInPages(t *testing.T) {
	c := newCluster(t)
	stop, ctx, glob := c.dispatcher(), t.Context(), assets.NewObject("", "in-*")
	put := func(n int) {
		name := filepath.Join(c.dataDir, fmt.Sprint("in-", n))
		testenv.Check(t, os.WriteFile(name, nil, 0o644))
		testenv.Check(t, os.Chtimes(name, time.Time{}, time.Unix(1e9, 0)))
	}
	for n := range pageObjects {
		put(n)
	}
	loader := nodes(1)
	loader[0].Triggers = []assets.Asset{glob}
	c.deploy(loader)
	c.worker("a", 1, func(context.Context, events.Assignment) *jobs.Failure { return nil })
	saved := func() []string {
		return testenv.Must(filepath.Glob(filepath.Join(c.dataDir, c.config.Folders.Checkpoints.Prefix, "*.0*.json")))
	}
	testenv.Eventually(t, "the baseline is saved", func() bool { return len(saved()) > 0 })
	put(pageObjects)
	testenv.Must(leader.ObjectsQuery{Observe: true, Patterns: loader[0].Triggers}.Ask(ctx, c.client.Call))
	testenv.Eventually(t, "it is loaded", func() bool { runs := c.runs(""); return len(runs) == 1 && runs[0].Status.Final() })

	// The next leader has only the log to tell it of the object.
	testenv.Check(t, stop())
	checkpoints := saved()
	if size := testenv.Must(os.Stat(checkpoints[len(checkpoints)-1])).Size(); size > 10*pageObjects {
		t.Errorf("the checkpoint has %d bytes", size)
	}
	testenv.Check(t, os.Remove(checkpoints[len(checkpoints)-1]))
	c.dispatcher()
	testenv.Must(leader.ObjectsQuery{Observe: true, Patterns: loader[0].Triggers}.Ask(ctx, c.client.Call))
	listed := testenv.Must(leader.ObjectsQuery{Patterns: []assets.Asset{glob}}.Ask(ctx, c.client.Call))[glob]
	overview := testenv.Must(c.client.Watch(ctx, leader.Watch{}))
	if len(listed) != pageObjects+1 || len(c.runs("")) != 1 || overview.Backlog.Runs+overview.Backlog.Due > 0 {
		t.Errorf("%d objects are listed, and the runs are %+v", len(listed), c.runs(""))
	}
}
