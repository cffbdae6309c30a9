package test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestCheckingAQueryTakesNoneOfTheDispatchersMemoryByAnyRoute(t *testing.T) {
	// DuckDB works out a table function's arguments while it binds.
	greedy := table("greedy", "", "FROM range(strlen(repeat(repeat('x', 1 << 20), 1000)) // 1_000_000_000)")
	f := newFleet(t, files{"f/p/greedy.sql": greedy, "f/q/plain.sql": table("plain", "", "SELECT 1 AS id")})
	lineage := newReceiver(t)
	f.config += fmt.Sprintf("lineage: {url: %q}\n", lineage.URL)
	dispatcher := f.dispatcher()
	expectSmall := func(after string) {
		t.Helper()
		if peak := peakMiB(dispatcher); peak > 500 {
			t.Fatalf("%s took the dispatcher to %d MiB", after, peak)
		}
	}
	f.ok("deploy")
	expectSmall("a deploy")

	reader := f.site(strings.Fields(f.ok("tokens", "create", "reader", "--scope", "read"))[0])
	for route, body := range map[string]any{
		"POST /deployments":                      api.DeployRequest{CheckOnly: true, Files: map[string][]byte{"f/p/greedy.sql": []byte(greedy)}},
		"POST /drafts/check":                     api.Draft{File: "f/p/greedy.sql", Text: greedy},
		"GET /pipelines/graph?folder=p":          nil,
		"GET /pipelines/docs?folder=p":           nil,
		"GET /pipelines/problems":                nil,
		"GET /assets?uri=ducklake://main/greedy": nil,
	} {
		reader.request(route, asJSON(body)).is(http.StatusOK)
		expectSmall(route)
	}
	f.worker("w", "default")
	f.ok("pipeline", "run", "q")
	testenv.Eventually(t, "the run's lineage has its columns", func() bool {
		return len(lineage.with(`"eventType":"COMPLETE"`, `"fields":[{"name":"id","type":"INTEGER"}]`)) > 0
	})
	expectSmall("lineage")
}

// cpuTicks is how long a process has run in user mode, in hundredths of a second.
func cpuTicks(pid int) (ticks int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(string(stat)); len(fields) > 13 {
		_, _ = fmt.Sscan(fields[13], &ticks)
	}
	return ticks
}

func TestACrashWhileAQueryIsCheckedCostsOnlyThatCheck(t *testing.T) {
	f := newFleet(t, files{
		"f/p/a.sql": table("a", "", "FROM range(levenshtein(repeat('a', 1 << 20), repeat('b', 1 << 20)))"),
		"f/p/b.sql": table("b", "", "SELECT wrong FROM range(1)"),
	})
	dispatcher := f.dispatcher()
	deploy := f.start("deploy")
	testenv.Eventually(t, "the deploy ends", func() bool {
		for _, pid := range children(t, dispatcher, "dispatcher") {
			// Only the endless expression keeps an engine busy for so long.
			if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(line), "sandbox") && cpuTicks(pid) > 50 {
				_ = syscall.Kill(pid, syscall.SIGSEGV)
			}
		}
		return deploy.hasExited()
	})
	deploy.expectExit(1).says("f/p/a.sql:1", "the query was not checked: the DuckDB engine died", "f/p/b.sql", `"wrong"`)
	if status, _ := f.get(f.address, "/readyz"); status != http.StatusOK || strings.Count(dispatcher.stderr.String(), `"leading"`) != 1 {
		t.Errorf("the dispatcher answers %d: %s", status, dispatcher)
	}
}
