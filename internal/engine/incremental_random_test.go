package engine_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/sql/logicalplan"
	"github.com/millrace/millrace/internal/testenv"
)

var (
	incrementalCases = flag.Int("incremental.cases", 0, "how many random refreshes to check, in place of the usual number")
	incrementalSeed  = flag.Uint64("incremental.seed", 1, "the seed of their queries and histories")
)

func casesOr(usual, long int) int {
	switch {
	case *incrementalCases > 0:
		return *incrementalCases
	case testenv.Long():
		return long
	}
	return usual
}

// This needs no lake, and so tries many more queries than the next test can.
func TestTheKeysOfAChangeHoldEveryRowThatDiffers(t *testing.T) {
	t.Parallel()
	ctx, random := t.Context(), rand.New(rand.NewPCG(*incrementalSeed, 1))
	var conn *sql.Conn
	exec := func(format string, args ...any) {
		t.Helper()
		if _, err := conn.ExecContext(ctx, fmt.Sprintf(format, args...)); err != nil {
			t.Fatalf("%s: %v", fmt.Sprintf(format, args...), err)
		}
	}
	open := func() {
		db := testenv.Must(sql.Open("duckdb", "?threads=1"))
		opened := testenv.Must(db.Conn(ctx))
		t.Cleanup(func() { _, _ = opened.Close(), db.Close() })
		conn = opened
		exec("ATTACH ':memory:' AS l; %s; %s", randomTables(random), grammarMacros)
	}
	open()
	checked := 0
	for range casesOr(150, 5000) {
		query, promised := randomQuery(random, 3)
		plan, err := logicalplan.Parse(testenv.Must(catalog.QueryColumn(ctx, conn, logicalplan.Serialize, query))[0])
		if promised <= topOnly && err != nil || promised == ineligible && err == nil {
			t.Fatalf("%s\ngave the error %v", query, err)
		} else if err != nil {
			continue
		}
		// DuckDB fails an assertion on a few nested joins, which leaves nothing to compare with, and its database unusable.
		if _, err := conn.ExecContext(ctx, "BEGIN; CREATE TEMP TABLE earlier AS "+query); err != nil {
			if !strings.HasPrefix(err.Error(), "INTERNAL Error") {
				t.Fatalf("%s: %v", query, err)
			}
			open()
			continue
		}
		for _, in := range plan.Inputs {
			exec("CREATE TEMP TABLE old_%s AS FROM l.%[1]s", in.Name)
		}
		history := randomChange(random) + "; " + randomChange(random) + "; " + randomChange(random)
		exec("%s", history)
		conditions := []string{"true"}
		for _, in := range plan.Inputs {
			exec("CREATE TEMP TABLE %s AS %s; CREATE TEMP TABLE %s AS FROM l.%s UNION ALL FROM %[1]s", in.ChangedRows, differingRows("FROM l."+in.Name, "FROM old_"+in.Name), in.AllRows, in.Name)
			if in.Obstacle != "" && promised <= topOnly {
				t.Fatalf("%s\ncannot follow %s: %s", query, in.Name, in.Obstacle)
			} else if in.Obstacle != "" {
				conditions = append(conditions, "NOT EXISTS (FROM "+in.ChangedRows+")")
				continue
			}
			for _, keys := range in.Keys {
				var equal []string
				for _, position := range keys.Positions {
					equal = append(equal, []string{"k", "g", "ts", "v"}[position]+" IS NOT DISTINCT FROM "+logicalplan.KeyName(position))
				}
				conditions = append(conditions, fmt.Sprintf("NOT EXISTS (FROM (%s) WHERE %s)", keys.Query, strings.Join(equal, " AND ")))
			}
		}
		missed, err := catalog.QueryRows(ctx, conn, fmt.Sprintf("FROM (%s) WHERE %s", differingRows(query, "FROM earlier"), strings.Join(conditions, " AND ")))
		if err != nil || len(missed) > 0 {
			t.Fatalf("%s\nafter %s\nhas other rows outside its keys: %v %v\n%s", query, history, missed, err, strings.Join(conditions, "\n"))
		}
		exec("ROLLBACK")
		checked++
	}
	if checked == 0 {
		t.Error("no query had keys")
	}
}

func TestRandomQueriesEqualARebuildThroughRandomHistories(t *testing.T) {
	const nodes = 6
	t.Parallel()
	cases := casesOr(60, 5000)
	steps := min(max(cases/(2*nodes), 1), 8)
	for i := range max(cases/(nodes*steps), 1) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			f := setUp(t, []option{func(testing.TB, *pool.Config) {}, postgresCatalog}[i%2])
			playHistory(t, f, rand.New(rand.NewPCG(*incrementalSeed, uint64(i))), nodes, steps)
		})
	}
}

// refreshed is a replace of the grammar.
type refreshed struct {
	name, query string
	promised    promise
	// upset says that something has happened since its last run that may need a rebuild.
	upset bool
}

func playHistory(t *testing.T, f *fixture, random *rand.Rand, count, steps int) {
	const attach = "ATTACH 'ducklake://main' AS l;\n"
	_, reader := f.otherClient(t)
	f.run(script(attach + randomTables(random)))
	testenv.Must(reader.ExecContext(t.Context(), "SET TimeZone = 'UTC';"+grammarMacros))
	var nodes []*refreshed
	var made, history []string
	for i := range count {
		n := &refreshed{name: fmt.Sprint("t", i), upset: true}
		n.query, n.promised = randomQuery(random, 2+i%2, made...)
		nodes, made = append(nodes, n), append(made, "l."+n.name)
	}
	upset := func() {
		for _, n := range nodes {
			n.upset = true
		}
	}
	maintain := func(task maintenance.Task) {
		request := script("")
		request.Maintenance, history = &task, append(history, fmt.Sprintf("%+v", task))
		f.run(request)
	}
	write := func(statement string) {
		history = append(history, statement)
		f.run(script(attach + statement))
	}
	for step := range steps {
		for range min(step, 1+random.IntN(3)) {
			write(randomChange(random))
			if random.IntN(5) == 0 {
				maintain(maintenance.Task{Lake: "main", Thorough: true})
			}
		}
		switch random.IntN(12) {
		case 0:
			write("BEGIN; CALL ducklake_expire_snapshots('l', older_than => now()); COMMIT")
			upset()
		case 1:
			write("CREATE OR REPLACE TABLE l.b AS FROM l.b WHERE v <> 2")
			upset()
		case 2:
			if n := nodes[random.IntN(count)]; step > 0 {
				write(fmt.Sprintf("INSERT INTO l.%s %s", n.name, randomRows(random, 1)))
				n.upset = true
			}
		}
		for _, n := range nodes {
			request := refreshOf(n.name, attach+grammarMacros+n.query)
			if random.IntN(25) == 0 {
				// The engine is killed at any point, and the next attempt may find the commit made.
				doomed, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(200))*time.Millisecond)
				_, _ = f.Run(doomed, request)
				cancel()
				request.Attempt, n.upset = 2, true
			}
			got := f.run(request).Write.Refresh
			wrong, err := catalog.QueryRows(t.Context(), reader, differingRows(n.query, "FROM l."+n.name))
			if err != nil || len(wrong) > 0 {
				t.Fatalf("%s\nafter %s\nwas refreshed as %+v, and differs from a rebuild in %v %v", n.query, strings.Join(history, ";\n"), got, wrong, err)
			}
			if !n.upset && (n.promised <= topOnly && got.Mode != engine.Incremental || n.promised == ineligible && got.Mode != engine.Full || strings.Contains(got.Reason, "failed")) {
				t.Fatalf("%s\nafter %s\nwas refreshed as %+v", n.query, strings.Join(history, ";\n"), got)
			}
			n.upset = false
		}
	}
}
