package lake_test

import (
	"testing"

	"github.com/millrace/millrace/pkg/assets"
)

func TestAnotherClientsHugeIntColumnIsRetypedBeforeItWouldRound(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	for table, load := range map[string]func(query string) load{
		"appended": func(query string) load { return newLoad(assets.Append, "appended", query) },
		"merged":   func(query string) load { return newLoad(assets.Merge, "merged", query, "id") },
	} {
		w.exec("CREATE TABLE lake." + table + " AS SELECT 1 AS id, 9::HUGEINT AS n, [9::HUGEINT] AS l, 'a' AS last")
		w.write(load("SELECT 2 AS id, 10::HUGEINT AS n, [n] AS l, 'b' AS last"))
		w.holds("SELECT DISTINCT typeof(n) FROM lake."+table, "HUGEINT")
		w.write(load("SELECT 3 AS id, 9007199254740995::HUGEINT AS n, [n] AS l, 'c' AS last"))
		w.holds("SELECT concat_ws(' ', *COLUMNS(*)) FROM lake."+table+" WHERE n > 10", "3 9007199254740995 [9007199254740995] c")
		w.holds("SELECT id, last FROM lake."+table+" WHERE n = 9", "1,a")
	}
}
