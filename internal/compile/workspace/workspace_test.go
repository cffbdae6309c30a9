package workspace_test

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

func create(t *testing.T, root, name, content string) {
	t.Helper()
	file := filepath.Join(root, name)
	testenv.Check(t, os.MkdirAll(filepath.Dir(file), 0o700))
	testenv.Check(t, os.WriteFile(file, []byte(content), 0o600))
}

// parse takes the names and contents of files in turn.
func parse(namesAndContents ...string) workspace.Items {
	files := map[string][]byte{}
	for pair := range slices.Chunk(namesAndContents, 2) {
		files[pair[0]] = []byte(pair[1])
	}
	return workspace.Parse(files)
}

func TestReadTakesOnlyTheWorkspace(t *testing.T) {
	root := filepath.Join(t.TempDir(), "my café")
	want := []string{"dependencies/requirements.in", "f/a/big.sql", "f/a/small.csv", "f/a/sub/x.py", "u/bo/y.ts", "wmill.yaml"}
	ignored := strings.Fields(`millrace.yaml data/x.sql .millrace/x f/a/.#x.sql f/a/x.sql~ f/a/#x.sql# f/a/.DS_Store f/a/.env f/a/big.csv
		f/a/__pycache__/x.py f/a/node_modules/x.ts f/a/.venv/x.py f/a/env/pyvenv.cfg f/a/env/x.py`)
	for _, name := range slices.Concat(want, ignored) {
		content := "x"
		if strings.Contains(name, "big") {
			content = strings.Repeat("x", 2<<20)
		}
		create(t, root, name, content)
	}
	for link, target := range map[string]string{"f/a/loop": "..", "f/a/dangling.sql": "nowhere"} {
		testenv.Check(t, os.Symlink(target, filepath.Join(root, link)))
	}
	files, err := workspace.Read(root)
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(files))); diff != "" || err != nil {
		t.Errorf("error %v\n%s", err, diff)
	}
	if got, err := workspace.FindRoot(filepath.Join(root, "f/a/sub")); got != root || err != nil {
		t.Errorf("FindRoot = %s, %v", got, err)
	}
	if _, err := workspace.FindRoot(filepath.Join(root, "missing")); err == nil {
		t.Error("FindRoot accepted a folder that does not exist")
	}
}

func TestScriptsAndLanguages(t *testing.T) {
	items := parse(
		"wmill.yaml", "defaultTs: deno", "f/a/one.sql", "", "f/a/two.pg.sql", "", "f/a/three.ts", "", "f/a/four.bun.ts", "",
		"f/a/five__mod/script.py", "", "f/a/five__mod/helper.py", "", "f/a/five__mod/script.yaml", "tag: gpu\nlock: '!inline locks/five.lock'",
		"locks/five.lock", "rich==13.0", "f/a/x.flow/step.py", "", "f/a/key.resource.file.sql", "", "f/a/types.d.ts", "",
	)
	got := map[string]string{}
	for path, script := range items.Scripts {
		got[path] = strings.TrimSpace(script.Language + " " + script.Tag + " " + script.Lock)
	}
	want := map[string]string{"f/a/one": "duckdb", "f/a/two": "postgresql", "f/a/three": "deno", "f/a/four": "bun", "f/a/five": "python3 gpu rich==13.0"}
	if diff := cmp.Diff(want, got); diff != "" || len(items.Problems) > 0 {
		t.Errorf("problems %v\n%s", items.Problems, diff)
	}
}

func TestSchedule(t *testing.T) {
	items := parse("f/a/x.py", "", "f/b/nightly.schedule.yml", "\uFEFF"+strings.ReplaceAll(`script_path: f/a/x
schedule: 0 0 6 * * 2-6/2,1 *
cron_version: v1
timezone: Europe/Paris
enabled: false
paused_until: 2027-01-02T04:00:00+01:00
args: {day: 2027-01-02, id: 12345678901234567890123, zip: 01234, more: {z: [true, ~], a: "1"}}
tag: night
on_failure: null
retry: {exponential: {attempts: 3, multiplier: 2, seconds: 5}}`, "\n", "\r\n"))
	want := []workspace.Schedule{{Schedule: events.Schedule{
		Path: "f/b/nightly", Script: "f/a/x", Cron: "0 0 6 * * 1-5/2,0", Timezone: "Europe/Paris", Tag: "night",
		PausedUntil: time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC),
		Args: map[string]json.RawMessage{
			"day": []byte(`"2027-01-02"`), "id": []byte("12345678901234567890123"), "zip": []byte(`"01234"`), "more": []byte(`{"z":[true,null],"a":"1"}`),
		},
		Retry: &assets.Retry{Count: 3, Delay: 10 * time.Second, Backoff: 5, Max: 10 * time.Minute},
	}}}
	if diff := cmp.Diff(want, items.Schedules); diff != "" || len(items.Problems) > 0 {
		t.Errorf("problems %v\n%s", items.Problems, diff)
	}
}

func TestVariablesAndResources(t *testing.T) {
	items := parse(
		"f/a/v.variable.json", "{\n\t\"value\": \"a\\/b \\ud83d\\ude00 \\\\/\",\n\t\"is_secret\": true\n}",
		"f/a/r.resource.yaml", "resource_type: api\nvalue:\n  token: $var:f/a/v\n  cert: !inline f/a/r.resource.file.pem\n  set: !inline_fileset f/a/r.fileset",
		"f/a/r.resource.file.pem", "PEM\n", "f/a/r.fileset/one.sql", "1",
	)
	if want := (workspace.Variable{Value: `a/b 😀 \/`, Secret: true}); items.Variables["f/a/v"] != want {
		t.Errorf("got %+v, problems %v", items.Variables, items.Problems)
	}
	want := workspace.Resource{Type: "api", Value: []byte(`{"token":"$var:f/a/v","cert":"PEM\n","set":{"one.sql":"1"}}`)}
	if diff := cmp.Diff(want, items.Resources["f/a/r"]); diff != "" {
		t.Error(diff)
	}
}

func TestFaults(t *testing.T) {
	const target, daily = "script_path: f/a/load\n", "schedule: 0 6 * * *\n"
	for _, test := range []struct{ file, content, want string }{
		{"s.schedule.yaml", target + "schedule: 0 0 25 * * *", ":2: the cron line"},
		{"s.schedule.yaml", target + "schedule: */5 * * * *", ":2: not valid YAML"},
		{"s.schedule.yaml", target + "shedule: 0 6 * * *", "rename shedule to schedule"},
		{"s.schedule.yaml", target + daily + "timezone: Paris", ":3: unknown time zone"},
		{"s.schedule.yaml", target + daily + "args: [1]", ":3: expected a mapping"},
		{"s.schedule.yaml", target + daily + "enabled: soon", ":3: enabled is"},
		{"s.schedule.yaml", target + daily + "enable: false", ":3: warning: the key \"enable\" is ignored"},
		{"s.schedule.yaml", target + daily + "on_failure: flow/f/a/load", ":3: warning: flow/f/a/load is not a script of this workspace"},
		{"s.schedule.yaml", target + daily + "on_recovery: script/f/a/laod", `:3: there is no script "f/a/laod"`},
		{"s.schedule.yaml", target + "schedule: 0 0 6 * * 1", ":2: warning: the weekday is a number"},
		{"s.schedule.yaml", daily + "script_path: f/a/laod", "did you mean f/a/load?"},
		{"s.schedule.yaml", "script_path: f/a/flow\nis_flow: true", ":2: warning: Millrace runs scripts and not flows"},
		{"s.schedule.yaml", target + "schedule:\u00a00 6 * * *\nenabled: true", ":2: not valid YAML: this line has a no-break space"},
		{"x.js", "// pipeline", "its suffix is not that of a script"},
		{"x.SQL", "-- pipeline\rSELECT 1\r", "its suffix is not that of a script"},
		{"s.shedule.yaml", "", "rename it to f/a/s.schedule.yaml"},
		{"t.kafka_trigger.yaml", target + "kafka_resource_path: f/r\ngroup_id: g\ntopics: [t]\nfilter: []", `:5: warning: the key "filter" is ignored`},
		{"t.nats_trigger.yaml", target + "nats_resource_path: f/r\nsubjects: [s]\nuse_jet_stream: true", `did you mean "use_jetstream"?`},
		{"t.websocket_trigger.yaml", target, "warning: Millrace has no websocket triggers"},
		{"load.script.yaml", "summary: x\ncache_ttl: 60\npriority: 0", ":2: warning: Millrace ignores cache_ttl"},
		{"load.script.yaml", "summary: x\ntimeout: 1m", `:2: timeout is "1m"`},
		{"load.sql", "", "f/a/load is already defined by f/a/load.py"},
		{"v.variable.yaml", "value: {a: 1}", ":1: value must be a single value"},
		{"r.resource.yaml", "value: !inline f/a/gone", "the inlined file f/a/gone is missing"},
	} {
		problems := parse("f/a/load.py", "", "f/a/"+test.file, test.content).Problems
		if len(problems) != 1 || !strings.Contains(problems[0].String(), test.want) || problems[0].File != "f/a/"+test.file || problems[0].Fix == "" {
			t.Errorf("%q: got %v, want %q", test.content, problems, test.want)
		}
	}
}

func TestJinjaThatNoArgumentWouldFillIsAnError(t *testing.T) {
	for descriptor, want := range map[string]string{
		`select: "tag:{{ day | lower }}"`:                        "select computes from day",
		`exclude: [a, "tag:{{ 'x' ~ day }}"]`:                    "exclude computes from day",
		`selector: "{% if day %}a{% endif %}"`:                   "selector computes from day",
		`select: "{{ env_var('TAG') }}"`:                         "dbt does not read it as Jinja",
		`select: "tag:{{ day"`:                                   "select computes from day",
		`env: {A: "{{ day[:4] }}"}`:                              "A computes from day",
		`profile: {schema: "{{ tenant | lower }}"}`:              "schema computes from tenant",
		`vars: {a: "{{ 'dt=' ~ day }}"}`:                         "a computes from day",
		`vars: {a: '{{ "}}" ~ day }}'}`:                          "a computes from day",
		`vars: {a: "{% if day %}x{% endif %}"}`:                  "a computes from day",
		`vars: {a: "{{ not day }}"}`:                             "a computes from day",
		`vars: {a: "{{ env_var('A', day) }}"}`:                   "a computes from day",
		`vars: {a: "{% for d in days %}{{ d[0] }}{% endfor %}"}`: "a computes from days",
		`vars: {a: {b: ["{{ day.year }}"]}}`:                     "a computes from day",
		`vars: {a: [{{ day }}]}`:                                 "a key must be a single value",

		`{select: "tag:{{ day }}", exclude: ["{{- other -}}"], env: {A: '{"a": {"b": "{{day}}"}}'}}`:             "",
		`vars: {a: "{{ env_var('day', default='{{ day }}') | as_number }} {{ var('day') }}"}`:                    "",
		`vars: {a: "{%- if target.name == 'day' and var('x') is not defined %}1{% else %}{{ 1e3 }}{% endif %}"}`: "",
		`vars: {a: "{% for k, v in var('x').items() %}{{ k ~ v ~ loop.index }}{% endfor %}"}`:                    "",
		`vars: {a: "{{ (run_started_at - modules.datetime.timedelta(days=1)).year }} {{ dbt.type_string() }}"}`:  "",
	} {
		problems := parse("f/p/m__dbt/dbt_project.yml", "name: m", "f/p/m__dbt/wm_dbt.yaml", descriptor).Problems
		if want == "" && len(problems) > 0 || want != "" && (len(problems) != 1 || !problems[0].IsError() || !strings.Contains(problems[0].Message, want)) {
			t.Errorf("%s gave %v, want %q", descriptor, problems, want)
		}
	}
}

func TestWatchTellsASaveOfTheSettingsFromOneOfAScript(t *testing.T) {
	for file, want := range map[string]bool{"millrace.yaml": true, "millrace.yml": true, "wmill.yaml": false, "f/p/a.sql": false} {
		t.Run(file, func(t *testing.T) {
			root := t.TempDir()
			create(t, root, "f/p/a.sql", "SELECT 1")
			watcher := testenv.Must(workspace.Watch(root))
			defer watcher.Close()
			create(t, root, file, "saved")
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			if settingsChanged, err := watcher.Next(ctx); err != nil || settingsChanged != want {
				t.Errorf("got %v and the error %v, want %v", settingsChanged, err, want)
			}
		})
	}
}
