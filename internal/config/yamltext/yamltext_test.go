package yamltext_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/config/yamltext"
)

func FuzzYAML(f *testing.F) {
	for _, seed := range []string{
		"a: &a {b: [1, 2]}\nc: {<<: [*a], d: !!int 3}\n", "a:\n\tb: !inline x\n", `{"a": "\/\ud83d\ude42"}`, "a: &a [*a]", "a: &a {<<: *a}", "a: 1\na: 2", "<<: 1", "{{a}}: b", "a: !!bool no way",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		root, problem := yamltext.Parse(content)
		if problem != nil {
			if problem.Line < 1 || problem.Message == "" || problem.Fix == "" {
				t.Fatalf("%+v", problem)
			}
			return
		}
		// Whatever is accepted has an end, and keys that are text.
		var walk func(*yaml.Node)
		walk = func(node *yaml.Node) {
			for key, value := range yamltext.Entries(node) {
				if key.Kind != yaml.ScalarNode {
					t.Fatalf("the key on line %d is of kind %d", key.Line, key.Kind)
				}
				walk(value)
			}
		}
		walk(root)
	})
}

func FuzzSize(f *testing.F) {
	for _, seed := range []string{"65537", "512KB", "16 MiB", "1024g", "999999999999G"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, ok := yamltext.Size(text); ok {
			if again, _ := yamltext.Size(yamltext.SizeText(size)); size < 1 || again != size {
				t.Fatalf("it is %d, which is written %s", size, yamltext.SizeText(size))
			}
		}
	})
}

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
		if root, problem := yamltext.Parse([]byte(content)); problem != nil {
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
