package lake_test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func (l load) tested(tests ...assets.DataTest) load {
	for i, test := range tests {
		test.Line = i + 3
		l.Tests = append(l.Tests, lake.Test{DataTest: test, SQL: "lake.known"})
	}
	return l
}

func TestAFailedTestPublishesNothing(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		rows := func(strategy assets.Strategy, values string) load {
			return newLoad(strategy, "t", `FROM (VALUES `+values+`) v(id, "it's")`, "id")
		}
		notNull := assets.DataTest{Type: "not_null", Columns: []string{"IT'S"}}
		w.refuses(rows(assets.Replace, "(1, NULL)").tested(notNull), "not_null(IT'S) found 1 bad row")
		w.holds("SELECT count(*) FROM ducklake_table_info('lake')", "0")
		w.changes(rows(assets.Replace, "(1, 'a'), (2, 'b')").tested(notNull), 2, 0, 0)
		for _, strategy := range []assets.Strategy{assets.Replace, assets.Append, assets.Merge, assets.History} {
			w.refuses(rows(strategy, "(1, NULL), (3, 'c')").of("file").tested(notNull), `{"id":1,"it's":null`)
		}
		w.holds("FROM lake.t", "1,a 2,b")
		// The test sees the whole table, also when no row changes, and the input that failed is not spent.
		w.refuses(rows(assets.Append, "(2, 'c')").tested(assets.DataTest{Type: "unique", Columns: []string{"id"}}), "1 repeated value", `"b"}`, `"c"}`)
		w.refuses(rows(assets.Merge, "(2, 'b')").tested(assets.DataTest{Type: "min_rows", MinRows: 3}), "only 2 rows")
		w.changes(rows(assets.Append, "(3, 'c')").of("file").tested(notNull), 1, 0, 0)
		w.refuses(rows(assets.Append, "(4, 'd')").tested(assets.DataTest{Type: "not_null", Columns: []string{"typo"}, Warn: true}), `names the column "typo"`)
	})
}

func TestWhatEachDataTestCounts(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	w.exec("CREATE TABLE lake.known AS FROM (VALUES (1), (1), (NULL)) v(code)")
	const rows = `FROM (VALUES (1, 'o''neil', 1.50), (1, 'o''neil', 2), (1, '東 京', 2), (2, NULL, 2), (2, NULL, NULL), (NULL, NULL, 2), (NULL, NULL, 3)) v(a, b, c)`
	tests := []assets.DataTest{
		{Type: "unique", Columns: []string{"b"}},
		{Type: "unique", Columns: []string{"a", "b"}},
		{Type: "not_null", Columns: []string{"b"}},
		{Type: "accepted_values", Columns: []string{"b"}, Values: []string{"o'neil", "x"}},
		{Type: "accepted_values", Columns: []string{"c"}, Values: []string{"1.5", "2", "none"}},
		{Type: "relationships", Columns: []string{"a"}, To: assets.Column{Asset: assets.NewTable(assets.Lake, "main", "", "known"), Name: "code"}},
		{Type: "min_rows", MinRows: 7},
		{Type: "min_rows", MinRows: 10},
	}
	w.refuses(newLoad(assets.Replace, "t", rows).tested(tests...), "unique(b) found 1 repeated value", "on line 8, relationships(a -> main/known.code) found 2 bad rows")
	for i := range tests {
		tests[i].Warn = true
	}
	// The second partition's tests do not see the first's rows.
	for _, partition := range []string{"p", "q"} {
		outcome := w.write(newLoad(assets.Replace, "t", rows).in(partition).tested(tests...))
		var counts []int64
		for _, test := range outcome.Tests {
			counts = append(counts, test.Violating)
		}
		if fmt.Sprint(counts) != "[1 2 4 1 1 2 0 3]" || outcome.Snapshot == 0 {
			t.Errorf("the outcome is %+v", outcome)
		}
	}
}
