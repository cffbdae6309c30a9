package engine_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// rival is a stock DuckDB with a lake of the same kind as the fixture's.
func rival(b *testing.B) func(statement string) {
	db, dir := stockDuckDB(b), b.TempDir()
	run := func(statement string) { testenv.Must(db.Exec(statement)) }
	run(fmt.Sprintf("ATTACH %s AS main_lake (DATA_PATH %s, META_JOURNAL_MODE 'WAL', DATA_INLINING_ROW_LIMIT 0); USE main_lake",
		sqltext.QuoteString("ducklake:sqlite:"+filepath.Join(dir, "lake.sqlite")), sqltext.QuoteString(dir)))
	return run
}

// stopwatch adds up the time of Millrace and of bare DuckDB for the same steps,
// which take turns so that both meet the same load.
type stopwatch struct{ managed, bare time.Duration }

func (s *stopwatch) race(managed, bare func()) {
	start := time.Now()
	managed()
	middle := time.Now()
	bare()
	s.managed, s.bare = s.managed+middle.Sub(start), s.bare+time.Since(middle)
}

func (s *stopwatch) report(b *testing.B, name string) {
	b.ReportMetric(float64(s.managed.Milliseconds())/float64(b.N), name+"-ms")
	b.ReportMetric(s.managed.Seconds()/s.bare.Seconds(), name+"/bare")
}

func BenchmarkChainOf40Tables(b *testing.B) {
	var builds [2]stopwatch
	for b.Loop() {
		f, bare := setUp(b), rival(b)
		for round := range builds {
			query := func(i int, lake string) string {
				if i == 0 {
					return fmt.Sprintf("SELECT range AS id, range + %d AS n, 'row ' || range AS note FROM range(1000)", round)
				}
				return fmt.Sprintf("SELECT id, n + 1 AS n, note FROM %s.t%d", lake, i-1)
			}
			for i := range 40 {
				builds[round].race(
					func() { f.run(managed(fmt.Sprint("t", i), assets.Replace, query(i, "ducklake.main"))) },
					func() { bare(fmt.Sprintf("CREATE OR REPLACE TABLE t%d AS %s", i, query(i, "main_lake"))) })
			}
		}
	}
	builds[0].report(b, "build")
	builds[1].report(b, "rebuild")
}

func BenchmarkMergeOfAMillionRows(b *testing.B) {
	const rows = "SELECT range AS id, hash(range, %[1]d) %% 1000 AS amount, 'customer ' || range AS name FROM range(%[1]d, %[1]d + 1000000)"
	var merge stopwatch
	for b.Loop() {
		f, bare := setUp(b), rival(b)
		first, second := fmt.Sprintf(rows, 0), fmt.Sprintf(rows, 500000)
		f.run(managed("t", assets.Merge, first, "id"))
		bare("CREATE TABLE t AS " + first)
		merge.race(
			func() { f.run(managed("t", assets.Merge, second, "id")) },
			func() {
				bare("CREATE TEMP TABLE s AS " + second + "; BEGIN; DELETE FROM t WHERE id IN (SELECT id FROM s); INSERT INTO t FROM s; COMMIT")
			})
	}
	merge.report(b, "merge")
}

func BenchmarkInlineCall(b *testing.B) {
	f := setUp(b)
	f.run(managed("t", assets.Replace, "FROM range(1000)"))
	for b.Loop() {
		f.run(script(clientPreamble + "SELECT count(*) FROM t"))
	}
}

func BenchmarkColdStart(b *testing.B) {
	f := setUp(b)
	f.run(managed("t", assets.Replace, "FROM range(1000)"))
	for b.Loop() {
		pool := pool.New(f.config)
		_, err := pool.Run(b.Context(), script("SELECT count(*) FROM ducklake.main.t"))
		f.check(err)
		f.check(pool.Close())
	}
}
