package operations

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestAFullRefreshLooksAtAllThatItsExtractorsFeed(t *testing.T) {
	extractor := func(header, more string) []byte {
		return []byte("# pipeline\n" + header + "\nimport wmill\ndef main():\n    wmill.write_s3_file('s3:///in.csv', b'')\n    " + more)
	}
	loader := func(name, options string) []byte {
		return []byte("-- pipeline\n-- materialize ducklake://main/" + name + " " + options + "\nFROM 's3:///in.csv'")
	}
	for _, c := range []struct {
		file    string
		content []byte
		want    string
	}{
		{"f/q/other.sql", loader("other", "append"), "allowed"},
		{"f/q/other.sql", loader("other", "key=id"), "allowed"},
		{"f/q/other.sql", loader("other", "key=id history"), "rebuilding that table would discard its history"},
		{"f/q/other.sql", loader("other", "append\n-- partitioned daily"), "partitions that get no page"},
		{"f/q/second.py", extractor("", ""), "the batches of f/q/second"},
		{"f/p/second.py", extractor("", ""), "allowed"},
		{"f/p/fetch.py", extractor("# volume: dlt .dlt", ""), "keeps a cursor in its volume"},
	} {
		files := map[string][]byte{"f/p/fetch.py": extractor("", "wmill.set_state(1)"), "f/p/load.sql": loader("t", "append")}
		files[c.file] = c.content
		d := deploy.Compile(files, testenv.Must(settings.Load(t.TempDir(), "")))
		expect(t, "allowed", testenv.Must(planRun(d, api.RunRequest{Folder: "p", FullRefresh: true}, day1)).checkRefresh(), c.want)
	}
}

func TestAReplayRebuildsFromWhatTheTableHasTaken(t *testing.T) {
	load := func(status jobs.Status, stamp string, pages ...string) jobs.Run {
		run := jobs.Run{Status: status, QueuedAt: day1, Inputs: jobs.Inputs{Version: &jobs.Version{Stamp: stamp}, Refresh: &jobs.Refresh{}}}
		for _, page := range pages {
			run.Refresh.Pages = append(run.Refresh.Pages, jobs.Page{Version: jobs.Version{Stamp: page}})
		}
		return run
	}
	loads := []jobs.Run{
		load(jobs.StatusSucceeded, "old"), load(jobs.StatusFailed, "y", "x", "y"), load(jobs.StatusSucceeded, "b", "a", "b"),
		load(jobs.StatusSkipped, "bad"), load(jobs.StatusSucceeded, "c"),
	}
	for refresh, want := range map[bool]string{true: "[a b c]", false: "[a b bad c]"} {
		replay, err := planReplay(pipeline(t, "append").Scripts["f/p/load"], loads, api.ReplayRequest{Since: day1, FullRefresh: refresh})
		var stamps []string
		for _, inputs := range replay.Inputs {
			stamps = append(stamps, inputs.Version.Stamp)
		}
		expect(t, fmt.Sprint(stamps), err, want)
	}
	for i := range loads {
		loads[i].ID, loads[i].QueuedAt = fmt.Sprint(i), day1.AddDate(0, 0, i)
	}
	if got := countDiscarded(loads, []string{"2", "4"}); got != (discarded{inputs: 3, since: loads[2].QueuedAt, refreshed: true}) {
		t.Errorf("a restore to before the refresh discarded %+v", got)
	}
}
