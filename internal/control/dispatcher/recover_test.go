package dispatcher

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/protocol/eventlog"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func (c *cluster) setCursor(value int) {
	c.submit(events.Event{StateSet: &events.StateSet{Script: "s0", Value: json.RawMessage(strconv.Itoa(value))}})
}

func (c *cluster) expectCursor(want string) {
	c.t.Helper()
	if got := must(c.client.Call(c.t.Context(), leader.Call{CursorOf: "s0"})).Cursor; string(got) != want {
		c.t.Fatalf("the cursor is %s, want %s", got, want)
	}
}

// terms leads once for each value, which it sets as the cursor.
func (c *cluster) terms(values ...int) {
	for _, value := range values {
		stop := c.dispatcher()
		c.deploy(nodes(1))
		c.setCursor(value)
		if err := stop(); err != nil {
			c.t.Fatal(err)
		}
	}
}

func (c *cluster) checkpointFiles() []string {
	return must(filepath.Glob(filepath.Join(c.dataDir, c.config.Folders.Checkpoints.Prefix, "*.json")))
}

func TestTheLogIsTrimmedBehindTwoCheckpointsAndTheOlderOneServes(t *testing.T) {
	c := newCluster(t)
	c.terms(1, 2, 3, 4)
	files := c.checkpointFiles()
	state := must(must(c.js.Stream(t.Context(), streams.Name("w", "log"))).Info(t.Context())).State
	if len(files) != 2 || state.Msgs != 3 {
		t.Fatalf("%d checkpoints and %d records are kept", len(files), state.Msgs)
	}
	if err := os.WriteFile(files[1], []byte("{damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	stop := c.dispatcher()
	c.expectCursor("4")
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	for _, file := range c.checkpointFiles() {
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
	}
	if err := New(c.config).Run(t.Context()); !errors.Is(err, eventlog.ErrTrimmed) {
		t.Errorf("with no checkpoint for a trimmed log, got %v", err)
	}
}

func TestAnEmptyLogBesideAUsedLakeNeedsConsent(t *testing.T) {
	c := newCluster(t)
	c.terms(6, 7)
	c.replaceNATS()
	// A restore may have copied the older checkpoint last.
	if later := time.Now().Add(time.Hour); os.Chtimes(c.checkpointFiles()[0], later, later) != nil {
		t.Fatal("the checkpoint cannot be touched")
	}
	// The cursor alone shows that the workspace was in use, since no node writes a lake.
	for _, hasTables := range []bool{false, true} {
		c.config.LakeUsed = func(context.Context) (bool, error) { return hasTables, nil }
		if err := New(c.config).Run(t.Context()); !errors.Is(err, ErrEmptyLog) {
			t.Fatalf("got %v", err)
		}
	}
	for _, c.config.AcceptEmptyLog = range []bool{true, false} {
		stop := c.dispatcher()
		c.expectCursor("7")
		if err := stop(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestALogThatLostItsTailYieldsToTheCheckpoint(t *testing.T) {
	c := newCluster(t)
	c.terms(1, 2)
	config := must(c.js.Stream(t.Context(), streams.Name("w", "log"))).CachedInfo().Config
	c.replaceNATS()
	must(c.js.CreateStream(t.Context(), config))
	for _, value := range []int{2, 3} {
		stop := c.dispatcher()
		c.expectCursor(strconv.Itoa(value))
		c.setCursor(value + 1)
		if err := stop(); err != nil {
			t.Fatal(err)
		}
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
	if err := errors.Join(c.js.DeleteStream(t.Context(), streams.Name("w", "jobs")), stop()); err != nil {
		t.Fatal(err)
	}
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
	log := must(eventlog.Open(t.Context(), c.js, "w", c.config.Folders.Bodies))
	rival := events.Record{Events: []events.Event{{StateSet: &events.StateSet{Script: "s0", Value: json.RawMessage("5")}}}}
	if err := log.Append(t.Context(), rival, must(log.Last(t.Context()))); err != nil {
		t.Fatal(err)
	}
	request := c.request(nodes(2)[1])
	c.expectCursor("5")
	if runs := c.runs(request); len(runs) != 1 {
		t.Errorf("the request has the runs %+v", runs)
	}
}

func TestASweepKeepsWhatIsLiveOrUnresolved(t *testing.T) {
	c := newCluster(t)
	stop := c.dispatcher()
	c.deploy(nodes(2))
	c.worker("a", 1, func(_ context.Context, a events.Assignment) *jobs.Failure {
		if a.Script == "s0" {
			return nil
		}
		return jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	})
	runs := c.await(c.request(nodes(2)...))
	folders, ctx := c.config.Folders, t.Context()
	stays := map[string]bool{
		folders.Logs.Prefix + storage.LogName(runs[0].ID, 1): false, folders.Logs.Prefix + storage.LogName(runs[1].ID, 1): true,
		folders.Deployments.Prefix + "d": true, folders.Deployments.Prefix + "old": false,
		folders.Versions.Prefix + "in/a.csv": false, folders.Batches.Prefix + time.Now().UTC().AddDate(0, 0, -2).Format("2006-01-02T15") + "/part": false,
		folders.Values.Prefix + "variables/v": true, "a user's file": true,
	}
	old := time.Now().Add(-48 * time.Hour)
	for key := range stays {
		if err := errors.Join(storage.WriteAll(ctx, folders.Logs.Store, key, nil), os.Chtimes(filepath.Join(c.dataDir, key), old, old)); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(stop(), folders.Checkpoints.Delete(ctx, sweptMarker)); err != nil {
		t.Fatal(err)
	}
	c.config.Retention = time.Nanosecond
	c.dispatcher()
	testenv.Eventually(t, "the sweep is done", func() bool { _, err := folders.Checkpoints.Get(ctx, sweptMarker); return err == nil })
	for key, want := range stays {
		if _, err := folders.Logs.Store.Stat(ctx, key); (err == nil) != want {
			t.Errorf("%s: kept should be %v, but got %v", key, want, err)
		}
	}
	if left := c.runs(""); len(left) != 1 || left[0].ID != runs[1].ID {
		t.Errorf("history holds %+v", left)
	}
}

func TestALogThatIsNearlyFullIsSavedAndEmptiedAtTheStartOfATerm(t *testing.T) {
	c := newCluster(t)
	c.terms(1, 2)
	stream := must(c.js.Stream(t.Context(), streams.Name("w", "log")))
	config, last := stream.CachedInfo().Config, stream.CachedInfo().State.LastSeq
	config.MaxBytes = int64(stream.CachedInfo().State.Bytes) + 10
	must(c.js.UpdateStream(t.Context(), config))
	c.dispatcher()
	c.expectCursor("2")
	if info := must(stream.Info(t.Context())); info.State.FirstSeq != last+1 || info.Config.MaxBytes != config.MaxBytes {
		t.Errorf("the log starts at %d, not %d, and may take %d bytes", info.State.FirstSeq, last+1, info.Config.MaxBytes)
	}
}

func TestAFleetFinishesAClaimThatWasCutShortAfterItsLogWasRenamed(t *testing.T) {
	c := newCluster(t)
	c.terms(1)
	log := must(eventlog.Open(t.Context(), c.js, "w", c.config.Folders.Bodies))
	if err := log.Rename(t.Context(), uuid.New(), log.ID()); err != nil {
		t.Fatal(err)
	}
	c.dispatcher()
	c.expectCursor("1")
}
