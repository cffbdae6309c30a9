package workspace_test

import (
	"strings"
	"testing"
)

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
