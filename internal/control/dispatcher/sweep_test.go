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

func TestASweepGoesByTheRetentionAndSparesTheVersionsOfAHeldInbox(t *testing.T) {
	c := newCluster(t)
	stop, s, ctx := c.dispatcher(), c.config.Folders, t.Context()
	object, loader := must(assets.Parse("s3:///in.csv")), nodes(1)
	loader[0].Triggers = []assets.Asset{object}
	c.deploy(loader)
	c.worker("a", 1, func(context.Context, events.Assignment) *jobs.Failure {
		return jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	})
	for _, name := range []string{"held", "waiting"} {
		c.submit(events.Event{ManualWriteFinished: &events.ManualWriteFinished{ID: name, Run: name, Versions: []jobs.Version{{Asset: object, Stamp: name, Copy: s.Versions.Prefix + name}}}})
	}
	testenv.Eventually(t, "a run blocks the inbox", func() bool { runs := c.runs(""); return len(runs) > 0 && runs[0].Blocking })

	type fate struct {
		days  int
		stays bool
	}
	fates := map[string]fate{s.Versions.Prefix + "held": {31, true}, s.Versions.Prefix + "waiting": {31, true}, s.UnreferencedVersions.Prefix + "old": {2, false}, s.UnreferencedVersions.Prefix + "new": {0, true}}
	fates[s.Uploads.Prefix+"again"], fates[s.Uploads.Prefix+"again"+storage.ReuploadSuffix] = fate{31, true}, fate{0, true}
	for _, folder := range []storage.Folder{s.Versions, s.Logs, s.Uploads, s.Bodies, s.Deployments} {
		fates[folder.Prefix+"old"], fates[folder.Prefix+"new"] = fate{31, false}, fate{29, true}
	}
	for key, f := range fates {
		then := time.Now().AddDate(0, 0, -f.days)
		if err := errors.Join(storage.WriteAll(ctx, s.Logs.Store, key, nil), os.Chtimes(filepath.Join(c.dataDir, key), then, then)); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(stop(), s.Checkpoints.Delete(ctx, sweptMarker)); err != nil {
		t.Fatal(err)
	}
	c.dispatcher()
	testenv.Eventually(t, "the sweep is done", func() bool { _, err := s.Checkpoints.Get(ctx, sweptMarker); return err == nil })
	for key, f := range fates {
		if _, err := s.Logs.Store.Stat(ctx, key); (err == nil) != f.stays {
			t.Errorf("%s: kept should be %v, but got %v", key, f.stays, err)
		}
	}
}
