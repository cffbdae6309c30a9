package yamltext

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestTabsAsIndentation(t *testing.T) {
	for content, want := range map[string]string{
		"a:\n\tb:\n\t\tc: 1\n\td: 2\n": `{"a":{"b":{"c":1},"d":2}}`,
		"a:\n\tb: 1\n  c: 2\n":         `{"a":{"b":1,"c":2}}`,
		"a:\n    b: 1\n\tc: 2\n":       `{"a":{"b":1,"c":2}}`,
		"a:\n  b: 1\nc:\n\td: 2\n":     `{"a":{"b":1},"c":{"d":2}}`,
		"a:\n  b:\n\tc: 1\n":           "3: this line is indented with a tab",
		"a:\n\tb: [1\n":                "not valid YAML",
	} {
		var got string
		if root, problem := Parse([]byte(content)); problem != nil {
			got = fmt.Sprint(problem.Line, ": ", problem.Message)
		} else {
			var value any
			if err := root.Decode(&value); err != nil {
				t.Fatal(err)
			}
			text, _ := json.Marshal(value)
			got = string(text)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", content, got, want)
		}
	}
}
