package engine_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// Every table and query of the grammar has these columns, so that any can stand within another.
const (
	grammarColumns = "k INTEGER, g VARCHAR, ts TIMESTAMPTZ, v BIGINT"
	grammarMacros  = "CREATE TEMP MACRO bump(x) AS x + 1; CREATE TEMP MACRO over_a(n) AS TABLE FROM l.a WHERE v > n;\n"
	grammarView    = "CREATE VIEW l.both_view AS FROM l.a WHERE v <> 3 UNION ALL FROM l.b"
)

// promise is what the manual says of a query.
type promise int

const (
	// rowWise and byK can be refreshed incrementally. In the one no row depends on another of its table, and in the other only on those with its k.
	rowWise promise = iota
	byK
	// topOnly can be too, but a query that reads it may not.
	topOnly
	unpromised
	ineligible
)

// production makes a query of others, for which $1 and $2 stand. It keeps its promise if theirs are no weaker than needs.
type production struct {
	text         string
	gives, needs promise
}

var productions = []production{
	{"FROM $1 WHERE v % 3 <> 0 OR g IS NULL", rowWise, byK},
	{"SELECT k, upper(g) AS g, ts + INTERVAL 5 HOURS AS ts, bump(v) AS v FROM $1", rowWise, byK},
	{"WITH w AS $1 FROM w WHERE v > 2 UNION ALL FROM w WHERE v < 5", rowWise, byK},
	{"FROM $1 UNION ALL FROM $2", rowWise, byK},
	{"SELECT x.k, y.g, x.ts, x.v + y.v AS v FROM $1 x JOIN $2 y ON x.k = y.k", rowWise, byK},
	{"SELECT x.k, y.g, x.ts, coalesce(y.v, -x.v) AS v FROM $1 x LEFT JOIN $2 y ON x.k = y.k::BIGINT AND y.v > 1", byK, byK},
	{"SELECT x.k, coalesce(y.g, 'none') AS g, x.ts, y.v FROM $1 x LEFT JOIN $2 y ON x.k = y.k AND (x.v > y.v OR y.g = 'a')", byK, byK},
	{"SELECT DISTINCT k, g, date_trunc('day', ts) AS ts, v % 2 AS v FROM $1", byK, byK},
	{"SELECT k, string_agg(g, '' ORDER BY g)[:9] AS g, max(ts) AS ts, sum(v)::BIGINT AS v FROM $1 GROUP BY k", byK, byK},
	{"SELECT k, g, min(ts) AS ts, (median(v) * 2)::BIGINT + count(DISTINCT v) AS v FROM $1 GROUP BY ALL HAVING count(*) > 1 OR max(v) > 5", byK, byK},
	{"SELECT k, g, ts, (sum(v) OVER (PARTITION BY k ORDER BY ts))::BIGINT AS v FROM $1", byK, byK},
	{"FROM $1 QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC, v, g) = 1", byK, byK},
	{"SELECT count(*)::INTEGER AS k, min(g) AS g, ts::DATE::TIMESTAMPTZ AS ts, sum(v)::BIGINT AS v FROM $1 GROUP BY ts::DATE", topOnly, rowWise},
	{"SELECT min(k) AS k, max(g) AS g, date_trunc('month', ts) AS ts, max(v) AS v FROM $1 GROUP BY 3", topOnly, rowWise},
	{"SELECT count(k)::INTEGER AS k, CASE WHEN g IN ('a', 'A') THEN 'first' ELSE left(g, 1) || '.' END AS g, max(ts) AS ts, sum(v)::BIGINT AS v FROM $1 GROUP BY 2", topOnly, rowWise},
	{"SELECT count(*)::INTEGER AS k, d.g, max(x.ts) AS ts, sum(x.v)::BIGINT AS v FROM l.a x LEFT JOIN l.dimension d USING (k) GROUP BY d.g", topOnly, rowWise},
	{"SELECT max(x.k) AS k, x.g, y.ts, sum(x.v)::BIGINT AS v FROM l.b x JOIN l.a y USING (k) GROUP BY ALL", topOnly, rowWise},
	{"SELECT count(*)::INTEGER AS k, d.g, max(y.ts) AS ts, sum(x.v)::BIGINT AS v FROM l.a x, l.dimension d, l.b y WHERE x.k = d.k AND y.v = d.v AND x.g = x.g GROUP BY d.g", topOnly, rowWise},
	{"SELECT (v * 0.5 + 1.25)::INTEGER AS k, min(g) AS g, max(ts) AS ts, count(*) AS v FROM $1 GROUP BY 1", unpromised, unpromised},
	{"SELECT k, g, ts::DATE::TIMESTAMPTZ AS ts, rank() OVER (PARTITION BY ts::DATE ORDER BY v) AS v FROM $1", unpromised, unpromised},
	{"SELECT k, g, ts, count(*) OVER (PARTITION BY g, k) + count(*) OVER (PARTITION BY g) AS v FROM $1", unpromised, unpromised},
	{"SELECT coalesce(x.k, y.k) AS k, y.g, x.ts, x.v FROM $1 x FULL JOIN $2 y ON x.k = y.k", unpromised, unpromised},
	{"SELECT y.k, x.g, y.ts, x.v FROM $1 x RIGHT JOIN $2 y ON x.k IS NOT DISTINCT FROM y.k + 1", unpromised, unpromised},
	{"SELECT y.k, x.g, y.ts, x.v FROM $1 x LEFT JOIN $2 y ON x.v = y.k", unpromised, unpromised},
	{"SELECT y.k, x.g, y.ts, x.v FROM $1 x, $2 y WHERE x.v = y.k AND x.g < y.g", unpromised, unpromised},
	{"FROM $1 x ANTI JOIN $2 y USING (k)", unpromised, unpromised},
	{"FROM $1 x SEMI JOIN $2 y ON x.v = y.k", unpromised, unpromised},
	{"FROM $1 x WHERE k NOT IN (SELECT k FROM $2 WHERE v > 6)", unpromised, unpromised},
	{"FROM $1 x WHERE EXISTS (FROM $2 y WHERE y.k = x.k AND y.v > x.v)", unpromised, unpromised},
	{"SELECT k, g, ts, v - (SELECT min(v) FROM $2) AS v FROM $1", unpromised, unpromised},
	{"SELECT x.k, x.g, y.ts, x.v FROM $1 x ASOF LEFT JOIN $2 y ON x.k = y.k AND x.ts >= y.ts", unpromised, unpromised},
	{"SELECT k, g, max(ts) AS ts, count(*) + grouping(g) AS v FROM $1 GROUP BY k, ROLLUP (g)", unpromised, unpromised},
	{"SELECT k, g, max(ts) AS ts, count(*) AS v FROM $1 GROUP BY CUBE (k, g)", unpromised, unpromised},
	{"FROM $1 EXCEPT ALL FROM $2", unpromised, unpromised},
	{"FROM $1 UNION FROM $2", unpromised, unpromised},
	{"FROM (SELECT DISTINCT ON (g) * FROM $1 ORDER BY g, k, ts, v)", unpromised, unpromised},
	{"SELECT k, g, ts, unnest([v, 1]) AS v FROM $1", unpromised, unpromised},
	{"SELECT 7 AS k, 'all' AS g, max(ts) AS ts, count(*) AS v FROM $1 UNION ALL FROM $2", unpromised, unpromised},
	{"FROM $1 ORDER BY ALL LIMIT 9", ineligible, ineligible},
	{"FROM $1 WHERE random() < 2", ineligible, ineligible},
	{"FROM $1 WHERE ts < current_date", ineligible, ineligible},
}

// randomQuery reads the grammar's tables, and perhaps some further ones.
func randomQuery(random *rand.Rand, depth int, tables ...string) (string, promise) {
	if depth == 0 {
		sources := append([]string{"l.a", "l.a", "l.b", "l.dimension", "l.both_view", "over_a(1)"}, tables...)
		return "FROM " + sources[random.IntN(len(sources))], rowWise
	}
	// Half come from the productions that are promised.
	p := productions[random.IntN([]int{18, len(productions)}[random.IntN(2)])]
	text, gives := p.text, p.gives
	for _, place := range []string{"$1", "$2"} {
		if !strings.Contains(text, place) {
			continue
		}
		inner, given := randomQuery(random, random.IntN(depth), tables...)
		if text, gives = strings.ReplaceAll(text, place, "("+inner+")"), max(gives, given); given > p.needs {
			gives = max(gives, unpromised)
		}
	}
	return text, gives
}

// randomRows has NULLs in every column, and rows that repeat.
func randomRows(random *rand.Rand, count int) string {
	rows := make([]string, count)
	for i := range rows {
		values := []string{
			fmt.Sprint(random.IntN(16)), fmt.Sprintf("'%c'", "abAc"[random.IntN(4)]),
			fmt.Sprintf("TIMESTAMPTZ '2020-01-27 00:00:00+00' + INTERVAL %d HOURS", random.IntN(40)*7), fmt.Sprint(random.IntN(9)),
		}
		if column := random.IntN(16); column < len(values) {
			values[column] = "NULL"
		}
		if rows[i] = "(" + strings.Join(values, ", ") + ")"; i > 0 && random.IntN(5) == 0 {
			rows[i] = rows[i-1]
		}
	}
	return "VALUES " + strings.Join(rows, ", ")
}

var grammarTables = []string{"a", "b", "dimension"}

func randomTables(random *rand.Rand) (script string) {
	for _, name := range grammarTables {
		script += fmt.Sprintf("CREATE TABLE l.%s (%s); INSERT INTO l.%[1]s %[3]s;\n", name, grammarColumns, randomRows(random, 20))
	}
	return script + grammarView
}

// randomChange writes one of the grammar's tables.
func randomChange(random *rand.Rand) string {
	statements := []string{
		"INSERT INTO $t " + randomRows(random, 1+random.IntN(4)),
		"INSERT INTO $t " + randomRows(random, 6),
		"INSERT INTO $t FROM $t WHERE k = ?",
		"UPDATE $t SET v = (v + 1) % 9 WHERE k = ?",
		"UPDATE $t SET k = nullif(v, 4), ts = ts + INTERVAL 3 DAYS WHERE k = ?",
		"UPDATE $t SET g = nullif(lower(coalesce(g, 'b')), 'a') WHERE k = ? OR k IS NULL",
		"DELETE FROM $t WHERE k = ?",
		"DELETE FROM $t WHERE g = 'c' OR v = ? % 9",
	}
	return strings.NewReplacer("$t", "l."+grammarTables[random.IntN(len(grammarTables))], "?", fmt.Sprint(random.IntN(16))).Replace(statements[random.IntN(len(statements))])
}

// differingRows selects the rows that one query gives more often than another.
func differingRows(a, b string) string {
	return fmt.Sprintf("SELECT k, g, ts, v FROM (SELECT *, 1 AS side FROM (%s) UNION ALL SELECT *, -1 FROM (%s)) GROUP BY ALL HAVING sum(side) <> 0", a, b)
}
