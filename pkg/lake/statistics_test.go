package lake_test

import (
	"testing"

	"github.com/millrace/millrace/pkg/assets"
)

// hideRows gives the lake what DuckLake's own statistics would hide: the rows of a rewritten snapshot, and NaNs.
func (w *writer) hideRows() {
	w.write(newLoad(assets.Append, "t", "SELECT i AS id, CASE WHEN i > 0 THEN i::VARCHAR END AS label FROM range(100) r(i)"))
	w.exec("DELETE FROM lake.t WHERE id < 50")
	if done := w.compact(true); done.Replaced == 0 {
		w.t.Fatal("no file was rewritten")
	}
	w.write(newLoad(assets.Append, "small", "SELECT x, x::FLOAT AS f, {a: x} AS s FROM (VALUES (0::DOUBLE), ('nan')) v(x)"))
	// The NaNs, one of each sign, are not in the file's last row group.
	w.write(newLoad(assets.Append, "large", "SELECT CASE i WHEN 3 THEN 'nan'::DOUBLE WHEN 4 THEN -'nan'::DOUBLE ELSE i % 1000 END AS x FROM range(250000) r(i)"))
}

func (w *writer) findsHiddenRows() {
	w.t.Helper()
	w.holds("SELECT count(*) FROM lake.t AT (VERSION => 1) WHERE id < 10", "10")
	w.holds("SELECT count(*) FROM lake.t AT (VERSION => 1) WHERE label IS NULL", "1")
	w.holds("SELECT min(id), count(*) FROM (SELECT id FROM lake.t AT (VERSION => 1) GROUP BY id)", "0,100")
	w.holds("SELECT min(id), max(id), count(*) FROM lake.t", "50,99,50")
	for _, condition := range []string{"x <> 0", "f <> 0", "s.a <> 0", "x > 5", "x >= 5", "x = 'nan'", "x IN (7, 'nan')", "x NOT IN (0)", "x < 5"} {
		w.holds("SELECT count(*) FROM lake.small WHERE "+condition, "1")
	}
	for _, condition := range []string{"x > 1e9", "x = 'nan'", "x NOT BETWEEN 0 AND 1000", "x IN (SELECT x FROM lake.small WHERE x > 0)"} {
		w.holds("SELECT count(*) FROM lake.large WHERE "+condition, "2")
	}
	w.holds("SELECT isnan(x) FROM (SELECT max(x) AS x FROM lake.large)", "true")
	w.holds("SELECT isnan(x) FROM (FROM lake.large ORDER BY x DESC LIMIT 1)", "true")
}

func TestStatisticsHideNoRowFromAStockDuckDB(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		w.hideRows()
		w.findsHiddenRows()
		w.write(newLoad(assets.Append, "t", "SELECT 200 AS id, 'late' AS label"))
		w.exec("DELETE FROM lake.t WHERE id = 200")
		w.exec("CALL ducklake_rewrite_data_files('lake', 't', delete_threshold => 0)")
		s.writer().findsHiddenRows()
	})
}

func TestStatisticsFromBeforeTheirTriggersAreRepaired(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		s.alter("DROP TRIGGER millrace_save_statistics; DROP TRIGGER millrace_file_nan; DROP TRIGGER millrace_table_nan",
			"DROP FUNCTION millrace_save_statistics, millrace_file_nan, millrace_table_nan CASCADE")
		w := s.writer()
		w.hideRows()
		w.holds("SELECT count(*) FROM lake.t AT (VERSION => 1) WHERE id < 10", "0")
		w.holds("SELECT count(*) FROM lake.small WHERE x <> 0", "0")
		s.mend("millrace_save_statistics", "millrace_file_nan", "millrace_table_nan")
		w = s.writer()
		w.findsHiddenRows()
		w.write(newLoad(assets.Append, "t", "SELECT 70 AS id, 'late' AS label"))
		w.holds("SELECT count(*) FROM lake.t WHERE id < 60", "10")
		w.holds("SELECT count(*) FROM lake.t AT (VERSION => 1) WHERE id < 10", "10")
	})
}
