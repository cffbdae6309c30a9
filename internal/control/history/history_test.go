package history_test

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func run(id, script string, status jobs.Status, day int) jobs.Run {
	return jobs.Run{ID: id, Script: script, Status: status, QueuedAt: epoch.AddDate(0, 0, day), Position: uint64(day), Requests: []string{"r"}}
}

func eachDatabase(t *testing.T, test func(t *testing.T, h, neighbour *history.History)) {
	for name, location := range map[string]string{"sqlite": filepath.Join(t.TempDir(), "it's a ?#%.sqlite"), "postgres": testenv.Postgres(t)} {
		t.Run(name, func(t *testing.T) {
			open := func(workspace string) *history.History {
				h := testenv.Must(history.Open(t.Context(), location, workspace))
				testenv.Check(t, h.Migrate(t.Context()))
				t.Cleanup(func() { _ = h.Close() })
				return h
			}
			h := open("w")
			odd := run("ab-1", "f/é/a", jobs.StatusFailed, 1)
			odd.Result = json.RawMessage(`"\u0000 and ` + "\xff" + `"`)
			all := []jobs.Run{odd, run("ab-2", "f/é/a", jobs.StatusSucceeded, 2), run("cd-3", "f/éa/b", jobs.StatusFailed, 3), run("ef-4", "f/é/c", jobs.StatusQueued, 4)}
			testenv.Check(t, h.Write(t.Context(), all, []string{"r"}))
			test(t, h, open("neighbour"))
		})
	}
}

func expect(t *testing.T, want string) func([]jobs.Run, error) {
	return func(runs []jobs.Run, err error) {
		t.Helper()
		var ids []string
		for _, r := range runs {
			ids = append(ids, r.ID)
		}
		if got := strings.Join(ids, " "); got != want || err != nil {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

func TestQueries(t *testing.T) {
	eachDatabase(t, func(t *testing.T, h, neighbour *history.History) {
		ctx := t.Context()
		expect(t, "ef-4 ab-2 ab-1")(h.List(ctx, history.Filter{Script: "f/é"}))
		expect(t, "cd-3")(h.List(ctx, history.Filter{Status: jobs.StatusFailed, Limit: 1}))
		expect(t, "cd-3 ef-4")(h.Changed(ctx, "r", 2))
		expect(t, "")(h.Changed(ctx, "other", 0))
		expect(t, "")(neighbour.List(ctx, history.Filter{}))
		for prefix, want := range map[string]string{"cd": "cd-3", "ab-2": "ab-2", "ab": "", "%": "", "zz": ""} {
			if got, err := h.Find(ctx, prefix); got.ID != want || (want == "") != errors.Is(err, history.ErrNoRun) {
				t.Errorf("%q finds %q (%v)", prefix, got.ID, err)
			}
		}
	})
}

func TestAReplayedRecordDoesNotUndoANewerOne(t *testing.T) {
	eachDatabase(t, func(t *testing.T, h, _ *history.History) {
		testenv.Check(t, h.Write(t.Context(), []jobs.Run{run("ab-2", "f/é/a", jobs.StatusRunning, 1)}, []string{"r"}))
		expect(t, "ab-2")(h.List(t.Context(), history.Filter{Status: jobs.StatusSucceeded}))
	})
}

func TestExpiryKeepsUnresolvedFailuresAndLiveRuns(t *testing.T) {
	eachDatabase(t, func(t *testing.T, h, _ *history.History) {
		hook := run("gh-0", "f/é/a", jobs.StatusFailed, 0)
		hook.Call = &jobs.Batch{}
		testenv.Check(t, h.Write(t.Context(), []jobs.Run{hook}, nil))
		testenv.Check(t, h.Expire(t.Context(), time.Now().Add(time.Hour), []string{"ef-4"}))
		expect(t, "ef-4 cd-3 gh-0")(h.List(t.Context(), history.Filter{}))
		if found, err := h.HasRequest(t.Context(), "r"); found || err != nil {
			t.Errorf("the request is still known (%v)", err)
		}
	})
}

func TestAnEarlierLoadersWebhooksComeWithTheRunThatTheirReceiptNames(t *testing.T) {
	eachDatabase(t, func(t *testing.T, h, _ *history.History) {
		var runs []jobs.Run
		// They were accepted at one moment, and the last was loaded by a script with another target.
		for i, id := range []string{"z", "y", "x", "w"} {
			r := run(id, "f/old", jobs.StatusSucceeded, 5)
			r.Call, r.Cascade, r.Hash = &jobs.Batch{}, uint64(i), "abbc"[i:i+1]
			runs = append(runs, r)
		}
		testenv.Check(t, h.Write(t.Context(), runs, nil))
		expect(t, "z y x")(h.RunsWithVersions(t.Context(), "f/new", "z", "y"))
	})
}

func TestAFailedRequestOutlastsTheRetentionWhichThenCountsFromItsRetry(t *testing.T) {
	eachDatabase(t, func(t *testing.T, h, _ *history.History) {
		ctx, hook, lookalike := t.Context(), run("gh-0", "f/hook", jobs.StatusFailed, 0), run("ij-5", "f/other", jobs.StatusFailed, 5)
		hook.Call, hook.Unloaded, lookalike.Args = &jobs.Batch{}, true, jobs.Args{"unloaded": []byte("true")}
		testenv.Check(t, h.Write(ctx, []jobs.Run{hook, lookalike}, nil))
		testenv.Check(t, h.Expire(ctx, epoch.AddDate(0, 0, 9), nil))
		found, err := h.UnloadedRequests(ctx)
		expect(t, "gh-0")(append(found["f/hook"], found["f/other"]...), err)

		hook.Status, hook.Unloaded, hook.FinishedAt, hook.Position = jobs.StatusSucceeded, false, epoch.AddDate(0, 0, 10), 10
		testenv.Check(t, h.Write(ctx, []jobs.Run{hook}, nil))
		for i, want := range []string{"gh-0", ""} {
			testenv.Check(t, h.Expire(ctx, epoch.AddDate(0, 0, 9+2*i), nil))
			expect(t, want)(h.List(ctx, history.Filter{Status: jobs.StatusSucceeded}))
		}
	})
}
