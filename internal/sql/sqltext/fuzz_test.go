package sqltext_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv/seed"
)

var sqlSeeds = []string{
	"-- $a (text) = 'x'\n-- $1 b (int[])\nATTACH OR REPLACE 'ducklake://main:s' AS dl (READ_ONLY, a 'b'); SET x = 1.5e3;",
	`WITH RECURSIVE a(n) AS NOT MATERIALIZED (SELECT E'\'\x41', $t$;$t$, "a""b") /* /* ; */ */ FROM a`,
	"CREATE OR REPLACE TEMP MACRO IF NOT EXISTS m(a) AS a::INT; FROM read_csv('s3:///' || {partition} || '.csv') WHERE d = {partition} OR \"{partition}\"",
}

func FuzzSplit(f *testing.F) {
	for _, seed := range sqlSeeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		statements, _ := sqltext.Split(source)
		for _, s := range statements {
			if source[s.Offset:s.End()] != s.Text || s.Line != 1+strings.Count(source[:s.Offset], "\n") {
				t.Fatalf("%+v is out of place", s)
			}
			if alone, err := sqltext.Split(s.Text); err != nil || len(alone) != 1 || len(alone[0].Tokens) != len(s.Tokens) || alone[0].Verb() != s.Verb() {
				t.Fatalf("%q alone is %+v, %v", s.Text, alone, err)
			}
			for _, token := range s.Tokens {
				if len(token.Value()) > len(token.Text) {
					t.Fatalf("%q stands for %q", token.Text, token.Value())
				}
			}
			attach, isAttach := sqltext.ParseAttach(s)
			if _, _, isMacro := s.Macro(); isAttach && (isMacro || attach.Target.Kind != sqltext.String) {
				t.Fatalf("%q is read as %+v", s.Text, attach)
			}
		}
		for _, d := range sqltext.Declarations(source) {
			if d.Name == "" || !strings.Contains(source, d.Name) {
				t.Fatalf("%+v is declared", d)
			}
		}
	})
}

// FuzzPartitionKey holds that no key changes the shape of a script.
func FuzzPartitionKey(f *testing.F) {
	for _, seed := range sqlSeeds {
		f.Add(seed, `'"; --\`)
	}
	shape := func(source string) (kinds string, err error) {
		tokens, err := sqltext.Tokenize(source)
		for _, token := range tokens {
			kinds += string('0' + rune(token.Kind))
		}
		return kinds, err
	}
	f.Fuzz(func(t *testing.T, source, key string) {
		if _, err := shape(source); err != nil {
			return
		}
		plain, _ := shape(sqltext.WithPartition(source, "k"))
		if got, err := shape(sqltext.WithPartition(source, key)); err != nil || got != plain {
			t.Fatalf("it becomes %q (%v)", sqltext.WithPartition(source, key), err)
		}
	})
}

func TestMain(m *testing.M) {
	seed.Fix()
	m.Run()
}
