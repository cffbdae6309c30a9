package settings

import "testing"

func FuzzSettings(f *testing.F) {
	f.Add("storages: {a: {bucket: b, prefix: /c/, endpoint: 'http://d'}, e: {azure: {account: f, container: g, key: aGk=}}}\nlakes: {h: {storage: a, path: i}}")
	f.Add("limits: {upload: 1GiB, requests_per_second: 5}\nalerts: [{on: [failed], webhook: 'http://a'}]\nlineage: {url: 'http://b'}\nretention: {runs: 2d}\nvariables: {a: '$${B}'}")
	f.Fuzz(func(t *testing.T, content string) {
		r := &reader{settings: defaults(t.Name()), file: "millrace.yaml", lakeLines: map[string]int{}}
		r.read([]byte(content))
		for _, p := range r.problems {
			if p.Message == "" || p.Fix == "" {
				t.Fatalf("%+v", p)
			}
		}
		if s := r.settings; len(r.problems) == 0 && (!safeName.MatchString(s.Workspace) || s.Limits.Upload < 1 || s.Limits.RequestsPerSecond < 1) {
			t.Fatalf("%+v is accepted", s)
		}
	})
}
