package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/millrace/millrace/internal/testenv"
)

func TestThePagesShowUsersTextAsText(t *testing.T) {
	t.Parallel()
	const markup = "<img src=x onerror=document.title=1>"
	w := newWorkspace(t, files{
		"f/p/t.sql":             table("t", "", fmt.Sprintf(`SELECT '%s' AS "%[1]s"`, markup)),
		"f/p/t.script.yaml":     fmt.Sprintf("summary: %q", markup),
		"f/p/" + markup + ".py": fmt.Sprintf("# pipeline\ndef main():\n    print(%q)\n    raise ValueError(%[1]q)", markup),
	})
	w.runFails()
	s := w.serve()
	failed := w.await(markup, "failed").ID
	b := openPage(t, "about:blank")
	for address, selectors := range map[string][]string{
		"?node=f/p/t": {".card strong", ".panel p"}, "/-/asset?uri=ducklake://main/t": {"th", "td"}, "/-/runs": {"td a"}, "/-/runs/" + failed: {"h1", ".notice p", ".log"},
	} {
		b.Open(s.url + "/pipeline/p" + address)
		for _, selector := range selectors {
			b.See(selector, markup)
		}
		if got := b.Eval("document.querySelectorAll('main img').length"); got != "0" {
			t.Errorf("%s has %s images", address, got)
		}
	}

	downloads := t.TempDir()
	b.DownloadTo(downloads)
	b.Click(".top a", "SQL")
	b.Fill(editor, `SELECT '=1+1' AS "@sum", -5 AS n, '-5' AS word, ' +1' AS padded, 'a;=1' AS split, 12345678901234567891 AS id, NULL AS nothing`)
	b.Press(kb.Enter, kb.ModifierCtrl)
	b.See("td", "=1+1", "12345678901234567891", "NULL")
	b.Click("button", "Download CSV")
	var saved []byte
	testenv.Eventually(t, "the file is saved", func() bool {
		saved, _ = os.ReadFile(filepath.Join(downloads, "query.csv"))
		return len(saved) > 0
	})
	if want := "\uFEFF'@sum,n,word,padded,split,id,nothing\n'=1+1,-5,'-5,' +1,a;'=1,12345678901234567891,\n"; string(saved) != want {
		t.Errorf("the file holds %q, want %q", saved, want)
	}
	if got := b.Eval("performance.getEntriesByType('resource').filter((r) => !r.name.startsWith(location.origin)).length"); got != "0" {
		t.Errorf("the page loaded %s things from elsewhere", got)
	}
}

func TestAnotherSiteCannotDriveTheLoopbackServer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/hook.sh": "# pipeline\n# on webhook\necho called"})
	s := w.serve()
	other := serve(t, false, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><title>other</title>") })
	b := openPage(t, other, "403", "Content Security Policy")
	b.Eval(fmt.Sprintf(`Promise.all([
		fetch("%s/pipelines/run", {method: "POST", mode: "no-cors", body: '{"folder": "p"}'}),
		fetch("%[1]s/jobs/run/p/f/p/hook", {method: "POST", mode: "no-cors", body: "{}"}),
		fetch("%[1]s/jobs/run_wait_result/p/f/p/hook", {mode: "no-cors"}),
	].map((sent) => sent.catch(String)))`, s.routes))
	w.history().expect("")
	s.request("PUT /drafts", `{"file": "f/p/x.sh"}`, "Origin: "+other).is(http.StatusForbidden, "another site")
	for _, address := range []string{s.routes + "/runs", s.url + "/pipeline/p"} {
		rebound := must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))
		rebound.Host = "rebound.example"
		response, err := http.DefaultClient.Do(rebound)
		noError(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusForbidden {
			t.Errorf("%s answered %d to another name", address, response.StatusCode)
		}
	}

	b.Open(s.url + "/pipeline/p")
	b.See(card("hook"))
	if got := b.Eval(fmt.Sprintf(`(async () => {
		document.body.append(Object.assign(document.createElement("script"), {textContent: "window.ran = true"}));
		return [window.ran ?? false, await fetch(%q, {mode: "no-cors"}).then(() => true, () => false)];
	})()`, other)); got != "false,false" {
		t.Errorf("an inline script ran, another server was reached: %s", got)
	}
	contains(t, b.Eval(`fetch(location).then((r) => r.headers.get("Content-Security-Policy"))`), "default-src 'none'", "frame-ancestors 'none'")
}

func TestAFleetsPagesNeedATokenAndASaveNeedsTheDeployScope(t *testing.T) {
	f := newFleet(t, files{"f/p/t.sql": table("t", "", "SELECT 1 AS n"), "f/p/big.sql": table("big", "", "-- tag heavy\nFROM ducklake.main.t", "t")})
	f.startAndDeploy()
	reader, author := f.ok("tokens", "create", "reader", "--scope", "read"), f.ok("tokens", "create", "author", "--scope", "deploy")
	s := f.site(fleetToken)
	b := openPage(t, s.url+"/pipeline/p/-/edit?file=f/p/t.sql", "401", "422")
	signIn := func(token string) {
		b.Fill("[name=token]", token)
		b.Press(kb.Enter)
	}
	signIn("wrong")
	b.See("[role=alert]", "not known")
	if folder := os.Getenv("MILLRACE_SCREENSHOTS"); folder != "" {
		b.Screenshot(folder + "/login-1440.png")
	}
	signIn(reader)
	b.Fill(editor, table("t", "", "SELECT 2 AS n"))
	b.See("button[disabled][title*='scope deploy']", "Deploy")
	f.site(reader).request("PUT /drafts", `{"file": "f/p/u.sql", "text": "SELECT 1"}`).is(http.StatusForbidden, "scope deploy")
	if got := b.Eval("document.cookie + JSON.stringify([localStorage, sessionStorage])"); strings.Contains(got, reader) {
		t.Errorf("a script can read the token: %s", got)
	}
	cookie := "Cookie: millrace_prod=" + author
	f.site("").request("GET /runs", "", cookie).is(http.StatusUnauthorized)
	f.site("").request("GET /runs", "", cookie, "Millrace-Page: 1", "Sec-Fetch-Site: same-site").is(http.StatusUnauthorized)
	f.site("").request("GET /runs", "", cookie, "Millrace-Page: 1").is(http.StatusOK)

	b.Click("button", "Sign out")
	signIn(author)
	b.Fill(editor, table("t", "", "SELECT missing FROM range(1)"))
	b.Click("button", "Deploy")
	b.See("[role=alert]", "nothing was deployed")
	b.Fill(editor, table("t", "", "SELECT 2 AS n"))
	b.Click("button", "Deploy and run")
	s.awaitCell("FROM t", "2")
	b.See(card("big"), `no worker serves the tag "heavy"`)
	contains(t, f.read("f/p/t.sql"), "SELECT 1")
	contains(t, f.ok("deploy", "--dry-run"), "f/p/t")

	b.Click(".top a", "SQL")
	b.Fill(editor, "DELETE FROM t")
	b.Click("button", "Run query")
	b.See("[role=alert]", "--write")
	b.Click(".top a", "Operations")
	b.See("tr", "heavyno worker01")
	f.ok("tokens", "revoke", "author")
	b.See("h1", "Sign in")
}
