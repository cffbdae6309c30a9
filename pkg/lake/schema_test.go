package lake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func TestColumnsMatchByNameAndTheSchemaIsFrozen(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		w.write(newLoad(assets.Append, "t", "SELECT 1 AS a, 2 AS b"))
		w.write(newLoad(assets.Append, "t", "SELECT 4 AS B, 3 AS a"))
		for _, strategy := range []assets.Strategy{assets.Append, assets.Merge} {
			w.refuses(newLoad(strategy, "t", "SELECT 1.5::DOUBLE AS a, 2 AS b", "a"), `column "a" is INTEGER in the table but DOUBLE in the batch, and the value 1.5`)
			w.refuses(newLoad(strategy, "t", "SELECT 1 AS a", "a"), `column "b" (INTEGER) is missing`)
			w.refuses(newLoad(strategy, "t", "SELECT 1 AS a, 2 AS b, 'x' AS c", "a"),
				"the schema of t is frozen", `column "c" (VARCHAR) is new`, `select exactly the table's columns ("a", "b")`, `ALTER TABLE t ADD COLUMN "c" VARCHAR`, "rebuild")
		}
		w.exec(`ALTER TABLE lake.t ADD COLUMN "c" VARCHAR`)
		w.write(newLoad(assets.Append, "t", "SELECT 'x' AS c, 5 AS a, 6 AS b"))
		w.holds("FROM lake.t", "1,2,NULL 3,4,NULL 5,6,x")
	})
}

func TestOnlyLosslessCastsAreMade(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	const refused = ""
	cases := []struct{ column, value, want string }{
		{"BIGINT", "7::TINYINT", "7"},
		{"INTEGER", "7::BIGINT", "7"},
		{"INTEGER", "5000000000", refused},
		{"DOUBLE", "7", "7.0"},
		{"DOUBLE", "9007199254740993", refused},
		{"FLOAT", "0.1::DOUBLE", refused},
		{"DECIMAL(9,2)", "0.1::DOUBLE", "0.10"},
		{"DECIMAL(9,2)", "0.125", refused},
		{"BIGINT", "sum(7)", "7"},
		{"BIGINT", "'007'", refused},
		{"BIGINT", "''", refused},
		{"BIGINT", "true", refused},
		{"VARCHAR", "DATE '2026-01-02'", "2026-01-02"},
		{"TIMESTAMP", "DATE '2026-01-02'", "2026-01-02 00:00:00"},
		{"DATE", "TIMESTAMP '2026-01-02 03:00:00'", refused},
		{"DATE", "7", refused},
		{"TIMESTAMPTZ", "'infinity'::TIMESTAMP", "infinity"},
		{"STRUCT(a INT)", "NULL::JSON", "NULL"},
		{"STRUCT(a INT, b INT)", "{'b': 1}", "{'a': NULL, 'b': 1}"},
		{"STRUCT(a INT)", "{'a': 1, 'b': 2}", refused},
		{"STRUCT(a INT)", "{'b': 2}", refused},
		{"INT[]", "[1.5]", refused},
		{"INT[]", "1", refused},
		{"VARCHAR[]", "[]::JSON[]", "[]"},
		{"MAP(VARCHAR, JSON)", "{'k': 1, 'absent': NULL, 's': '7'}", `{k=1, s='"7"'}`},
		{"STRUCT(m MAP(VARCHAR, JSON))[]", "[{'m': {'k': 1}}, {'m': NULL}]", "[{'m': {k=1}}, {'m': NULL}]"},
		{"STRUCT(a INT, b INT)", "MAP {}::MAP(VARCHAR, JSON)", "{'a': NULL, 'b': NULL}"},
		{"STRUCT(m STRUCT(a INT))", "{'m': MAP {}::MAP(VARCHAR, JSON)}", "{'m': {'a': NULL}}"},
		{"STRUCT(a INT, b JSON)[]", "[{'b': 'x', 'a': 1::BIGINT}, NULL]", `[{'a': 1, 'b': '"x"'}, NULL]`},
		{"STRUCT(a INT, b JSON)", "{'b': 'x', 'a': 1.5}", refused},
	}
	w.exec("BEGIN")
	for i, c := range cases {
		w.exec(fmt.Sprintf("CREATE TABLE lake.t%d (v %s)", i, c.column))
	}
	w.exec("COMMIT")
	for i, c := range cases {
		name := fmt.Sprint("t", i)
		l := newLoad(assets.Append, name, "SELECT "+c.value+" AS v")
		if c.want == refused {
			w.refuses(l, `column "v"`, "does not fit")
			continue
		}
		w.write(l)
		w.holds("FROM lake."+name, c.want)
	}
}

func TestBatchesOfJSONLoadThoughTheirTypesAreGuessedDifferently(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, strategy := range []assets.Strategy{assets.Append, assets.Merge} {
			for _, lines := range []string{
				`{"id": 1, "note": null, "price": 1.5, "mixed": 1, "tags": []}` + "\n" + `{"id": 2, "note": null, "price": 2.5, "mixed": "a", "tags": []}`,
				`{"id": 3, "note": "first", "price": 3, "mixed": "7", "tags": ["x"]}`,
				`{"id": 4, "note": null, "price": null, "mixed": 8, "tags": []}`,
				`{"id": 5, "note": "2026-01-02", "price": 5, "mixed": {"k": 1}, "tags": null}`,
			} {
				file := filepath.Join(s.t.TempDir(), "batch.jsonl")
				check(s.t, os.WriteFile(file, []byte(lines), 0o600))
				w.write(newLoad(strategy, string(strategy), "FROM read_json_auto("+sqltext.QuoteString(file)+")", "id"))
			}
			w.holds("SELECT id, note, price, mixed, tags FROM lake."+sqltext.QuoteName(string(strategy)),
				`1,NULL,1.5,1,[] 2,NULL,2.5,"a",[] 3,first,3.0,"7",["x"] 4,NULL,NULL,8,[] 5,2026-01-02,5.0,{"k":1},NULL`)
		}
	})
}

func TestAnEmptyJSONFileNeverShapesOrEmptiesATable(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	file := filepath.Join(t.TempDir(), "empty.jsonl")
	check(t, os.WriteFile(file, nil, 0o600))
	empty := "FROM read_json_auto(" + sqltext.QuoteString(file) + ")"
	if outcome := w.write(newLoad(assets.Append, "t", empty)); outcome.Snapshot != 0 {
		t.Errorf("outcome = %+v", outcome)
	}
	w.changes(newLoad(assets.Append, "t", "SELECT 1 AS id"), 1, 0, 0)
	w.changes(newLoad(assets.Merge, "t", empty, "id"), 0, 0, 0)
	w.refuses(newLoad(assets.Replace, "t", empty), "empty JSON file")
}

func TestValuesAreStoredExactlyOrRefused(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for value, want := range map[string]string{
			"(SELECT sum(n) FROM (VALUES (9007199254740992), (1)) v(n))": "9007199254740993,DECIMAL(38,0)",
			"{'n': [9007199254740993::UHUGEINT]}":                        "{'n': [9007199254740993]},STRUCT(n DECIMAL(38,0)[])",
			"MAP {'a'::ENUM('a', 'it''s, )'): [1, 2]::INT[2]}":           "{a=[1, 2]},MAP(VARCHAR, INTEGER[])",
			"9007199254740993::BIGNUM":                                   "9007199254740993,DECIMAL(38,0)",
			"INTERVAL '1 month 1192 hours 2 milliseconds'":               "1 month 1192:00:00.002,INTERVAL",
			"'01:02:03.000004'::TIME_NS":                                 "01:02:03.000004,TIME",
			"18446744073709551615::UBIGINT":                              "18446744073709551615,UBIGINT",
		} {
			w.write(newLoad(assets.Replace, "t", "SELECT "+value+" AS v"))
			w.holds("SELECT v, typeof(v) FROM lake.t", want)
		}
		for value, reason := range map[string]string{
			"170141183460469231731687303715884105727":  "at most 38 digits",
			"INTERVAL 1500 MICROSECONDS":               "finer than a millisecond",
			"INTERVAL '-1 day'":                        "negative",
			"INTERVAL 1200 HOURS":                      "1,193 hours",
			"[{'k': MAP {1: INTERVAL 1 MICROSECOND}}]": "finer than a millisecond",
			"TIMETZ '12:00:00+02'":                     "offset",
			"[union_value(n := 1)]":                    "cannot store",
			"'01:02:03.000000004'::TIME_NS":            "finer than a microsecond",
			"'101'::BIT":                               "cannot store",
		} {
			w.refuses(newLoad(assets.Replace, "t", "SELECT "+value+" AS v"), `column "v"`, reason)
		}
	})
}

func TestEqualIntervalsNeverBecomeOne(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, value := range []string{"span", "[{'k': MAP {1: span}}]"} {
			w.refuses(newLoad(assets.Replace, "t", "SELECT "+value+" AS v FROM (SELECT if(i = 0, INTERVAL 1 DAY, INTERVAL 24 HOURS) AS span FROM range(100) r(i))"),
				`column "v"`, "1 day and 24:00:00", "normalized_interval")
		}
		row := func(id int, span string) load {
			return newLoad(assets.Merge, "t", fmt.Sprintf("SELECT %d AS id, INTERVAL %s AS v", id, span), "id")
		}
		w.write(row(1, "30 DAYS"))
		w.refuses(row(2, "1 MONTH"), "1 month and 30 days")
		w.changes(row(1, "1 MONTH"), 0, 1, 0)
		w.write(newLoad(assets.Append, "t", "SELECT 2 AS id, normalized_interval(INTERVAL 30 DAYS) AS v"))
		w.holds("FROM lake.t", "1,1 month 2,1 month")
	})
}

func TestOrderByAnEnumKeepsItsOrderAgainstStoredRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, status := range []string{"new", "delivered", "paid"} {
			w.write(newLoad(assets.Merge, "t", "SELECT 1 AS id, '"+status+"'::ENUM('new', 'paid', 'delivered') AS status", "id").with(lake.Rules{OrderBy: "status"}))
		}
		w.holds("FROM lake.t", "1,delivered")
	})
}
