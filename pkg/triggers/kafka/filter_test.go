package kafka

import (
	"strings"
	"testing"
)

func TestFilters(t *testing.T) {
	const either = `[{"key": "a", "value": 1}, {"key": "b", "value": 2}]`
	for _, c := range []struct{ filters, passes, stops string }{
		{`[{"key": "kind", "value": "sale"}]`, `{"kind": "sale", "n": 1}`, `{"kind": "Sale"} | {} | ["sale"] | kind | | {"kind": "sale"} x`},
		{`[{"key": "a.b", "value": 1}]`, `{"a.b": 1}`, `{"a": {"b": 1}}`},
		{`[{"path": "a.b", "value": 1}]`, `{"a": {"b": 1.0}} | {"a": {"b": 1e0}}`, `{"a.b": 1} | {"a": {"b": "1"}} | {"a": 1}`},
		{`[{"key": "id", "value": 9007199254740993}]`, `{"id": 9007199254740993}`, `{"id": 9007199254740992}`},
		{`[{"key": "a", "value": null}]`, `{"a": null}`, `{} | {"a": false} | {"a": []} | {"a": {}}`},
		{`[{"key": "a", "value": {"tags": ["x"]}}]`, `{"a": {"tags": ["y", "x"], "more": 1}}`, `{"a": {"tags": ["y"]}} | {"a": {"tags": "x"}}`},
		{either, `{"a": 1, "b": 2}`, `{"a": 1} | {"b": 2}`},
		{either + `, "filter_logic": "or"`, `{"a": 1} | {"b": 2}`, `{"a": 2}`},
		{`[{"any_of": ` + either + `}]`, `{"a": 1} | {"b": 2}`, `{}`},
		{`[{"none_of": ` + either + `}]`, "{} | not JSON | \xff", `{"a": 1} | {"b": 2}`},
		{`[{"none_of": [{"all_of": ` + either + `}]}]`, `{"a": 1}`, `{"a": 1, "b": 2}`},
	} {
		trigger, err := Parse([]byte(`{"kafka_resource_path": "f/k", "group_id": "g", "topics": ["t"], "filters": ` + c.filters + `}`))
		if err != nil {
			t.Fatal(err)
		}
		for want, payloads := range map[bool]string{true: c.passes, false: c.stops} {
			for payload := range strings.SplitSeq(payloads, "|") {
				if trigger.wanted(decode([]byte(payload))) != want {
					t.Errorf("%s on %s is %t", c.filters, payload, !want)
				}
			}
		}
	}
}
