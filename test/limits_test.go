package test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/smtp"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// cappedWorkspace gives each process 2 GiB of memory and a minute of a core, past which the system ends it.
func cappedWorkspace(t *testing.T, content files) *workspace {
	w := newWorkspace(t, content)
	w.under = []string{"/bin/sh", "-c", `ulimit -d 2097152 && ulimit -t 60 && exec "$@"`, "sh"}
	// Each thread's stack counts as memory.
	return w.onTwoCores()
}

func nested(open, inner, end string, depth int) string {
	return strings.Repeat(open, depth) + inner + strings.Repeat(end, depth)
}

// padded fills a file up with a comment.
func padded(text, comment string, size int) string {
	return text + "\n" + comment + strings.Repeat("x", size-len(text)-len(comment)-1)
}

// multiplying has eight lines, each of which repeats the one before it 40 times.
func multiplying(first, line, mention string) string {
	for i := 1; i < 8; i++ {
		first += "\n" + fmt.Sprintf(line, i, strings.Repeat(fmt.Sprintf(mention, i-1), 40))
	}
	return first
}

func TestFilesPastTheirLimitsAreRefusedAndThoseAtThemAreNot(t *testing.T) {
	t.Parallel()
	var manyKeys strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&manyKeys, "k%d: 1\n", i)
	}
	w := cappedWorkspace(t, files{
		"f/p/long.sql":           padded("-- pipeline\nSELECT 1", "--", 2<<20),
		"f/p/deep.sql":           table("deep", "", "SELECT "+nested("abs(", "1", ")", 200)+" AS n"),
		"f/p/deep_py.py":         "def main():\n    return " + nested("[", "1", "]", 190) + strings.Repeat(" + []", 500),
		"f/p/long.variable.yaml": padded("value: 1", "#", 2<<20),
		"f/p/deep.resource.yaml": "value: " + nested("[", "1", "]", 99),
		"f/p/keys.resource.yaml": "value: 1\n" + manyKeys.String(),
	})
	w.run().expect("long:succeeded deep:succeeded")
	if testenv.Long() {
		cappedWorkspace(t, files{
			"f/p/repeats.py":    multiplying("import wmill\ns0 = 'ha'", `s%d = f"%s"`, "{s%d}") + "\nwmill.load_s3_file(s7)",
			"f/p/repeats_ts.ts": multiplying("const s0 = 'ha'", "const s%d = `%s`", "${s%d}") + "\nloadS3File(s7)",
			"f/p/dump.sql":      "-- pipeline\n" + strings.Repeat("SELECT 1;\n", 50_000),
			"f/p/values.sql":    table("many", "", "VALUES (1)"+strings.Repeat(", (1)", 400_000)),
		}).ok("pipeline", "check")
	}

	w = cappedWorkspace(t, nil)
	var want []string
	for name, c := range map[string]struct{ text, problem string }{
		"long.sql":              {padded("-- pipeline\nSELECT 1", "--", 2<<20+1), ":1: the script is over 2 MiB"},
		"long_py.py":            {strings.Repeat("a = [1]\n", 1<<20), ":1: the script is over 2 MiB"},
		"deep.sql":              {"SELECT\n" + nested("abs(", "1", ")", 201), ":2: brackets are nested more than 200 deep"},
		"deeper.pg.sql":         {"SELECT\n" + strings.Repeat("(", 1<<20), ":2: brackets are nested more than 200 deep"},
		"chain.sql":             {"SELECT 1" + strings.Repeat("+1", 100_000), ":1: SQL error: Max expression depth limit of 1000"},
		"deep_py.py":            {"a = 1\nb = " + nested("[", "1", "]", 50_000), ":2: the syntax is nested more than 2000 deep"},
		"deep_ts.ts":            {"a" + strings.Repeat(".b()", 50_000), ":1: the syntax is nested more than 2000 deep"},
		"long.variable.yaml":    {padded("value: 1", "#", 2<<20+1), ":1: the file is over 2 MiB"},
		"deep.resource.yaml":    {"a: 1\nvalue: " + nested("[", "1", "]", 100), ":2: values are nested more than 100 deep"},
		"deeper.resource.json":  {strings.Repeat("[", 1<<20), ":1: values are nested more than 100 deep"},
		"aliases.resource.yaml": {multiplying("a0: &a0 ha", "a%d: &a%[1]d [%s]", "*a%d,"), ":5: with its aliases written out, the file is over 2 MiB"},
		"loop.resource.yaml":    {"a: 1\nvalue: &a [*a]", ":2: this alias nests values more than 100 deep"},
		"twice.resource.yaml":   {strings.Repeat("a: 1\n", 100_000), `:2: not valid YAML: the key "a" is already defined on line 1`},
	} {
		w.write(files{"f/p/" + name: c.text})
		want = append(want, "f/p/"+name+c.problem)
	}
	w.exits(1, "pipeline", "check").says(want...)

	noError(t, os.Truncate(w.path("f/p/long.sql"), 50<<30))
	w.exits(1, "pipeline", "check").says("with f/p/long.sql, its files are over 128 MiB")
	w.write(files{"millrace.yaml": "workspace: &a [*a]"})
	w.exits(1, "pipeline", "check").says("millrace.yaml:1: this alias nests")
}

// announce sends only the head of a request, whose body would have the given size.
func (s *site) announce(route string, size int64) answer {
	method, path, _ := strings.Cut(route, " ")
	conn := must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))
	defer conn.Close()
	fmt.Fprintf(conn, "%s /api/w/default%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", method, path, size)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	noError(s.t, err)
	defer response.Body.Close()
	var refusal api.Refusal
	_ = json.NewDecoder(response.Body).Decode(&refusal)
	return answer{t: s.t, status: response.StatusCode, body: refusal.Text}
}

func TestRequestsAndMessagesPastTheirLimitsAreRefused(t *testing.T) {
	t.Parallel()
	mailbox := freeAddress()
	s := cappedWorkspace(t, files{
		"millrace.yaml":               fmt.Sprintf("limits: {upload: 1MiB}\nemail: {listen: %q}", mailbox),
		"f/p/size.py":                 "# pipeline\n# on data_upload\nimport wmill\ndef main(file: wmill.S3Object):\n    return len(wmill.load_s3_file(file))",
		"f/p/hours.sql":               "-- partitioned hourly\nSELECT 1",
		"f/p/mail.py":                 echoMain,
		"f/p/mail.email_trigger.yaml": "script_path: f/p/mail\nis_flow: false\nlocal_part: in",
		"big.csv":                     "",
	}).serve()
	const tooLarge, hook = http.StatusRequestEntityTooLarge, "POST /jobs/run/p/f/p/mail"
	mebibyte := strings.Repeat("a", 1<<20)

	s.announce("POST /deployments", 256<<20+1).is(tooLarge, "over 256 MiB")
	s.announce(hook, 32<<20+1).is(tooLarge, "over 32 MiB")
	s.request(hook, "", "X-Long: "+mebibyte+mebibyte[:8<<10]).is(http.StatusRequestHeaderFieldsTooLarge)
	s.request(hook, nested("[", "", "]", 1<<20), jsonBody).is(http.StatusCreated)
	body, kind := form(slices.Repeat([]string{"a", "1"}, 1001)...)
	s.request(hook, body, kind).is(http.StatusBadRequest, "over 1000 parts")
	contains(t, s.cell("'"+mebibyte+mebibyte+"'"), "the query is over 2 MiB")
	contains(t, s.cell(nested("(", "1", ")", 100_000)), "brackets are nested more than 200 deep")

	s.request("POST /uploads/p/f/p/size?wait=true", mebibyte).returns("1048576")
	s.announce("POST /uploads/p/f/p/size", 1<<20+1).is(tooLarge, "the upload is over 1 MiB", "limits.upload")
	body, kind = form("a=a.csv", mebibyte, "b=b.csv", "b")
	s.request(hook, body, kind).is(tooLarge, "the upload is over 1 MiB")
	noError(t, os.Truncate(s.path("big.csv"), 50<<30))
	s.exits(1, "pipeline", "run", "p", "--upload", "size=big.csv").says("big.csv", "the upload is over 1 MiB")

	s.request("PUT /state/f/p/size", `"`+strings.Repeat("a", 8<<20-2)+`"`).is(http.StatusOK)
	s.request("PUT /state/f/p/size", "7").is(http.StatusOK)
	s.announce("PUT /state/f/p/size", 8<<20+1).is(tooLarge, "over 8 MiB")
	s.request("PUT /state/f/p/size", nested("[", "", "]", 1001)).is(http.StatusConflict, "nested more than 1000 deep")
	s.announce("PUT /variables/f/p/v", 8<<20+1).is(tooLarge, "over 8 MiB")
	endless := *s.workspace
	endless.under = append([]string{"/bin/sh", "-c", `exec "$@" < /dev/zero`, "sh"}, s.under...)
	endless.exits(2, "state", "set", "size").says("the input is over 8 MiB")
	endless.exits(2, "variable", "set", "f/p/v").says("the input is over 8 MiB")
	endless.exits(2, "query", "-").says("the input is over 2 MiB")
	s.expectState("size", "7")

	s.exits(2, "pipeline", "backfill", "hours", "--start", "0001-01-01", "--end", "9999-12-31").says("over 10000 partitions")

	long := mailWith("long", "long", strings.Repeat("\n"+mebibyte, 40))
	contains(t, fmt.Sprint(smtp.SendMail(mailbox, nil, "a@shop.example", []string{"in@shop.example"}, long)), "552", "size exceeded")
	contains(t, fmt.Sprint(smtp.SendMail(mailbox, nil, "a@shop.example", slices.Repeat([]string{"in@shop.example"}, 101), nil)), "452", "100 recipients")
}

func TestRunsPastTheirLimitsFailAlone(t *testing.T) {
	t.Parallel()
	w := cappedWorkspace(t, files{
		"millrace.yaml": "limits: {engine_memory: 160MiB}",
		"f/p/state.py":  "# pipeline\nimport wmill\ndef main():\n    wmill.set_state(1)\n    wmill.set_state('a' * (8 << 20))",
		"f/p/kept.py":   "# pipeline\ndef main():\n    return 'a' * ((4 << 20) - 2)",
		"f/p/large.py":  "# pipeline\ndef main():\n    return 'a' * (4 << 20)",
		"f/p/huge.sh":   "# pipeline\ndd if=/dev/null of=result.out bs=1048576 seek=50000",
		"f/p/flood.sh":  "# pipeline\ncat /dev/zero",
		"f/p/rows.sql":  "-- pipeline\nFROM range(1_000_000_000_000)",
		"f/p/limit.sql": "-- pipeline\nSELECT current_setting('memory_limit') AS memory",
		"f/p/holds.sql": "-- pipeline\nSELECT len(list(range)) FROM range(1_000_000_000)",
		// Its rows take up more than the engine may hold.
		"f/p/spills.sql": "-- pipeline\nCREATE TEMP TABLE t AS SELECT hash(range) AS n FROM range(30_000_000);\nSELECT count(n) AS n FROM t",
	})
	all := w.runFails("--slots", "2").expect("state:failed kept:succeeded large:succeeded huge:failed flood:failed rows:failed limit:succeeded holds:failed spills:succeeded")
	for script, want := range map[string]string{
		"state": "over 8 MiB", "huge": "256 MiB", "flood": "more than 256 MiB of log", "rows": "1000000 rows", "holds": "limits.engine_memory",
	} {
		contains(t, all.only(script).Error, "f/p/"+script, want)
	}
	w.expectState("state", "1")
	if size := len(all.only("kept").Result); size != 4<<20 {
		t.Errorf("a result at the limit has %d bytes", size)
	}
	all.only("large").expectResult(t, "null")
	contains(t, all.only("large").Reason, "over 4 MiB")
	all.only("limit").expectResult(t, `[{"memory": "160.0 MiB"}]`)
	all.only("spills").expectResult(t, `[{"n": 30000000}]`)
}

func TestHugeResultsAndEndlessChildrenFailTheirRuns(t *testing.T) {
	t.Parallel()
	type excess struct{ file, text, refusal string }
	cases := []excess{
		{"wide.sql", "-- pipeline\nSELECT repeat('a', 1 << 14) FROM range(1_000_000)", "the limit is 1000000 rows and 128 MiB"},
	}
	if testenv.Long() {
		cases = append(cases,
			excess{"itself.py", "# pipeline\nimport wmill\ndef main():\n    wmill.run_script_by_path('f/p/itself')", "more than 20 deep"},
			excess{"text.py", "# pipeline\ndef main():\n    return 'a' * (256 << 20)", "the result is over 256 MiB"},
			excess{"rows.pg.sql", "-- pipeline\n-- database f/p/db\nSELECT repeat('a', 1 << 16) FROM generate_series(1, 5000)", "the result is over 256 MiB"},
		)
	}
	for _, c := range cases {
		t.Run(c.file, func(t *testing.T) {
			w := cappedWorkspace(t, files{"f/p/" + c.file: c.text, "millrace.yaml": "limits: {engine_memory: 160MiB}"})
			if strings.HasSuffix(c.file, ".pg.sql") {
				w.write(files{"f/p/db.resource.yaml": newDatabase(t, "SELECT").resource("")})
			}
			w.startRun().expectExit(1).says(c.refusal)
		})
	}
}

func TestASenderPastTheRateIsTurnedAwayAndNoOtherIs(t *testing.T) {
	f := newFleet(t, files{
		"f/p/echo.py":                echoMain,
		"f/p/echo.http_trigger.yaml": "script_path: f/p/echo\nis_flow: false\nroute_path: echo\nhttp_method: post\nauthentication_method: none\nrequest_type: async",
	})
	f.config += "limits: {requests_per_second: 1}\n"
	f.dispatcher()
	f.ok("deploy")
	sender := func(name string) *site {
		return f.site(strings.Fields(f.ok("tokens", "create", name, "--scope", "run"))[0])
	}
	busy, quiet, stranger := sender("busy"), sender("quiet"), f.site("")
	accepted := 0
	flood := func(s *site, route, name string) {
		a, before := s.request(route, ""), accepted
		for ; a.status == http.StatusCreated && accepted < 1000; a = s.request(route, "") {
			accepted++
		}
		if a.is(http.StatusTooManyRequests, name, "limits.requests_per_second"); a.header.Get("Retry-After") == "" || accepted-before < 10 {
			t.Fatalf("%s was refused after %d requests, with %v", name, accepted-before, a.header)
		}
	}
	flood(busy, "POST /jobs/run/p/f/p/echo", "the token busy")
	flood(stranger, "POST /api/r/echo", "the address 127.0.0.1")
	quiet.request("GET /runs", "").is(http.StatusOK)
	for range 30 {
		f.site(fleetToken).request("GET /runs", "").is(http.StatusOK)
	}
	testenv.Eventually(t, "a wrong token is counted too", func() bool { return stranger.request("GET /runs", "").status == http.StatusTooManyRequests })
	if runs := len(f.history().Runs); runs != accepted {
		t.Errorf("%d requests were accepted, and there are %d runs", accepted, runs)
	}
	testenv.Eventually(t, "the sender is let in again", func() bool { return busy.request("GET /runs", "").status == http.StatusOK })
}
