package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/browser"
)

// openPage fails the test on any error in the console, other than the expected ones.
func openPage(t *testing.T, url string, expected ...string) *browser.Tab {
	t.Helper()
	b := browser.Start(t)
	t.Cleanup(func() {
		for _, text := range b.Close(expected...) {
			t.Errorf("the console has an error: %s", text)
		}
	})
	b.Open(url)
	return b
}

func card(name string) string { return fmt.Sprintf(`[data-node="f/p/%s"]`, name) }

const (
	editor      = ".cm-content"
	ordersQuery = "-- data_test unique id\n-- measure revenue = sum(amount)\n-- dimension city = city\nFROM read_csv('s3:///orders.csv')"
)

func TestAUserRunsAPipelineAndMendsItInTheBrowser(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, files{
		"f/p/fetch.py": "# pipeline\n# tag io\n# retry 2 1s\nimport wmill\n\ndef main(size: int = 1):\n    print('asking the source', flush=True)\n    " + g.python() + `
    wmill.write_s3_file("s3:///orders.csv", b"id,city,amount\n1,Oslo,10\n2,Bergen,20\n2,Bergen,20\n")
    wmill.set_state(12345678901234567890)
    return {"size": size}
`,
		"f/p/orders.sql": table("orders", "", ordersQuery, "s3:///orders.csv"),
		"f/p/total.sql":  table("total", "", "-- freshness 1h\nSELECT sum(amount) AS amount FROM ducklake.main.orders", "orders"),
		"f/p/alone.sql":  table("alone", "", "SELECT 1 AS n"),
	})
	s := w.serve()
	b := openPage(t, s.url)

	b.See(card("fetch"), "not run", "tag io", "retry 2")
	b.See(card("orders"), "replace", "1 test")
	b.See(card("total"), "fresh 1h")
	left := func(name string) string { return "document.querySelector('" + card(name) + "').offsetLeft" }
	b.Until(left("fetch") + " < " + left("orders") + " && " + left("orders") + " < " + left("total"))
	b.Click("button", "Run pipeline")
	b.Click("dialog button", "Run")
	b.See(card("fetch"), "running")
	b.See(card("orders"), "waitingfor fetch")

	b.Click(card("fetch")+" .card-head", "")
	b.Click(".recent", "running")
	b.See(".log", "asking the source")
	g.open()
	b.See("header .status", "succeeded")
	b.See(".log", `"size": 1`)
	b.Click("a", "Timeline")
	b.See(".span", "fetch succeeded", "orders failed")
	b.Until("document.querySelectorAll('.span').length === 4")
	b.Click(".top a", "Graph")
	b.See(card("orders"), "blocked", "the data test unique(id)")
	b.See(card("total"), "skippedupstream orders failed")

	b.Click(card("orders")+" .output a", "")
	b.Click(".tabs a", "Tests")
	b.See(".tests td", "Bergen")
	b.Click("a", "f/p/orders.sql:4")
	b.Fill(editor, strings.Replace(w.read("f/p/orders.sql"), "unique id", "uniq id", 1))
	b.See(".cm-lintRange-error", "data_test uniq id")
	b.See(".problems li", "f/p/orders.sql:4")
	mended := strings.Replace(w.read("f/p/orders.sql"), "FROM", "SELECT DISTINCT * FROM", 1)
	b.Fill(editor, mended)
	b.See(".code-keyword", "DISTINCT")
	b.See(".results", "finds nothing wrong")
	b.Press(kb.Enter, kb.ModifierCtrl)
	b.See(".results", "Oslo", "2 rows.")
	if got := s.cell("SELECT count(*) FROM orders"); !strings.Contains(got, "does not exist") || w.read("f/p/orders.sql") == mended {
		t.Fatalf("a preview wrote something: %s", got)
	}
	b.Click("button", "Save and run")
	b.See(".request", "Finished")
	s.awaitCell("FROM total", "30")
	if got := w.read("f/p/orders.sql"); got != mended {
		t.Errorf("the file holds %q", got)
	}

	b.Click(card("orders")+" .output a", "")
	b.See("td", "Oslo")
	b.Click(".tabs a", "Schema")
	b.See("tr", "amountBIGINT")
	b.Click(".tabs a", "Lineage")
	b.See("tr", "total · amount")
	b.Click(".tabs a", "Tests")
	b.See(".tests li", "passedunique(id)")
	b.Click(".tabs a", "Measures")
	b.See(".bars", "Bergen20Oslo10")
	b.Click(".tabs a", "Snapshots")
	w.ok("query", "--write", "INSERT INTO orders VALUES (3, 'Bodø', 5)")
	b.See("td.number", "2", "3")
	b.See(".chart canvas")

	b.Click("a", "Add downstream")
	b.Fill("[name=name]", "large")
	b.Click("button", "Open in the editor")
	b.See(editor, "-- on ducklake://main/orders")
	b.See(card("large") + " .output")
	b.Click("button", "Save and run")
	s.awaitCell("SELECT count(*) FROM large", "3")
	contains(t, w.read("f/p/large.duckdb.sql"), "-- materialize ducklake://main/large")

	b.Open(s.url + "/pipeline/p/-/edit?file=f/p/fetch.py&tab=cursor")
	b.See("textarea", "12345678901234567890")
	b.Fill("textarea", `{"after": 12345678901234567891}`)
	b.Click("button", "Set the cursor")
	b.See("textarea", "{\n  \"after\": 12345678901234567891")
	contains(t, w.ok("state", "get", "fetch"), "12345678901234567891")
	b.Click("button", "Clear")
	b.See(".results", "It has no cursor")
	w.expectState("fetch", "null")
}

func TestTheGraphIsSearchedFocusedAndMovedByMouseAndKeys(t *testing.T) {
	t.Parallel()
	nodes := diamond()
	nodes["f/p/alone.sql"] = table("alone", "", "SELECT missing FROM range(1)")
	nodes["f/p/first.sql"] = table("first", "", "SELECT 1 AS n")
	nodes["f/p/second.sql"] = table("second", "", "FROM ducklake.main.first", "first")
	nodes["f/p/first.schedule.yaml"] = schedule("f/p/first", "0 0 3 1 1 *")
	w := newWorkspace(t, nodes)
	b := openPage(t, w.serve().url+"/pipeline/p")
	b.See(card("alone"), "1 error")
	b.See(".pill", "0 0 3 1 1 *")

	b.Press("/")
	b.Press("second")
	b.See(".search", "1 found")
	b.See(card("alone") + ".dim")
	b.Press(kb.Enter)
	b.Click(".panel a", "Focus")
	b.SeeNo(card("alone"), "")
	b.Open(b.Eval("location.href"))
	b.See(card("first"))
	b.See(".panel h2", "second")
	b.SeeNo(card("alone"), "")

	const transform = "document.querySelector('.layer').style.transform"
	for _, move := range []func(){
		func() { b.Drag(40, 140, 200, 300) },
		func() { b.Press(kb.ArrowLeft) },
		func() { b.Press("+") },
		func() { b.Click("[aria-label='Zoom out']", "") },
		func() { b.Press(kb.Escape) },
	} {
		before := b.Eval(transform)
		move()
		b.Until(fmt.Sprintf("%s !== %q", transform, before))
	}
	b.Until("location.search === ''")
	for range 20 {
		if b.Press(kb.Tab); b.Eval("document.activeElement.matches('.card-head')") == "true" {
			break
		}
	}
	b.Press(kb.Enter)
	b.See(".panel")

	w.write(files{"f/p/third.sql": table("third", "", "SELECT 1 AS n", "second")})
	b.See(card("third"))
	light := b.Eval("getComputedStyle(document.body).backgroundColor")
	b.Click("[aria-label^='Switch between']", "")
	b.Open(b.Eval("location.href"))
	b.Until(fmt.Sprintf("document.querySelector('.card') && getComputedStyle(document.body).backgroundColor !== %q", light))
}

func TestAUserUploadsAFileAndBackfillsARangeInTheBrowser(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/prices.sql": "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/prices key=item\n-- data_test not_null price\n-- $file (s3object)\nFROM read_csv($file)",
		"f/p/days.sql":   table("days", "", "-- partitioned daily start=2024-02-01\nSELECT 1 AS n"),
		"bad.csv":        "item,price\nnail,2\nscrew,\n", "good.csv": "item,price\nnail,2\nscrew,3\n",
	})
	s := w.serve()
	b := openPage(t, s.url+"/pipeline/p")
	b.Click(".pill", "upload")
	b.ChooseFile("[name=file]", w.path("bad.csv"))
	b.Click("button", "Upload and run")
	b.See("form", "100% of bad.csv")
	b.See(".tests td", "screw")
	b.ChooseFile("[name=file]", w.path("good.csv"))
	b.Click("button", "Upload and run")
	b.See(".request", "Finished")
	s.awaitCell("SELECT sum(price) FROM prices", "5")

	b.Open(s.url + "/pipeline/p/-/asset?uri=ducklake://main/days&tab=partitions&end=2024-03-10")
	b.See(".status", "39 missing")
	b.Click("[data-key='2024-03-01']", "")
	b.Press(kb.ArrowLeft + kb.ArrowLeft + kb.Enter)
	b.See("[name=start]", "2024-02-28")
	b.Click("button", "Backfill")
	b.See(".status", "3 made", "36 missing")
	b.See("[data-key='2024-02-29']", "✓")
	s.awaitCell("SELECT string_agg(_wm_partition, ' ' ORDER BY _wm_partition) FROM days", "2024-02-28 2024-02-29 2024-03-01")
}

func TestRunsAreListedCancelledRetriedAndSkippedInTheBrowser(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, files{
		"f/p/slow.py":                "# pipeline\nimport wmill\ndef main():\n    " + g.python() + "\n    wmill.write_s3_file('s3:///a.csv', b'n\\nword')",
		"f/p/load.sql":               table("load", "append", "-- retry 1 1s\nSELECT n::INT AS n FROM 's3:///a.csv'", "s3:///a.csv"),
		"f/p/hook.sh":                "# pipeline\n# on webhook\nn=\"$1\"\necho $n",
		"f/p/hook.http_trigger.yaml": "script_path: f/p/hook\nis_flow: false\nroute_path: hook\nhttp_method: post\nauthentication_method: none",
	})
	s := w.serve()
	s.request("POST /pipelines/run", `{"folder": "p"}`).is(200)
	g.await(t, 1)
	b := openPage(t, s.url+"/pipeline/p/-/operations")
	b.See("tr", "default1 worker", "1 of 4")
	b.Click("button", "Pause")
	b.See("tr", "f/p/hookhttppaused")
	b.Click("button", "Resume")
	b.See("tr", "f/p/hookhttprunning")

	b.Click(".top a", "Runs")
	b.Click("td a", "slow")
	b.Click("button", "Cancel")
	b.See("header .status", "cancelled")
	g.open()
	b.Click("button", "Retry")
	b.See(".request", "Ended with failures")
	b.Click(".top a", "Runs")
	b.Choose("[name=status]", "failed")
	b.SeeNo("td", "slow")
	b.Click("td a", "load")
	b.See(".notice", "Could not convert string 'word'")
	b.Click(".tabs a", "Attempt 1")
	b.See(".log", "Could not convert string 'word'")
	b.Click("button", "Skip")
	b.See("header .status", "skipped")

	for n := range 53 {
		s.request("POST /jobs/run/p/f/p/hook", fmt.Sprintf(`{"n": %d}`, n)).is(201)
	}
	b.Click(".top a", "Runs")
	b.Choose("[name=script]", "f/p/hook")
	b.Until("document.querySelectorAll('tbody tr').length === 50")
	b.Click("a", "Older")
	b.Until("document.querySelectorAll('tbody tr').length === 3")
	b.Click("tbody tr:last-child a", "")
	b.See(".log", `"n": 0`)
	b.Click("a", "Timeline")
	b.Until("document.querySelectorAll('.span').length === 1")
	s.request("GET /runs?cascade=1e3", "").is(400, "cascade")
}

func TestABlockedTriggerOffersItsFixesAsButtons(t *testing.T) {
	n := newNumbers(t, "max_records: 1", files{"f/p/numbers.sql": numbersQuery})
	n.publish("1 two 3")
	failed := n.awaitTrigger("f/p/numbers", inState(api.TriggerBlocked))
	b := openPage(t, n.url+"/pipeline/p/-/operations")
	b.Click("td button", "Retry")
	n.awaitTrigger("f/p/numbers", func(t api.Trigger) bool {
		return t.State == api.TriggerBlocked && t.LastErrorAt.After(*failed.LastErrorAt)
	})
	b.Open(n.url + "/pipeline/p/-/operations")
	b.Click("td button", "Skip")
	n.awaitNumbers("1 3")
	b.SeeNo("td button", "Skip")
}

func TestASaveNeverOverwritesAnOutsideChangeUnseen(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/t.sql": table("t", "", "SELECT 1 AS n")})
	s := w.serve()
	b := openPage(t, s.url+"/pipeline/p/-/edit?file=f/p/t.sql", "412")
	b.See(editor, "SELECT 1")
	w.write(files{"f/p/t.sql": table("t", "", "SELECT 2 AS n")})
	b.See(editor, "SELECT 2")

	b.Fill(editor, table("t", "", "SELECT 'mine' AS n"))
	b.Click(".top a", "Runs")
	b.See("h2", "Nothing has run yet")
	w.write(files{"f/p/t.sql": strings.ReplaceAll(table("t", "", "SELECT 'theirs' AS n"), "\n", "\r\n")})
	b.Eval("history.back()")
	b.See(editor, "mine")
	b.See(".notice", "changed outside the editor", "SELECT 'theirs'")
	theirs := w.read("f/p/t.sql")
	w.write(files{"f/p/t.sql": table("t", "", "SELECT 2 AS n")})
	b.SeeNo(".notice", "")
	w.write(files{"f/p/t.sql": theirs})
	b.See(".notice", "SELECT 'theirs'")
	b.Click("button", "Keep my text")
	b.Click("button", "Save")
	b.SeeNo("[role=status]", "unsaved")
	contains(t, w.read("f/p/t.sql"), "SELECT 'mine' AS n\r\n")

	s.request("PUT /drafts", `{"file": "f/p/t.sql", "text": "SELECT 3", "version": "an older one"}`).is(412)
	s.request("PUT /drafts", `{"file": "f/p/t.sql", "text": "SELECT 3"}`).is(412)
	s.request("PUT /drafts", `{"file": "f/p/t.py", "text": ""}`).is(409, "has that name")
	for _, file := range []string{"../x.sql", "f/../../x.sql", "/f/p/x.sql", "millrace.yaml", "f/p/v.variable.yaml", ".millrace/p/x.sql"} {
		s.request("PUT /drafts", fmt.Sprintf(`{"file": %q, "text": "x"}`, file)).is(400, "not the file of a script")
		s.request("GET /drafts?file="+file, "").is(400)
	}
	contains(t, w.read("f/p/t.sql"), "'mine'")
	for _, sql := range []string{"CREATE TABLE ducklake.main.x AS SELECT 1", "COPY (SELECT 1) TO 's3:///x.csv'"} {
		s.request("POST /drafts/preview", fmt.Sprintf(`{"file": "f/p/t.sql", "text": %q}`, sql)).is(422)
	}
}

// With MILLRACE_SCREENSHOTS set to a folder, this test leaves a picture of each view there.
func TestEveryViewHasAnAddressAndFitsWideAndNarrow(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{})
	noError(t, os.CopyFS(w.dir, os.DirFS("../examples/bikes")))
	run := func(status int, export, day string, flags ...string) runs {
		w.env = []string{"EXPORTS=exports/" + export}
		return w.exits(status, append([]string{"pipeline", "run", "bikes", "--json", "--partition", day}, flags...)...).runs()
	}
	run(0, "1-monday", "2026-03-30", "--upload", "repairs=exports/repairs.csv")
	folder := os.Getenv("MILLRACE_SCREENSHOTS")
	if folder != "" || testenv.Long() {
		run(0, "2-tuesday", "2026-03-31")
		run(1, "3-wednesday", "2026-04-01")
	}
	for _, name := range must(filepath.Glob(w.path("f/bikes/*.schedule.yaml"))) {
		// Or else a schedule could fall due during the test.
		text := strings.Replace(readFile(name), "enabled: true", "enabled: false", 1)
		w.write(files{"f/bikes/" + filepath.Base(name): text})
	}
	s := w.serve()
	last := decoded[api.Runs](s.request("GET /runs?script=f/bikes/rides&limit=1", "")).Runs[0]
	const rides = "/-/asset?uri=ducklake://main/rides&tab="
	b := openPage(t, s.url+"/pipeline/bikes")
	if folder != "" {
		b.Resize(1600, 620)
		b.See(".card[data-state=succeeded]")
		b.Screenshot(folder + "/graph.png")
	}
	for _, view := range [][3]string{
		{"graph", "", ".card[data-state=succeeded]"},
		{"node", "?node=f/bikes/rides", ".recent"},
		{"assets", "/-/assets", "td .status"},
		{"preview", rides + "preview", ".data td"},
		{"schema", rides + "schema", "td"},
		{"lineage", rides + "lineage", "td a"},
		{"tests", rides + "tests", ".tests li"},
		{"snapshots", rides + "snapshots", "td.number:not(:empty)"},
		{"measures", rides + "measures", ".bars"},
		{"partitions", rides + "partitions&end=2026-06-10", ".cell"},
		{"runs", "/-/runs", "td .status"},
		{"run", fmt.Sprint("/-/runs/", last.ID), ".log"},
		{"timeline", fmt.Sprint("/-/cascades/", last.Cascade), ".span"},
		{"edit", "/-/edit?file=f/bikes/rides.sql", ".card"},
		{"new", "/-/new", "form"},
		{"uploads", "/-/uploads", ".picker"},
		{"operations", "/-/operations", "td"},
		{"sql", "/-/sql", editor},
		{"missing", "/-/nothing", ".empty h2"},
	} {
		b.Open(s.url + "/pipeline/bikes" + view[1])
		for _, width := range []int64{1440, 390} {
			b.Resize(width, 860)
			b.See(view[2])
			b.SeeNo(".waiting", "")
			b.SeeNo("[role=alert]", "")
			b.Until("[document.documentElement, document.querySelector('main')].every((e) => e.scrollWidth <= e.clientWidth)")
			if folder != "" {
				b.Eval(fmt.Sprintf("[document.documentElement.dataset.theme = %q, dispatchEvent(new Event('theme'))]", map[int64]string{1440: "light", 390: "dark"}[width]))
				b.Eval("new Promise((resolve) => setTimeout(resolve, 400))")
				b.Screenshot(fmt.Sprintf("%s/%s-%d.png", folder, view[0], width))
			}
		}
	}
}
