package yamltext_test

import (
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
