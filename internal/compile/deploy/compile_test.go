package deploy_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

type files map[string]string

func compile(t testing.TB, texts files, changes ...func(*settings.Settings)) *deploy.Deployment {
	t.Helper()
	s := testenv.Must(settings.Load(t.TempDir(), ""))
	for _, change := range changes {
		change(s)
	}
	contents := map[string][]byte{}
	for name, text := range texts {
		contents[name] = []byte(text)
	}
	return deploy.Compile(contents, s)
}

// table returns a node that materializes the named table from others, and has any further annotations.
func table(name, from string, lines ...string) string {
	source := "-- pipeline\n-- materialize ducklake://main/" + name + "\n"
	for _, line := range lines {
		source += "-- " + line + "\n"
	}
	source += "SELECT * FROM range(1)"
	for _, parent := range strings.Fields(from) {
		source += ", ducklake.main." + parent
	}
	return source
}

func names(list []assets.Asset) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), "ducklake://main/", "")
}

func TestWhatTriggers(t *testing.T) {
	for _, test := range []struct {
		name, source, triggers string
		readsTrigger, warns    bool
	}{
		{name: "reads, without an on line", source: table("x", "a b"), triggers: "a b"},
		{name: "less mute", source: table("x", "a b", "mute ducklake://main/B"), triggers: "a"},
		{name: "mute all", source: table("x", "a b", "mute all")},
		{name: "never its own target", source: table("x", "a x"), triggers: "a"},
		{name: "on lines decide", source: table("x", "a b", "on ducklake://main/main.a"), triggers: "a", warns: true},
		{name: "mute confirms it", source: table("x", "a b", "on ducklake://main/a", "mute ducklake://main/b"), triggers: "a"},
		{name: "an event is an on line", source: table("x", "a", "on webhook"), warns: true},
		{name: "a read that nothing writes", source: table("x", "outside", "on webhook")},
		{name: "reads_trigger", source: table("x", "a b", "on ducklake://main/a"), readsTrigger: true, triggers: "a b"},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := compile(t, files{"f/p/a.sql": table("a", ""), "f/p/b.sql": table("b", ""), "f/p/x.sql": test.source},
				func(s *settings.Settings) { s.ReadsTrigger = test.readsTrigger })
			if got := names(d.Scripts["f/p/x"].Triggers); got != test.triggers {
				t.Errorf("got the triggers %q, want %q", got, test.triggers)
			}
			if len(d.Errors()) > 0 || len(d.Problems) > 0 != test.warns {
				t.Errorf("got the problems %v", d.Problems)
			}
		})
	}
}

func TestUnversioned(t *testing.T) {
	for body, want := range map[string]bool{
		"FROM ducklake.main.a, 's3:///b.csv'": false,
		"SELECT 1":                            true,
		"CREATE TEMP MACRO m() AS TABLE FROM ducklake.main.a; FROM m()": false,
		"FROM ducklake.main.a, unknown()":                               true,
		"FROM ducklake.main.a, 'local.csv'":                             true,
		"ATTACH 'datatable' AS pg; FROM ducklake.main.a, pg.b":          true,
		"-- $f (s3object)\nFROM ducklake.main.a, read_csv($f) b":        true,
	} {
		if got := compile(t, files{"f/p/x.sql": "-- pipeline\n" + body}).Scripts["f/p/x"].Unversioned; got != want {
			t.Errorf("%s: got %v", body, got)
		}
	}
}

func TestProblems(t *testing.T) {
	const lander = "# pipeline\nimport wmill\ndef main():\n  wmill.write_s3_file('s3:///cold/a.csv', b'')\n"
	for _, test := range []struct{ file, source, want string }{
		{"x.sql", table("x", "") + "\nWHERE WHERE", `x.sql:4: SQL error: syntax error at or near "WHERE"`},
		{"x.sql", table("x", "") + "\nWHERE a = 'open", "x.sql:4: this string is never closed"},
		{"x.sql", table("x", "") + ";\nDROP TABLE y", "x.sql:4: a script with materialize ends with its one query"},
		{"x.sql", "-- pipeline\nFROM ducklake.mian.a,\nducklake.mian.b", `x.sql:2: lake not configured: "mian"; did you mean "main"?`},
		{"x.sql", "-- pipeline\n\nATTACH 'datatable' AS pg", "x.sql:3: data table not configured"},
		{"x.sql", "-- pipeline\nFROM 's3://in/a.csv'", "write s3:///in/a.csv"},
		{"x.sql", "-- pipeline\nSELECT 'caf\xe9'", "x.sql:2: the file is not UTF-8"},
		{"x.py", "#\x00 \x00p\x00", "x.py:1: the file is not UTF-8"},
		{"x.sql", table("x", "", "on data_upload"), "x.sql:3: on data_upload needs an S3Object parameter"},
		{"x.py", "# pipeline\n# materialize ducklake://main/x\ndef main(): pass", "x.py:2: only a DuckDB script can materialize"},
		{"x.py", "# pipeline\n# requirements: rich\ndef main(): pass", "x.py:2: there is no dependencies/rich.requirements.in"},
		{"x.py", "# pipeline\ndef run(): pass", "x.py:1: warning: the script has no main"},
		{"x.py", "# pipeline\nimport land\ndef main(): pass", "x.py:2: warning: land is taken for a package on PyPI"},
		{"x.py", "# pipeline\nfrom f.p.gone import main", "x.py:2: warning: the workspace has no script to import"},
		{"x.sql", table("x", "", "on ducklake://main/tirps"), "did you mean ducklake://main/trips?"},
		{"x.sql", table("x", "", "on s3://cold/a.csv"), "a slash is missing: write s3:///cold/a.csv"},
		{"x.sql", table("x", "", "on s3:///cold/a.cvs", "on s3:///partner/*.csv", "on s3://cold/daily.csv"), "did you mean s3:///cold/a.csv?"},
		{"x.sql", table("x", "", "on ducklake://main/x"), "x.sql:3: warning: the script writes ducklake://main/x itself"},
		{"x.sql", table("x", "", "on schedule"), "x.sql:3: warning: no schedule file"},
		{"x.sql", table("x", "", "on kafka"), "create f/p/x.kafka_trigger.yaml"},
		{"x.sql", table("x", "", "mute ducklake://main/trips"), "x.sql:3: warning: mute has no effect"},
		{"x.sql", table("trips", ""), "x.sql:2: warning: f/p/trips also materializes"},
		{"x.sql", "-- materialize ducklake://main/x\nSELECT 1", "x.sql:1: warning: the script has no pipeline line"},
	} {
		d := compile(t, files{"f/p/land.py": lander, "f/p/trips.sql": table("trips append", ""), "f/p/" + test.file: test.source},
			func(s *settings.Settings) { s.Storages["cold"] = settings.Storage{Bucket: "cold"} })
		if len(d.Problems) != 1 || !strings.Contains(d.Problems[0].String(), test.want) || d.Problems[0].Fix == "" {
			t.Errorf("%q: got %v, want %q", test.source, d.Problems, test.want)
		}
		if !slices.Equal(d.Scripts["f/p/x"].Errors, d.Errors()) || len(d.ProblemsIn("p")) != len(d.Problems) || len(d.ProblemsIn("q")) > 0 {
			t.Errorf("%q: the problem is not filed under its script and folder", test.source)
		}
	}
}

func TestScheduleErrorStopsItsScript(t *testing.T) {
	d := compile(t, files{"f/p/x.sql": table("x", "", "on schedule"), "f/q/s.schedule.yaml": "script_path: f/p/x\nschedule: daily"})
	if errs := d.Scripts["f/p/x"].Errors; len(errs) != 1 || errs[0].File != "f/q/s.schedule.yaml" || len(d.ProblemsIn("p")) != 1 {
		t.Errorf("got %v", d.Problems)
	}
}

func TestCycleIsPrintedOnEachMember(t *testing.T) {
	d := compile(t, files{"f/p/a.sql": table("a", "c"), "f/p/b.sql": table("b", "a"), "f/q/c.sql": table("c", "b"), "f/p/below.sql": table("below", "c")})
	var got []string
	for _, problem := range d.Problems {
		got = append(got, fmt.Sprintf("%s:%d %s", problem.File, problem.Line, strings.SplitN(problem.Message, ": ", 2)[1]))
	}
	want := []string{
		"f/p/a.sql:3 f/p/a -> f/p/b -> f/q/c -> f/p/a",
		"f/p/b.sql:3 f/p/b -> f/q/c -> f/p/a -> f/p/b",
		"f/q/c.sql:3 f/q/c -> f/p/a -> f/p/b -> f/q/c",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestPackages(t *testing.T) {
	const python = "import os, yaml, wmill\nfrom ..my_lib import dates\n"
	const typeScript = "import 'zod'; import 'ky@1/x'; import 'node:fs'; import '/f/my-lib/dates'"
	for _, test := range []struct {
		files files
		want  string
	}{
		{files{"f/p/x.py": python}, "arrow pyyaml wmill"},
		{files{"f/p/x.py": "# extra_requirements:\n# PyYAML==6.0\n#rich\n# pipeline\ndef main(): pass\n" + python}, "PyYAML==6.0 arrow rich wmill"},
		{files{"f/p/x.py": "# requirements: web\n# rich>=13\n" + python, "dependencies/web.requirements.in": "httpx # client\n"}, "httpx rich>=13 wmill"},
		{files{"f/p/x.py": python, "f/p/x.script.lock": "# py: 3.12\r\nwmill==1.0 \\\r\n  --hash=sha256:00\r\n"}, "wmill==1.0"},
		{files{"f/p/x.ts": typeScript, "dependencies/package.json": `{"dependencies": {"zod": "^3", "unused": "1"}}`}, "dayjs ky@1 zod@^3"},
		{files{"f/p/x.ts": typeScript, "f/p/x.script.lock": "{\"dependencies\": {\"zod\": \"latest\"}}\n//bun.lock\n{\"zod\": [\"zod@3.1.0\", \"\"]}"}, "dayjs ky@1 zod@3.1.0"},
	} {
		if _, isPython := test.files["f/p/x.py"]; isPython {
			test.files["f/my-lib/dates.py"] = "import arrow\nimport f.p.x"
		} else {
			test.files["f/my-lib/dates.bun.ts"] = "import 'dayjs'; import '../p/x.ts'"
		}
		d := compile(t, test.files)
		if got := strings.Join(d.Scripts["f/p/x"].Packages, " "); got != test.want || len(d.Problems) > 0 {
			t.Errorf("%v: got %q and %v, want %q", test.files, got, d.Problems, test.want)
		}
	}
}

func TestHashFollowsWhatAScriptDependsOn(t *testing.T) {
	build := func(file, text string) *deploy.Deployment {
		texts := files{"f/p/x.py": "from .a import n", "f/p/a.py": "from f.p import b", "f/p/b.py": "", "f/p/other.py": ""}
		texts[file] = text
		return compile(t, texts)
	}
	before := build("f/p/b.py", "")
	for file, changes := range map[string]bool{"f/p/b.py": true, "f/p/x.script.yaml": true, "f/p/x.script.lock": true, "f/p/other.py": false} {
		after := build(file, "# edited")
		if changed := after.Scripts["f/p/x"].Hash != before.Scripts["f/p/x"].Hash; changed != changes || after.ID == before.ID {
			t.Errorf("editing %s: the hash changed: %v; the id went from %s to %s", file, changed, before.ID, after.ID)
		}
	}
}

func TestDeploymentIsRepeatableAndSurvivesJSON(t *testing.T) {
	texts := files{
		"f/p/a.sql":           "\uFEFF" + table("a key=id", "b", "retry 2 5s", "on schedule", "freshness 1h"),
		"f/p/b.ts":            "// pipeline\n// tagg x\nexport function main(n: number) { wmill.ducklake()`DELETE FROM b` }",
		"f/p/a.schedule.yaml": "script_path: f/p/a\nschedule: 0 6 * * *\nargs: {n: [1, '<']}",
		"f/p/r.resource.yaml": "value: {a: 1}",
	}
	d := compile(t, texts)
	encoded := testenv.Must(json.Marshal(d))
	var decoded deploy.Deployment
	testenv.Check(t, json.Unmarshal(encoded, &decoded))
	stored := cmpopts.IgnoreUnexported(diagnostic.Diagnostic{})
	if diff := cmp.Diff(d, &decoded, stored) + cmp.Diff(d, compile(t, texts), stored); diff != "" {
		t.Error(diff)
	}
	if source := decoded.Source(decoded.Scripts["f/p/a"]); !strings.HasPrefix(source, "-- pipeline") {
		t.Errorf("the source starts %q", source[:5])
	}
}

func BenchmarkCompileChain(b *testing.B) {
	for _, size := range []int{3, 40, 5000} {
		texts := files{}
		for i := range size {
			texts[fmt.Sprintf("f/p/t%d.sql", i)] = table(fmt.Sprint("t", i), fmt.Sprint("t", i+1))
		}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				compile(b, texts)
			}
		})
	}
}

func TestATableMadeInMemoryWarns(t *testing.T) {
	for body, warns := range map[string]bool{
		"CREATE OR REPLACE TABLE t AS SELECT 1":                    true,
		"CREATE TABLE IF NOT EXISTS t (id INT)":                    true,
		"CREATE TABLE ducklake.main.t AS SELECT 1":                 false,
		"ATTACH 'ducklake' AS dl; USE dl; CREATE TABLE t (id INT)": false,
		"CREATE TABLE t AS SELECT 1; COPY t TO 's3:///t.csv'":      false,
	} {
		d := compile(t, files{"f/p/x.sql": "-- pipeline\n" + body})
		if strings.Contains(fmt.Sprint(d.Problems), "t is made in memory") != warns {
			t.Errorf("%s: got %v", body, d.Problems)
		}
	}
}
