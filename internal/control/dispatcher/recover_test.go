package dispatcher

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/eventlog"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func (c *cluster) setCursor(value int) {
	c.submit(events.Event{StateSet: &events.StateSet{Script: "s0", Value: json.RawMessage(strconv.Itoa(value))}})
}

func (c *cluster) expectCursor(want string) {
	c.t.Helper()
	if got := testenv.Must(c.client.Call(c.t.Context(), leader.Call{CursorOf: "s0"})).Cursor; string(got) != want {
		c.t.Fatalf("the cursor is %s, want %s", got, want)
	}
}

// terms leads once for each value, which it sets as the cursor.
func (c *cluster) terms(values ...int) {
	for _, value := range values {
		stop := c.dispatcher()
		c.deploy(nodes(1))
		c.setCursor(value)
		testenv.Check(c.t, stop())
	}
}

func (c *cluster) checkpointFiles() []string {
	return testenv.Must(filepath.Glob(filepath.Join(c.dataDir, c.config.Folders.Checkpoints.Prefix, "*.json")))
}

func TestTheLogIsTrimmedBehindTwoCheckpointsAndTheOlderOneServes(t *testing.T) {
	c := newCluster(t)
	c.terms(1, 2, 3, 4)
	files := c.checkpointFiles()
	state := testenv.Must(testenv.Must(c.js.Stream(t.Context(), streams.Name("w", "log"))).Info(t.Context())).State
	if len(files) != 2 || state.Msgs != 3 {
		t.Fatalf("%d checkpoints and %d records are kept", len(files), state.Msgs)
	}
	testenv.Check(c.t, os.WriteFile(files[1], []byte("{damaged"), 0o600))
	stop := c.dispatcher()
	c.expectCursor("4")
	testenv.Check(c.t, stop())
	for _, file := range c.checkpointFiles() {
		testenv.Check(c.t, os.Remove(file))
	}
	if err := New(c.config).Run(t.Context()); !errors.Is(err, eventlog.ErrTrimmed) {
		t.Errorf("with no checkpoint for a trimmed log, got %v", err)
	}
}

// foreignLake is the tables of a lake that Millrace has not set up.
type foreignLake []assets.Asset

func (foreignLake) ReadCatalog(context.Context, string, func(*catalog.Catalog) error) error {
	return nil
}

func (l foreignLake) Tables(context.Context, string) ([]assets.Asset, error) { return l, nil }

func TestAnEmptyLogBesideAUsedLakeNeedsConsent(t *testing.T) {
	c := newCluster(t)
	c.terms(6, 7)
	c.replaceNATS()
	// A restore may have copied the older checkpoint last.
	if later := time.Now().Add(time.Hour); os.Chtimes(c.checkpointFiles()[0], later, later) != nil {
		t.Fatal("the checkpoint cannot be touched")
	}
	// The cursor alone shows that the workspace was in use, since no node writes a lake.
	for _, tables := range []foreignLake{nil, {assets.NewTable(assets.Lake, "main", "main", "t")}} {
		c.config.Lakes = &ownership.Lakes{Settings: &settings.Settings{Lakes: map[string]settings.Lake{"main": {}}}, Catalogs: tables}
		if err := New(c.config).Run(t.Context()); !errors.Is(err, ErrEmptyLog) {
			t.Fatalf("got %v", err)
		}
	}
	for _, c.config.AcceptEmptyLog = range []bool{true, false} {
		stop := c.dispatcher()
		c.expectCursor("7")
		testenv.Check(c.t, stop())
	}
}

func TestALogThatLostItsTailYieldsToTheCheckpoint(t *testing.T) {
	c := newCluster(t)
	c.terms(1, 2)
	config := testenv.Must(c.js.Stream(t.Context(), streams.Name("w", "log"))).CachedInfo().Config
	c.replaceNATS()
	testenv.Must(c.js.CreateStream(t.Context(), config))
	for _, value := range []int{2, 3} {
		stop := c.dispatcher()
		c.expectCursor(strconv.Itoa(value))
		c.setCursor(value + 1)
		testenv.Check(c.t, stop())
	}
}

func TestAStandbyTakesOverAndPublishesWhatWasDecided(t *testing.T) {
	c := newCluster(t)
	stop := c.dispatcher()
	c.deploy(nodes(3))
	standby := New(c.config)
	c.background(standby.Run)
	request := c.request(nodes(3)...)
	select {
	case <-standby.Leading():
		t.Fatal("two dispatchers lead")
	default:
	}
	// As if the leader had died between its decisions and their publication.
	testenv.Check(c.t, errors.Join(c.js.DeleteStream(t.Context(), streams.Name("w", "jobs")), stop()))
	c.worker("a", 2, succeed)
	for _, r := range c.await(request) {
		if r.Status != jobs.StatusSucceeded || r.Attempts != 1 {
			t.Errorf("a run is %+v", r)
		}
	}
}

func TestALeaderWhoseAppendIsRefusedReadsTheLogAgain(t *testing.T) {
	c := newCluster(t)
	c.dispatcher()
	c.deploy(nodes(2))
	log := testenv.Must(eventlog.Open(t.Context(), c.js, "w", c.config.Folders.Bodies))
	rival := events.Record{Events: []events.Event{{StateSet: &events.StateSet{Script: "s0", Value: json.RawMessage("5")}}}}
	testenv.Check(c.t, log.Append(t.Context(), rival, testenv.Must(log.Last(t.Context()))))
	request := c.request(nodes(2)[1])
	c.expectCursor("5")
	if runs := c.runs(request); len(runs) != 1 {
		t.Errorf("the request has the runs %+v", runs)
	}
}

func TestALogThatIsNearlyFullIsSavedAndEmptiedAtTheStartOfATerm(t *testing.T) {
	c := newCluster(t)
	c.terms(1, 2)
	stream := testenv.Must(c.js.Stream(t.Context(), streams.Name("w", "log")))
	config, last := stream.CachedInfo().Config, stream.CachedInfo().State.LastSeq
	config.MaxBytes = int64(stream.CachedInfo().State.Bytes) + 10
	testenv.Must(c.js.UpdateStream(t.Context(), config))
	c.dispatcher()
	c.expectCursor("2")
	if info := testenv.Must(stream.Info(t.Context())); info.State.FirstSeq != last+1 || info.Config.MaxBytes != config.MaxBytes {
		t.Errorf("the log starts at %d, not %d, and may take %d bytes", info.State.FirstSeq, last+1, info.Config.MaxBytes)
	}
}

func TestAFleetFinishesAClaimThatWasCutShortAfterItsLogWasRenamed(t *testing.T) {
	c := newCluster(t)
	c.terms(1)
	log := testenv.Must(eventlog.Open(t.Context(), c.js, "w", c.config.Folders.Bodies))
	testenv.Check(c.t, log.Rename(t.Context(), uuid.New(), log.ID()))
	c.dispatcher()
	c.expectCursor("1")
}

func TestTwoDispatchersStartOneRunForEachTick(t *testing.T) {
	c := newCluster(t)
	stop := c.dispatcher()
	c.submit(events.Event{Deployed: &events.Deployed{Plan: events.Plan{
		Deployment: "d", Nodes: nodes(1), Schedules: []events.Schedule{{Path: "often", Script: "s0", Cron: "* * * * * *", Timezone: "UTC"}},
	}}})
	c.dispatcher()
	var mu sync.Mutex
	ticks := map[int64]string{}
	c.worker("a", 2, func(_ context.Context, a events.Assignment) *jobs.Failure {
		mu.Lock()
		defer mu.Unlock()
		if other, seen := ticks[a.ScheduledFor.Unix()]; seen {
			t.Errorf("the tick of %s started %s and %s", a.ScheduledFor, other, a.Run)
		}
		ticks[a.ScheduledFor.Unix()] = a.Run
		return nil
	})
	count := func() int { mu.Lock(); defer mu.Unlock(); return len(ticks) }
	testenv.Eventually(t, "two ticks have run", func() bool { return count() >= 2 })
	testenv.Check(c.t, stop())
	before := count()
	testenv.Eventually(t, "two more have", func() bool { return count() >= before+2 })
}

func TestAJobThatComesAgainWhileItsWorkerIsHeardFromIsNotLost(t *testing.T) {
	c, request := withRequest(t, 1, time.Hour)
	held := c.grab()
	c.submit(claimOf(held))
	testenv.Must(c.client.Call(t.Context(), leader.Call{Heartbeat: &leader.Heartbeat{Worker: "by hand", Installation: c.config.Installation, Running: []jobs.Attempt{held.Job.Attempt}}}))
	if err := c.client.Submit(t.Context(), events.Event{Lost: &events.Lost{Attempt: held.Job.Attempt, Message: held.Message}}); !errors.Is(err, status.ErrTaken) {
		t.Fatalf("the report of a loss gave %v", err)
	}
	c.submit(events.Event{Finished: &events.Finished{Attempt: held.Job.Attempt}})
	if r := c.await(request)[0]; r.Status != jobs.StatusSucceeded || r.Attempts != 1 {
		t.Errorf("the run is %+v", r)
	}
}
