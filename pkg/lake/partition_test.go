package lake_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
)

func TestEachStrategyKeepsToItsPartition(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		rows := func(values string) string { return "FROM (VALUES " + values + ") v(id, note)" }
		replace := func(key, values string) load { return newLoad(assets.Replace, "r", rows(values)).in(key) }
		w.changes(replace("a", "(1, 'x'), (2, 'x')"), 2, 0, 0)
		w.changes(replace("b", "(1, 'x'), (2, 'x')"), 2, 0, 0)
		w.changes(replace("a", "(2, 'x'), (1, 'x')"), 0, 0, 0)
		w.changes(replace("a", "(3, 'y')"), 1, 0, 2)
		w.holds("FROM lake.r", "1,x,b 2,x,b 3,y,a")
		w.exec("UPDATE lake.r SET note = 'edited' WHERE id = 3")
		w.changes(replace("a", "(3, 'y')"), 1, 0, 1)
		w.exec("UPDATE lake.r SET _wm_partition = 'a' WHERE id = 2")
		w.changes(replace("a", "(3, 'y'), (2, 'x')"), 0, 0, 0)
		w.changes(newLoad(assets.Replace, "r", "FROM lake.r WHERE false").in("a"), 0, 0, 2)
		w.refuses(newLoad(assets.Replace, "r", "SELECT 1 AS id").in("a"), `column "note" (VARCHAR) is missing`, `("id", "note")`)
		w.holds("SELECT count(*) FROM __ducklake_metadata_lake.ducklake_partition_column", "1")

		// The catalog cannot count a partition whose rows share a file with another's, or are in no file.
		w.exec("ALTER TABLE lake.r RESET PARTITIONED BY; INSERT INTO lake.r VALUES (4, 'x', 'c'), (5, 'x', 'd'), (6, 'x', 'e')")
		w.changes(replace("d", "(7, 'x')"), 1, 0, 1)
		w.changes(newLoad(assets.Replace, "inlined", rows("(1, 'x'), (2, 'x')")).in("a"), 2, 0, 0)
		w.exec("DELETE FROM lake.inlined WHERE id = 1")
		w.changes(newLoad(assets.Replace, "inlined", rows("(2, 'x')")).in("a"), 0, 0, 0)
		w.exec("CALL lake.set_option('data_inlining_row_limit', 10, table_name => 'inlined'); INSERT INTO lake.inlined VALUES (3, 'x', 'b')")
		w.changes(newLoad(assets.Replace, "inlined", rows("(4, 'x')")).in("b"), 1, 0, 1)

		w.changes(newLoad(assets.Merge, "m", rows("(1, 'x'), (NULL, 'x')"), "id").in("a"), 2, 0, 0)
		w.changes(newLoad(assets.Merge, "m", rows("(1, 'x'), (NULL, 'x')"), "id").in("b"), 2, 0, 0)
		w.changes(newLoad(assets.Merge, "m", rows("(1, 'y'), (NULL, 'y')"), "id").in("a"), 0, 2, 0)
		w.holds("FROM lake.m", "1,x,b 1,y,a NULL,x,b NULL,y,a")

		// A receipt is for one partition, and the source's own key gives way to the target's.
		for _, key := range []string{"a", "b"} {
			w.changes(newLoad(assets.Append, "log", "FROM lake.r WHERE id = 1").of("file").in(key), 1, 0, 0)
			w.changes(newLoad(assets.Append, "log", "FROM lake.r WHERE id = 1").of("file").in(key), 0, 0, 0)
		}
		w.holds("FROM lake.log", "1,x,a 1,x,b")

		w.write(newLoad(assets.Replace, "whole", "SELECT 1 AS id"))
		w.refuses(newLoad(assets.Replace, "whole", "SELECT 1 AS id").in("a"), "made without partitions", "--full-refresh")
	})
}

func TestPartitionKeysStayText(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		keys := []string{`it's "x"`, "../../up", `a\b%2F=`, "NULL", "__HIVE_DEFAULT_PARTITION__", "007", "7", " 7", strings.Repeat("東", 66)}
		for round := range int64(2) {
			for _, key := range keys {
				w.changes(newLoad(assets.Replace, "t", fmt.Sprint("SELECT ", round, " AS n")).in(key), 1, 0, round)
			}
		}
		w.holds("SELECT count(DISTINCT _wm_partition), sum(n) FROM lake.t", fmt.Sprintf("%d,%[1]d", len(keys)))
	})
}
