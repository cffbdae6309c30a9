package sqltext_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func TestSplit(t *testing.T) {
	for source, want := range map[string][]string{
		"":                                     nil,
		" ;; -- nothing;\n":                    nil,
		"SELECT 1;\n\nSELECT 2 -- two":         {"1:SELECT 1", "3:SELECT 2"},
		"SELECT 7 // 2; SELECT 3":              {"1:SELECT 7 // 2", "1:SELECT 3"},
		`SELECT ';''', "a;""b"; FROM t`:        {`1:SELECT ';''', "a;""b"`, "1:FROM t"},
		`SELECT E'\';', '\'; FROM t`:           {`1:SELECT E'\';', '\'`, "1:FROM t"},
		"SELECT $$;\n$$, $a$ $$; $a$;\nFROM t": {"1:SELECT $$;\n$$, $a$ $$; $a$", "3:FROM t"},
		"SELECT $1, $x; SELECT a$b$c; FROM t":  {"1:SELECT $1, $x", "1:SELECT a$b$c", "1:FROM t"},
		"/* a /* ; */\n; */ SELECT 1":          {"2:SELECT 1"},
		"\uFEFF-- it's\r\nSELECT 1;\r\nFROM t": {"2:SELECT 1", "3:FROM t"},
	} {
		statements, err := sqltext.Split(source)
		var got []string
		for _, s := range statements {
			got = append(got, fmt.Sprintf("%d:%s", s.Line, s.Text))
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("Split(%q): error %v\n%s", source, err, diff)
		}
	}
}

func TestUnclosedTokenNamesItsLine(t *testing.T) {
	for _, opening := range []string{"'a", `"a`, "/* /* */", "$x$ a $y$", `E'a\'`} {
		_, err := sqltext.Split("SELECT 1;\nSELECT " + opening + "\n\n")
		if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); !ok || fault.Line != 2 {
			t.Errorf("%s: got %v, want an error on line 2", opening, err)
		}
	}
}

func TestValue(t *testing.T) {
	for text, want := range map[string]string{
		`'it''s'`: "it's", `"a""b"`: `a"b`, `$t$a'b$t$`: "a'b", `E'a\n\'''\q'`: "a\n''q", "$day": "day", "Zoë": "Zoë", "1.5e-3": "1.5e-3",
	} {
		tokens, err := sqltext.Tokenize(text)
		if err != nil || len(tokens) != 1 || tokens[0].Value() != want {
			t.Errorf("%s: got %v, %v; want one token worth %q", text, tokens, err, want)
		}
	}
}

func TestQuotingRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.SampledFrom([]rune("a'\"\\;$-/*\né"))).Draw(t, "text")
		tokens, err := sqltext.Tokenize(sqltext.QuoteString(text) + " " + sqltext.QuoteName(text))
		if err != nil || len(tokens) != 2 || tokens[0].Value() != text || tokens[1].Value() != text {
			t.Fatalf("got %v, %v", tokens, err)
		}
	})
}

func TestTokensPointIntoTheirSource(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.StringOf(rapid.SampledFrom([]rune("aE1.'\"\\;$-/* \n:(é"))).Draw(t, "source")
		tokens, err := sqltext.Tokenize(source)
		end := 0
		for _, token := range tokens {
			if strings.TrimSpace(source[end:token.Offset]) != "" || source[token.Offset:token.End()] != token.Text {
				t.Fatalf("%+v is out of place", token)
			}
			if want := 1 + strings.Count(source[:token.Offset], "\n"); token.Line != want || len(token.Value()) > len(token.Text) {
				t.Fatalf("%+v should be on line %d", token, want)
			}
			end = token.End()
		}
		if err == nil && strings.TrimSpace(source[end:]) != "" {
			t.Fatalf("lost %q", source[end:])
		}
	})
}

func TestApplyKeepsLines(t *testing.T) {
	statements, _ := sqltext.Split("SELECT 0; SELECT a\n.\nb, c")
	tokens := statements[1].Tokens
	got := statements[1].Apply([]sqltext.Edit{
		{Start: tokens[5].Offset, End: tokens[5].End(), Text: "z"},
		{Start: tokens[1].Offset, End: tokens[3].End(), Text: "x"},
	})
	if want := "SELECT x\n\n, z"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestParseAttach(t *testing.T) {
	for source, want := range map[string]sqltext.Attach{
		"ATTACH 'ducklake' AS dl":                             {Kind: assets.Lake, Name: "main", Alias: "dl"},
		`attach database if not exists 'ducklake://b' as "L"`: {Kind: assets.Lake, Name: "b", Alias: "L", IfNotExists: true},
		"ATTACH OR REPLACE 'ducklake://b:stg' AS dl":          {Kind: assets.Lake, Name: "b", Schema: "stg", Alias: "dl", OrReplace: true},
		"ATTACH 'datatable' AS pg":                            {Kind: assets.DataTable, Name: "main", Alias: "pg"},
		"ATTACH 'res://f/a/db' AS pg":                         {Kind: assets.Resource, Name: "f/a/db", Alias: "pg"},
		"ATTACH 'ducklake:own.ducklake'":                      {},
		"ATTACH '$res:f/a/db' AS pg (type 'postgres', READ_ONLY)": {
			Kind: assets.Resource, Name: "f/a/db", Alias: "pg",
			Options: []sqltext.Option{{Name: "TYPE", Value: "postgres", Text: "type 'postgres'"}, {Name: "READ_ONLY", Text: "READ_ONLY"}},
		},
	} {
		statements, _ := sqltext.Split(source)
		got, ok := sqltext.ParseAttach(statements[0])
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(got, "Target")); diff != "" || !ok {
			t.Errorf("%s: ok is %v\n%s", source, ok, diff)
		}
	}
	for _, source := range []string{"SELECT 1", "ATTACH", "ATTACH 'ducklake' AS", "ATTACH 'ducklake' dl"} {
		statements, _ := sqltext.Split(source)
		if got, ok := sqltext.ParseAttach(statements[0]); ok {
			t.Errorf("%s was read as %+v", source, got)
		}
	}
}

func TestDeclarations(t *testing.T) {
	source := strings.Join([]string{
		"-- $file (s3object)",
		"-- $cap (DECIMAL(10,2)) = 5\r",
		"-- $note (text) = 'a (b)'",
		"-- $arg1 (DOUBLE PRECISION[])",
		"-- $arg2 (int,)",
		"-- $arg3 (DOUBLE),)",
		"-- $arg4 (DECIMAL(10,)",
		"-- $2 since (date)",
		"-- $1 arg5",
		"-- $cap (int)",
		"-- $5 is the price",
		"SELECT 1, -- $trailing (int)",
		"'\n-- $quoted (int)\n'",
	}, "\n")
	want := []sqltext.Declaration{
		{Name: "file", Type: "s3object", Line: 1},
		{Name: "cap", Type: "DECIMAL(10,2)", Default: "5", Line: 2},
		{Name: "note", Type: "text", Default: "'a (b)'", Line: 3},
		{Name: "arg1", Type: "DOUBLE PRECISION[]", Line: 4},
		{Name: "arg2", Line: 5}, {Name: "arg3", Line: 6}, {Name: "arg4", Line: 7},
		{Name: "since", Position: 2, Type: "date", Line: 8},
		{Name: "arg5", Position: 1, Line: 9},
	}
	if diff := cmp.Diff(want, sqltext.Declarations(source)); diff != "" {
		t.Error(diff)
	}
}

func TestSplitManaged(t *testing.T) {
	for source, wantSetup := range map[string]int{
		"FROM t;":                           0,
		"(SELECT 1) UNION (SELECT 2)":       0,
		"WITH a(x) AS (VALUES (1)) FROM a;": 0,
		"SET x = 1; CREATE OR REPLACE TEMP TABLE a AS FROM b; WITH RECURSIVE c AS MATERIALIZED (FROM a), d AS (FROM c) SELECT 1": 2,
	} {
		if body, err := sqltext.SplitManaged(source); err != nil || len(body.Setup) != wantSetup {
			t.Errorf("%s: got %d setup statements and %v, want %d", source, len(body.Setup), err, wantSetup)
		}
	}
	for source, want := range map[string]string{
		"-- only a comment":                          "line 1: a script with materialize has no query",
		"SET x = 1;\nCREATE TABLE a AS SELECT 1":     "line 2: CREATE is not allowed",
		"WITH a AS (SELECT 1) INSERT INTO b FROM a;": "line 1: INSERT is not allowed",
		"CREATE MACRO m(x) AS x;\nSELECT m(1)":       "line 1: CREATE is not allowed in a script with materialize, unless what it makes is temporary",
		"SUMMARIZE t":                                "line 1: SUMMARIZE cannot be the query",
		"SELECT 1;\nSELECT 2":                        "line 2: a script with materialize ends with its one query",
	} {
		_, err := sqltext.SplitManaged(source)
		if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); !ok || !strings.HasPrefix(fmt.Sprintf("line %d: %s", fault.Line, fault.Message), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

func TestASnippetCostsNothingForTheLinesAboveIt(t *testing.T) {
	const line = 1 << 50
	s := sqltext.Snippet{Line: line, SQL: "SELECT\n1"}.Statement()
	if s.Line != line || s.Tokens[0].Line != line || s.Tokens[1].Line != line+1 {
		t.Fatalf("%+v", s)
	}
}
