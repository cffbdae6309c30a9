package lake_test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// differs expects the numbers of rows that the load's table lacks, and has too many.
func (w *writer) differs(l load, want string) {
	w.t.Helper()
	w.exec("CREATE OR REPLACE TEMP TABLE staged AS " + l.query)
	d, err := w.Compare(w.t.Context(), w.conn, lake.Comparison{Write: l.Write})
	if check(w.t, err); fmt.Sprint(d.Missing, d.Unexpected)+d.Columns != want {
		w.t.Errorf("%s: got %+v, want %s", l.query, d, want)
	}
}

func TestAComparisonCountsRepeatsAndOverlooksOnlyTheLastDigitsOfFloats(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	rows := func(values string) load {
		return newLoad(assets.Replace, "t", "SELECT k::HUGEINT AS k, x::DOUBLE AS x FROM (VALUES "+values+") v(k, x)")
	}
	const others = ", (NULL, 'nan'), (NULL, NULL), (3, 'inf')"
	w.write(rows("(1, '0.3'), (1, '0.3'), (2, '1e-17')" + others))
	for values, want := range map[string]string{
		"(2, '1e-17'), (1, '0.3'), (1, '0.3')":                                  "0 0",
		"(1, '0.30000000000000004'), (1, '0.29999999999999993'), (2, '-2e-17')": "0 0",
		"(1, '0.30000000000000004'), (2, '1e-17')":                              "0 1",
		"(1, '0.3'), (1, '0.3'), (1, '0.3'), (2, '1e-17')":                      "1 0",
		"(1, '0.3'), (1, '0.3000001'), (2, '1e-17')":                            "1 1",
		"(1, '0.3'), (4, '0.3'), (2, 'nan')":                                    "2 2",
	} {
		w.differs(rows(values+others), want)
	}

	versions := newLoad(assets.History, "h", "SELECT 1 AS id, 'a' AS plan, 'x' AS note", "id")
	versions.Track = []string{"plan"}
	w.write(versions)
	versions.query = "SELECT 1 AS id, 'a' AS plan, 'y' AS note"
	w.differs(versions, "0 0")
	versions.query = "SELECT 1 AS id, 'b' AS plan, 'x' AS note"
	w.differs(versions, "1 1")
}

func TestAComparisonLargerThanMemorySpills(t *testing.T) {
	t.Parallel()
	w, count := newSite(t, false).writer(), sized(600_000, 10_000_000)
	rows := func(factor string) load {
		return newLoad(assets.Replace, "t", fmt.Sprintf("SELECT repeat(md5(i::VARCHAR), 4) AS k, (i + 1) * %s AS x FROM range(%d) r(i)", factor, count))
	}
	w.write(rows("1e0"))
	w.exec(fmt.Sprintf("SET temp_directory = %s; SET threads = 1; SET memory_limit = '128MiB'", sqltext.QuoteString(t.TempDir())))
	w.differs(rows("(1 + 1e-15)"), "0 0")
}
