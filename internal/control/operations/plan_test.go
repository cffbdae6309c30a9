package operations

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

var day1 = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// pipeline compiles an extractor with a disabled schedule, and a loader with the given options.
func pipeline(t *testing.T, options string) *deploy.Deployment {
	config := testenv.Must(settings.Load(t.TempDir(), ""))
	return deploy.Compile(map[string][]byte{
		"f/p/fetch.py":            []byte("# pipeline\nimport wmill\ndef main(a: int, b: int):\n    wmill.write_s3_file('s3:///in.csv', b'')"),
		"f/p/fetch.schedule.yaml": []byte("script_path: f/p/fetch\nschedule: '@daily'\nenabled: false\nargs: {a: 1, b: 1}"),
		"f/p/load.sql":            []byte("-- pipeline\n-- materialize ducklake://main/t " + options + "\nFROM 's3:///in.csv'"),
	}, config)
}

// expect wants the text in the refusal, with its problems, if there is one, and otherwise exactly got.
func expect(t *testing.T, got string, err error, want string) {
	t.Helper()
	problems, _ := errors.AsType[diagnostic.List](err)
	if refusal := fmt.Sprint(err, []diagnostic.Diagnostic(problems)); err != nil && !strings.Contains(refusal, want) || err == nil && got != want {
		t.Errorf("got %q and %s, want %q", got, refusal, want)
	}
}

func TestPlanningARun(t *testing.T) {
	d := pipeline(t, "\n-- partitioned daily")
	argument := func(name string) []api.Argument {
		return []api.Argument{{Script: "fetch", Name: name, Value: []byte("2")}}
	}
	for want, request := range map[string]api.RunRequest{
		"fetch root=true map[a:1 b:2]; load root=false map[] 2026-01-01; ": {Args: argument("b")},
		"load root=true map[] 2025-05-05; ":                                {From: "load", Partition: "2025-05-05"},
		`has no parameter "c"`:                                             {Args: argument("c")},
		"is not among the nodes that would run":                            {From: "load", Args: argument("b")},
		"give --partition a key of this script":                            {Partition: "May"},
	} {
		request.Folder = "p"
		p, err := planRun(d, request, day1)
		got := ""
		for i := 0; err == nil && i < len(p.scripts); i++ {
			node := p.event.Nodes[i]
			got += fmt.Sprintf("%s root=%t %s", path.Base(node.Script), node.Root, node.Args)
			for _, partition := range node.Partitions {
				got += " " + partition.Key
			}
			got += "; "
		}
		expect(t, got, err, want)
	}
}

func TestAFullRefreshThatWouldLoseDataIsRefused(t *testing.T) {
	for _, c := range []struct{ options, from, want string }{
		{"", "load", "allowed"},
		{"append", "", "allowed"},
		{"append", "load", "would discard all batches but the last"},
		{"key=id history", "", "would discard its history"},
		{"\n-- partitioned daily", "", "would discard its other partitions"},
	} {
		p := testenv.Must(planRun(pipeline(t, c.options), api.RunRequest{Folder: "p", From: c.from, FullRefresh: true}, day1))
		expect(t, "allowed", p.checkRefresh(), c.want)
		p.event.Force = true
		expect(t, "allowed", p.checkRefresh(), "allowed")
		p.event.Force, p.event.Absent = false, p.deployment.Scripts["f/p/load"].Writes
		expect(t, "allowed", p.checkRefresh(), "allowed")
	}
}

func TestPlanningAReplay(t *testing.T) {
	// An earlier replay has loaded the version a again.
	var loads []jobs.Run
	for i, stamp := range []string{"a", "b", "c", "a"} {
		loads = append(loads, jobs.Run{QueuedAt: day1.AddDate(0, 0, i), Inputs: jobs.Inputs{Version: &jobs.Version{Stamp: stamp}}})
	}
	for _, c := range []struct {
		options string
		since   int
		refresh bool
		want    string
	}{
		{"append", 1, false, "b force=false; c force=false; "},
		{"key=id", 1, false, "b force=true; c force=true; "},
		{"", 0, false, "c force=true; "},
		{"append", 0, true, "a force=false; b force=false; c force=false; "},
		{"append", 1, true, "would discard the 1 versions before --since"},
		{"append", 3, false, "has no kept version"},
	} {
		replay, err := planReplay(pipeline(t, c.options).Scripts["f/p/load"], loads, api.ReplayRequest{Since: day1.AddDate(0, 0, c.since), FullRefresh: c.refresh})
		got := ""
		for _, inputs := range replay.Inputs {
			got += fmt.Sprintf("%s force=%t; ", inputs.Version.Stamp, inputs.Force)
		}
		expect(t, got, err, c.want)
	}
}
