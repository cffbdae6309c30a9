package engine_test

import (
	"testing"
)

func TestABadValueChangesNoOtherThatIsCast(t *testing.T) {
	t.Parallel()
	const numbers = "k;a\n2;2,5\n3;n/a\n4;1.200\n5;007\n"
	f := setUp(t)
	f.expectLoads(t, []loads{
		{"cast_", "csv quarantine", "SELECT a::DECIMAL(9,2) AS a FROM FILE", steps("k;a\n1;1,5\n", numbers), "a DECIMAL(9,2): (1.50) (1200.00) (2.50) (7.00)"},
		{"tried", "csv", "SELECT TRY_CAST(a AS DOUBLE) AS a FROM FILE", steps(numbers, "!two ways", "k;a\n1;1.200\n2;x\n"), "a DOUBLE: (1200.0) (2.5) (7.0) (NULL)"},
		{"guarded", "csv", "SELECT a::DOUBLE AS a FROM FILE WHERE a <> 'n/a'", steps(numbers, "k;a\n1;3,5\n"), "a DOUBLE: (1200.0) (2.5) (3.5) (7.0)"},
		{"dates", "csv quarantine", "SELECT d::DATE AS d FROM FILE", steps("k;d\n1;28.02.2027\n2;unknown\n"), "d DATE: (2027-02-28)"},
		{"dashed", "json", "SELECT TRY_CAST(o.d AS DATE) AS d FROM FILE", steps(`{"o":{"d":"28-02-2027"}}{"o":{"d":"?"}}`), "d DATE: (2027-02-28) (NULL)"},
		{"written", "csv", "SELECT a, TRY_CAST(a AS INT) IS NULL AS bad FROM FILE WHERE k < 4", steps(numbers), "a VARCHAR, bad BOOLEAN: (2,5, true) (n/a, true)"},
	})
	f.scalar("SELECT list(text) FROM ducklake.main.cast__quarantine", `["3;n/a"]`)
}

func TestAColumnThatIsComputedWithKeepsItsType(t *testing.T) {
	t.Parallel()
	const total, first = "SELECT k, q * 2 AS n FROM FILE", "k,q\n1,2\n"
	setUp(t).expectLoads(t, []loads{
		{"product", "csv quarantine", total, steps(first, "k,q\n", "k,q\n2,\n", "k,q\n3,x\n4,1.25\n"), "k BIGINT, n DOUBLE: (1, 4.0) (2, NULL) (4, 2.5)"},
		{"named", "csv key", total, steps(first, "="+total+" WHERE k > 0", `!line 2 has "x" in the column "q"`, "k,q\n2,x\n"), "k BIGINT, n BIGINT: (1, 4)"},
		{"emptied", "csv replace", total, steps(first, "k,q\n"), "k BIGINT, n BIGINT: "},
		{"compared", "csv quarantine", "SELECT k FROM FILE WHERE q > '50'", steps("k,q,z\n1,60,1\n", "k,q,z\n2,100,x\n3,x,x\n4,7,x\n"), "k BIGINT: (1) (2)"},
		{"worded", "csv", "SELECT k FROM FILE WHERE q <> 'none'", steps("k,q\n1,a\n", "k,q\n2,5\n"), "k BIGINT: (1) (2)"},
		{"edited", "csv", "SELECT k FROM FILE WHERE q <> 'none'", steps("k,q\n1,a\n", "=SELECT k FROM FILE WHERE q * 2 > 0", "k,q\n2,5\n"), "k BIGINT: (1) (2)"},
		{
			"nested", "json quarantine", "SELECT year(d) AS y, o.n + 1 AS n FROM FILE",
			steps(`{"d":"2027-01-02","o":{"n":1}}`, `{"d":null,"o":null}`, `{"d":null,"o":{}}`, `{"d":null,"o":{"n":"x"}}`+"\n"+`{"d":null,"o":{"n":2}}`),
			"y BIGINT, n BIGINT: (2027, 2) (NULL, 3) (NULL, NULL) (NULL, NULL)",
		},
	})
}

func TestACodeIsMatchedWithATextColumnAsWritten(t *testing.T) {
	t.Parallel()
	const codes, want = "ducklake.main.codes", "k BIGINT, name VARCHAR: (1, ten) (2, two)"
	batches := steps("k,code\n1,1.10\n", "k,code\n2,2\n")
	f := setUp(t)
	f.expectLoads(t, []loads{{"codes", "csv", "", steps("code,name\n1.1,one\n1.10,ten\n2,two\n2.1,more\nx,word\n"), "code VARCHAR, name VARCHAR: (1.1, one) (1.10, ten) (2, two) (2.1, more) (x, word)"}})
	f.expectLoads(t, []loads{
		{"equal", "csv", "SELECT k, name FROM FILE f JOIN " + codes + " c ON c.code = f.code", batches, want},
		{"shared", "json", "SELECT k, name FROM FILE JOIN " + codes + " USING (code)", steps(`{"k":1,"code":1.10}`, `{"k":2,"code":2}`), want},
		{"among", "csv", "SELECT k FROM FILE WHERE code IN (SELECT code FROM " + codes + " WHERE name = 'one')", batches, "k BIGINT: "},
		{"measured", "csv", "SELECT DISTINCT f.code FROM FILE f JOIN " + codes + " c ON length(c.code) = f.code", steps("code\n3\n"), "code BIGINT: (3)"},
	})
}

func TestABatchWithNoRowsChangesNoColumn(t *testing.T) {
	t.Parallel()
	const rows, message, want = "k,v\n1,a\n", "No data for this period\n", "k BIGINT, v VARCHAR: (1, a)"
	const page, none, unnested = `{"data":[{"k":1,"v":"a"}]}`, `{"data":[]}`, "SELECT unnest(data, recursive := true) FROM FILE"
	const starred = "SELECT r.* FROM (SELECT unnest(data) AS r FROM FILE)"
	f := setUp(t)
	f.expectLoads(t, []loads{
		{"synced", "csv sync", "", steps(rows, message, "k\n"), want},
		{"keyed", "csv key", "", steps(message, rows, message), want},
		{"selected", "csv", "SELECT k + 0 AS k, v FROM FILE", steps("k,v\n", rows, message), want},
		{"replaced", "csv replace", "", steps(rows, "!is an empty file", message), want},
		{"renamed", "csv replace", "SELECT k AS n FROM FILE", steps(rows, "k,v\n"), "n BIGINT: "},
		{"pages", "json sync", unnested, steps(`{"data":[],"page":1}`, page, none, "="+unnested+" WHERE true", none), want},
		{"starred", "json key", starred, steps(none, page, `{"data":[],"page":1}`, `{"data":null}`), want},
		{"no_page", "json replace", starred, steps(page, none), "k BIGINT, v VARCHAR: "},
	})
	for i, content := range steps(rows, message) {
		key := "days/" + string(rune('a'+i)) + ".csv"
		f.putObject(key, content)
		f.run(f.load("versions", "history close", "FROM FILE", key))
	}
	for _, query := range []string{"FROM 's3:///days/*.csv'", "SELECT k, v FROM ducklake.main.versions_current"} {
		if got := f.shown(query); got != want {
			t.Errorf("%s gave %s, want %s", query, got, want)
		}
	}
}

func TestAFullRefreshKeepsBadRowsInQuarantine(t *testing.T) {
	t.Parallel()
	const first, all = "k,n\n1,5\n", "k,n\n1,5\n2,x\n"
	f := setUp(t)
	f.expectLoads(t, []loads{
		{"kept", "csv quarantine", "", steps(first, "*"+all), "k BIGINT, n BIGINT: (1, 5)"},
		{"computed", "csv quarantine", "SELECT n * 2 AS n FROM FILE", steps(first, "*"+all), "n BIGINT: (10)"},
		{"cast_", "csv quarantine", "", steps(first, "=SELECT n::VARCHAR AS n FROM FILE", "*"+all), "n VARCHAR: (5) (x)"},
		{"told", "csv quarantine", "", steps(first, "=FROM read_csv(FILE, types = {n: 'VARCHAR'})", "*"+all), "k BIGINT, n VARCHAR: (1, 5) (2, x)"},
		{"was_text", "csv quarantine", "", steps(all, "*"+first), "k BIGINT, n BIGINT: (1, 5)"},
	})
	_, err := f.refresh("", f.load("kept", "quarantine", "FROM FILE", "kept/1.csv"))
	f.check(err)
	f.scalar("SELECT (SELECT list(n) FROM ducklake.main.kept) || (SELECT list(line) FROM ducklake.main.kept_quarantine)", "[5,3]")
}
