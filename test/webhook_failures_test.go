package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestATableIsStaleUntilItsFailedRequestsAreLoadedInTheirTurnOrSkipped(t *testing.T) {
	t.Parallel()
	strategies := map[string]string{"log": "append", "rebuilt": "append", "latest": "key=id", "versions": "key=id history", "parts": "append\n-- partitioned dynamic key=\"$.id\""}
	loaders := func(value string) files {
		all := files{}
		for name, options := range strategies {
			all["f/p/"+name+".sql"] = fmt.Sprintf("-- pipeline\n-- on webhook\n-- materialize ducklake://main/%s %s\nSELECT payload->>'id' AS id, %s::INT AS v FROM trigger_events", name, options, value)
		}
		return all
	}
	s := newWorkspace(t, loaders("(payload->>'v')")).serve()
	send := func(route, script, id, value string) answer {
		return s.request("POST /jobs/"+route+"/p/f/p/"+script, asJSON(map[string]string{"id": id, "v": value}))
	}
	first := map[string]string{}
	for name := range strategies {
		send("run", name, "a", "1").is(http.StatusCreated)
		first[name] = send("run", name, "a", "2 kg").is(http.StatusCreated).body
		send("run", name, "b", "3 kg").is(http.StatusCreated)
		send("run", name, "c", "heavy").is(http.StatusCreated)
		send("run_wait_result", name, "d", "9 kg").is(http.StatusUnprocessableEntity)
		send("run_wait_result", name, "a", "4").is(http.StatusOK)
	}
	status := s.currentStatus()
	for name := range strategies {
		fix := printedFix(t, status, "f/p/"+name, api.Stale, "it lacks 3 accepted requests, of which the first failed in run "+first[name][:8])
		contains(t, strings.Join(fix, " "), "pipeline replay f/p/"+name+" --failed")
	}

	s.write(loaders("replace(payload->>'v', ' kg', '')"))
	s.exits(1, "runs", "retry", first["latest"]).says("would overwrite newer rows", "millrace pipeline replay f/p/latest --failed")
	s.ok("runs", "retry", first["log"])
	s.exits(1, "pipeline", "replay", "log", "--failed").says("heavy", "millrace runs skip")
	s.exits(1, "pipeline", "replay", "rebuilt", "--since", "1970-01-01", "--full-refresh")
	for _, name := range []string{"latest", "versions", "parts"} {
		s.request("POST /pipelines/replay", fmt.Sprintf(`{"script": %q, "failed": true}`, name))
	}
	const rows = "(SELECT string_agg(id || v, ',' ORDER BY id, v) FROM %s)"
	var tables []string
	for _, table := range []string{"log", "rebuilt", "parts", "latest", "versions_current"} {
		tables = append(tables, fmt.Sprintf(rows, table))
	}
	s.awaitCell("SELECT concat_ws(' ', "+strings.Join(tables, ", ")+")", "a1,a2,a4,b3 a1,a2,a4,b3 a1,a2,a4,b3 a4,b3 a4,b3")

	testenv.Eventually(t, "each table lacks only the request that is still bad", func() bool {
		return strings.Count(asJSON(s.currentStatus()), "it lacks 1 accepted request") == len(strategies)+1 // The history has a view too.
	})
	contains(t, s.ok("runs", "skip", "log", "--all"), "skipped: 1")
	send("run_wait_result", "parts", "d", "9").is(http.StatusOK)
	testenv.Eventually(t, "all is fresh once the others are skipped", func() bool {
		for name := range strategies {
			s.request("POST /runs/skip", fmt.Sprintf(`{"script": %q}`, name)).is(http.StatusOK)
		}
		return s.currentStatus().OK
	})
	s.request("POST /pipelines/replay", `{"script": "log", "failed": true}`).is(http.StatusNotFound, "no failed request")
}

func TestAnUploadThatIsSentAgainCountsOnceInAnAppendAndWinsUnderAKey(t *testing.T) {
	t.Parallel()
	const loader = "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/%s\n-- $file (s3object)\nFROM read_csv($file)"
	w := newWorkspace(t, files{"f/p/log.sql": fmt.Sprintf(loader, "log append"), "f/p/latest.sql": fmt.Sprintf(loader, "latest key=id"), "x.csv": "id,v\n1,x\n", "y.csv": "id,v\n1,y\n"})
	// No replay has these two.
	w.run("--upload", "log=x.csv")
	w.run("--upload", "log=y.csv")
	s := w.serve()
	for _, v := range []string{"a", "b", "a"} {
		for _, script := range []string{"log", "latest"} {
			s.request("POST /uploads/p/f/p/"+script+"?wait=true&name="+v+".csv", "id,v\n1,"+v+"\n").is(http.StatusOK)
		}
	}
	s.awaitCell("SELECT string_agg(v, '' ORDER BY v) || (SELECT ' ' || v FROM latest) FROM log", "abxy a")
	s.exits(1, "pipeline", "replay", "log", "--since", "1970-01-01", "--full-refresh").says("the rows of 2 inputs")
}
