package dispatcher

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// fate is an object's age, and whether a sweep keeps it.
type fate struct {
	days  int
	stays bool
}

// expectSweep writes the objects, and restarts the dispatcher with a sweep due.
func (c *cluster) expectSweep(stop func() error, retention time.Duration, fates map[string]fate) {
	s, ctx := c.config.Folders, c.t.Context()
	for key, f := range fates {
		then := time.Now().AddDate(0, 0, -f.days)
		testenv.Check(c.t, errors.Join(storage.WriteAll(ctx, s.Logs.Store, key, nil), os.Chtimes(filepath.Join(c.dataDir, key), then, then)))
	}
	testenv.Check(c.t, errors.Join(stop(), s.Checkpoints.Delete(ctx, sweptMarker)))
	c.config.Retention = retention
	c.dispatcher()
	testenv.Eventually(c.t, "the sweep is done", func() bool { _, err := s.Checkpoints.Get(ctx, sweptMarker); return err == nil })
	for key, f := range fates {
		if _, err := s.Logs.Store.Stat(ctx, key); (err == nil) != f.stays {
			c.t.Errorf("%s: kept should be %v, but got %v", key, f.stays, err)
		}
	}
}

func TestASweepGoesByTheRetentionAndSparesTheVersionsOfABlockedInbox(t *testing.T) {
	c := newCluster(t)
	stop, s := c.dispatcher(), c.config.Folders
	object, loader := testenv.Must(assets.Parse("s3:///in.csv")), nodes(1)
	loader[0].Triggers = []assets.Asset{object}
	c.deploy(loader)
	c.worker("a", 1, func(context.Context, events.Assignment) *jobs.Failure {
		return jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	})
	for _, name := range []string{"held", "waiting"} {
		c.submit(events.Event{ManualWriteFinished: &events.ManualWriteFinished{ID: name, Run: name, Versions: []jobs.Version{{Asset: object, Stamp: name, Copy: s.Versions.Prefix + name}}}})
	}
	testenv.Eventually(t, "a run blocks the inbox", func() bool { runs := c.runs(""); return len(runs) > 0 && runs[0].Blocking })

	fates := map[string]fate{s.Versions.Prefix + "held": {31, true}, s.Versions.Prefix + "waiting": {31, true}, s.UnreferencedVersions.Prefix + "old": {2, false}, s.UnreferencedVersions.Prefix + "new": {0, true}}
	fates[s.Uploads.Prefix+"again"], fates[s.Uploads.Prefix+"again"+storage.ReuploadSuffix] = fate{31, true}, fate{0, true}
	for days, f := range map[int]fate{-3: {17, false}, 0: {40, true}} {
		fates[s.MessageIDs.Prefix+time.Now().UTC().AddDate(0, 0, days).Format(time.DateOnly)+"/segment"] = f
	}
	for _, folder := range []storage.Folder{s.Versions, s.Logs, s.Uploads, s.Bodies, s.Deployments} {
		fates[folder.Prefix+"old"], fates[folder.Prefix+"new"] = fate{31, false}, fate{29, true}
	}
	c.expectSweep(stop, c.config.Retention, fates)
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
	s, stays, goes := c.config.Folders, fate{2, true}, fate{2, false}
	c.expectSweep(stop, time.Nanosecond, map[string]fate{
		s.Logs.Prefix + storage.LogName(runs[0].ID, 1): goes, s.Logs.Prefix + storage.LogName(runs[1].ID, 1): stays,
		s.Deployments.Prefix + "d": stays, s.Deployments.Prefix + "old": goes,
		s.Versions.Prefix + "in/a.csv": goes, s.Batches.Prefix + time.Now().UTC().AddDate(0, 0, -2).Format("2006-01-02T15") + "/part": goes,
		s.Values.Prefix + "variables/v": stays, "a user's file": stays,
	})
	if left := c.runs(""); len(left) != 1 || left[0].ID != runs[1].ID {
		t.Errorf("history holds %+v", left)
	}
}
