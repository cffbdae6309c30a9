package engine_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// readingItself is a managed script that reads src and its own table, t.
func readingItself(strategy assets.Strategy, text string, keys ...string) engine.Request {
	request := managed("t", strategy, text, keys...)
	request.Managed.Reads = []assets.Asset{table("src"), table("t")}
	return request
}

func withSource(t *testing.T) *fixture {
	t.Parallel()
	f := setUp(t)
	f.run(managed("src", assets.Replace, "SELECT range AS id, TIMESTAMP '2026-01-01' + to_days(range::INT) AS ts, 1.5::DECIMAL(9, 2) AS amount FROM range(3)"))
	return f
}

const describeT = "SELECT string_agg(column_name || ' ' || column_type, ', ') || ' ' || (SELECT count(*) FROM ducklake.main.t) FROM (DESCRIBE ducklake.main.t)"

func TestAScriptsOwnTableStartsEmptyWithTheColumnsOfItsQuery(t *testing.T) {
	f := withSource(t)
	const src, own, same = " FROM _wm_target.src ", " _wm_target.t ", "id BIGINT, ts TIMESTAMP, amount DECIMAL(9,2) 3"
	for text, want := range map[string]string{
		src + "WHERE id > (SELECT coalesce(max(id), -1) FROM ducklake.main.t)":                                                           same,
		"ATTACH 'ducklake' AS dl; USE dl; FROM src WHERE ts > (SELECT coalesce(max(ts), '1970-01-01') FROM t)":                           same,
		"ATTACH 'ducklake' AS dl; FROM dl.src WHERE id NOT IN (SELECT dl.t.id FROM dl.t)":                                                same,
		src + "s WHERE NOT EXISTS (FROM query_table('_wm_target.t') o WHERE o.id = s.id)":                                                same,
		src + "ANTI JOIN" + own + "USING (id)":                                                                                           same,
		"SELECT s.*" + src + "s LEFT JOIN" + own + "o ON o.id = s.id WHERE o.id IS NULL":                                                 same,
		"SELECT * FROM" + own + "UNION ALL SELECT *" + src + "WHERE id > (SELECT coalesce(max(id), -1) FROM" + own + ")":                 same,
		"WITH old AS (FROM" + own + ") FROM (FROM old UNION ALL" + src + ") QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts) = 1": same,
		src + "EXCEPT FROM" + own: same,
		"SET VARIABLE since = (SELECT max(ts) - INTERVAL 3 DAY FROM" + own + ");" + src + "WHERE coalesce(ts > getvariable('since'), true)":         same,
		"CREATE TEMP TABLE m AS SELECT max(ts) AS last FROM" + own + "; SELECT src.*" + src + ", m WHERE last IS NULL OR ts > last":                 same,
		"CREATE TEMP MACRO last_id() AS (SELECT coalesce(max(id), -1) FROM" + own + ");" + src + "WHERE id > last_id()":                             same,
		"SELECT id AS k, NULL AS note" + src + "WHERE k > (SELECT coalesce(max(k), -1) FROM" + own + ")":                                            "k BIGINT, note INTEGER 3",
		"SELECT k, seen FROM" + own + "UNION ALL SELECT id, ts" + src:                                                                               "k BIGINT, seen TIMESTAMP 3",
		"SELECT id, amount * 2 AS twice, coalesce(o.seen, ts) AS seen" + src + "LEFT JOIN" + own + "o USING (id) WHERE current_date > '2000-01-01'": "id BIGINT, twice DECIMAL(18,2), seen TIMESTAMP 3",
		"SELECT (SELECT coalesce(max(id), 0) FROM" + own + ") + row_number() OVER () AS id" + src:                                                   "id BIGINT 3",
	} {
		f.run(script("DROP TABLE IF EXISTS ducklake.main.t"))
		if _, err := f.Run(t.Context(), readingItself(assets.Append, text)); err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		f.scalar("SELECT ("+describeT+") -- "+text, strconv.Quote(want))
	}
}

func TestAFullRefreshDoesNotSeeTheOldTable(t *testing.T) {
	f := withSource(t)
	f.run(managed("t", assets.Append, "SELECT 99 AS id, 'x' AS gone"))
	request := readingItself(assets.Append, "SELECT id, ts FROM _wm_target.src WHERE is_new(ts)")
	request.Prelude = []sqltext.Snippet{{File: "f/lib.sql", Line: 1, SQL: "CREATE TEMP MACRO is_new(x) AS x > (SELECT coalesce(max(ts) - INTERVAL 1 DAY, '1970-01-01') FROM ducklake.main.t)"}}
	request.Managed.Rules.Rebuild = true
	f.run(request)
	f.scalar(describeT, `"id BIGINT, ts TIMESTAMP 3"`)

	request = readingItself(assets.History, "SELECT id FROM _wm_target.src WHERE id NOT IN (SELECT id FROM _wm_target.t_current WHERE valid_to IS NULL)", "id")
	request.Managed.Reads[1], request.Managed.Rules.Rebuild = table("t_current"), true
	f.run(request)
	f.scalar("SELECT count(*) FROM ducklake.main.t_current", "3")
}

func TestAFullRefreshRefusesAScriptThatWouldSeeTheOldTableByAnotherName(t *testing.T) {
	f := withSource(t)
	f.run(managed("t", assets.Append, "SELECT 99 AS id"))
	f.run(script("USE ducklake.main; CREATE VIEW seen AS FROM t; CREATE VIEW newest AS SELECT max(id) AS id FROM seen; CREATE VIEW unrelated AS FROM src"))
	refresh := func(text string) engine.Request {
		request := managed("t", assets.Append, text)
		request.Managed.Rules.Rebuild = true
		return request
	}
	for _, text := range []string{
		"SELECT id FROM ducklake.main.src WHERE id > (FROM ducklake.main.newest)",
		"CREATE TEMP TABLE mark AS FROM ducklake.main.seen; SELECT id FROM ducklake.main.src ANTI JOIN mark USING (id)",
		"USE ducklake.main; SET VARIABLE own = 't'; SELECT id FROM src ANTI JOIN query_table(getvariable('own')) USING (id)",
	} {
		f.fails(refresh(text), "would see its old rows")
		paged := managed("t", assets.Append, text)
		paged.Managed.Shadow = &engine.Shadow{Dir: t.TempDir(), Page: "1"}
		f.check(f.WithShadow(t.Context(), paged.Managed.Shadow.Dir, func() error {
			f.fails(paged, "would see its old rows")
			return nil
		}))
	}
	f.scalar("FROM ducklake.main.t", "99")
	f.run(refresh("CREATE TEMP TABLE ids AS SELECT id FROM ducklake.main.unrelated; FROM ids"))
	f.scalar("SELECT count(*) FROM ducklake.main.seen", "3")
}

func TestColumnsThatOnlyTheOwnTableCouldGiveAreRefused(t *testing.T) {
	f := withSource(t)
	for text, want := range map[string]string{
		"FROM _wm_target.t": "cannot be found",
		"SELECT id, o.note FROM _wm_target.src LEFT JOIN _wm_target.t o USING (id)":              `"note" comes only from`,
		"SELECT id FROM _wm_target.src WHERE id > (SELECT max(t.other) FROM _wm_target.t)":       "read only those that it selects",
		"FROM _wm_target.src WHERE id > (SELECT max(id) FROM _wm_target.t AT (VERSION => 1))":    "no earlier versions",
		"FROM _wm_target.nothing WHERE id > (SELECT coalesce(max(id), -1) FROM ducklake.main.t)": "nothing does not exist",
	} {
		f.fails(readingItself(assets.Append, text), want)
	}
}

func TestAnAppendsOwnWritesAreNoNewInput(t *testing.T) {
	f := withSource(t)
	for i, c := range []struct{ before, rows string }{{"", "3"}, {"", "3"}, {"DELETE FROM ducklake.main.t", "3"}, {"", "3"}, {"INSERT INTO ducklake.main.src (id) VALUES (9)", "7"}} {
		if c.before != "" {
			f.run(script(c.before))
		}
		request := readingItself(assets.Append, "SELECT id, (SELECT count(*) FROM _wm_target.t) AS n FROM _wm_target.src")
		request.RunID, request.Managed.Input, request.Managed.InputSnapshots = fmt.Sprint("run", i), engine.SourcesInput, true
		f.run(request)
		f.scalar("SELECT count(*) FROM ducklake.main.t", c.rows)
	}
}
