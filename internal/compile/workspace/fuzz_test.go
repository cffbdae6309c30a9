package workspace_test

import (
	"encoding/json"
	"testing"

	"github.com/millrace/millrace/internal/compile/workspace"
)

func FuzzItemFiles(f *testing.F) {
	const target = "script_path: f/p/s\nis_flow: false\n"
	kinds := []string{"resource", "schedule", "script", "kafka_trigger", "http_trigger", "postgres_trigger", "variable"}
	for i, seed := range []string{
		"value: {a: &a [1.0, 01, True, ~, !!float 2, '!inline f/p/s.py'], b: *a}",
		target + "schedule: 0 0 6 * * *\ntimezone: UTC\nargs: {a: [1]}\nretry: {constant: {attempts: 2, seconds: 3}}",
		"timeout: 5\nconcurrent_limit: 2\nlock: [a, b]\ntag: t",
		target + "kafka_resource_path: f/p/r\ngroup_id: g\ntopics: [t]\nfilters: [{key: a, value: 1}]\nbatch: {max_bytes: 1MB, max_wait: 1s}",
		target + "route_path: a/:b/*c\nhttp_method: post\nauthentication_method: none",
		target + "postgres_resource_path: f/p/r\nreplication_slot_name: s\npublication_name: p\ntables: [a.b]",
		"value: a\nis_secret: true",
	} {
		f.Add(uint8(i), []byte(seed))
	}
	f.Fuzz(func(t *testing.T, kind uint8, content []byte) {
		items := workspace.Parse(map[string][]byte{"f/p/s.py": nil, "f/p/s." + kinds[int(kind)%len(kinds)] + ".yaml": content})
		if _, err := json.Marshal(items); err != nil {
			t.Fatalf("what was read cannot be stored: %v", err)
		}
		for _, p := range items.Problems {
			if p.File == "" || p.Line < 1 || p.Message == "" || p.Fix == "" {
				t.Fatalf("%+v", p)
			}
		}
	})
}
