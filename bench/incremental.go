package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/jobs"
)

var sourceRows = flag.Int("source-rows", 10_000_000, "the rows behind the tables that are refreshed incrementally")

const (
	makeCustomers = "CREATE TABLE customers AS SELECT n::INTEGER AS customer, 'Customer ' || n AS name, 'country ' || n % 40 AS country FROM range(50000) t(n);"
	// An order comes every 3 seconds, so 10 million fill a year.
	makeOrders = `CREATE TABLE orders AS SELECT n AS id, (hash(n) %% 50000)::INTEGER AS customer, ['placed', 'paid', 'shipped'][1 + n %% 3] AS status,
		(hash(n, 1) %% 100000 / 100)::DECIMAL(12, 2) AS amount, to_timestamp(1767225600 + 3 * n) AS placed_at, 0 AS revision FROM range(%d) t(n);`
	// changeOrders sets the revision, by which the hand-written models find the rows.
	changeOrders = "UPDATE orders SET amount = amount + 1, revision = %d WHERE %s"
	modelsTotal  = "SELECT concat_ws(' ', (SELECT sum(amount) FROM filtered), (SELECT sum(amount) FROM joined), (SELECT sum(amount) FROM daily))"
)

// model is a table behind the orders. In its query, @ begins the name of a table.
type model struct {
	name, title, query string
	// leastSpeedup is how many times as fast as bare DuckDB's rebuild its refresh must be.
	leastSpeedup float64
}

var models = []model{
	{"filtered", "a filter", "SELECT * FROM @orders WHERE status <> 'placed'", 6.5},
	{"joined", "a left join", "SELECT o.*, c.name, c.country FROM @orders o LEFT JOIN @customers c USING (customer)", 12.5},
	{"daily", "a sum by day", "SELECT placed_at::DATE AS day, count(*) AS orders, sum(amount) AS amount FROM @orders GROUP BY day", 8},
}

func (m model) in(prefix string) string { return strings.ReplaceAll(m.query, "@", prefix) }

func (w workspace) writeModels(suffix, options string) (err error) {
	for _, m := range models {
		err = errors.Join(err, w.write(m.name+suffix+".sql", fmt.Sprintf("-- pipeline\n-- materialize ducklake://main/%s%s %s\n%s\n", m.name, suffix, options, m.in("ducklake.main."))))
	}
	return err
}

// recentRows picks 1,000 of the last 10,000.
func recentRows(rows, round int) string {
	return fmt.Sprintf("id >= %d AND id %% 10 = %d", rows-10_000, round%10)
}

// serveOrders has one slot, so that each run has the machine to itself, as the bare one has.
func (w workspace) serveOrders(rows int) (*dev, error) {
	err := w.writeModels("", "")
	for _, command := range [][]string{{"query", "--write", makeCustomers + fmt.Sprintf(makeOrders, rows)}, {"pipeline", "run", "chain"}} {
		if err == nil {
			_, err = untimed(w.millrace(command...))
		}
	}
	if err != nil {
		return nil, err
	}
	return w.serve("--slots", "1")
}

// refreshTimes is how long each node's run took after a change, and under "" how long the last came after its commit.
type refreshTimes map[string]time.Duration

// change updates some orders and waits for so many nodes. Those without refresh=full must run in the given mode, if there is one.
func (d *dev) change(ctx context.Context, round int, where, mode string, nodes int) (refreshTimes, error) {
	body, _ := json.Marshal(api.QueryRequest{SQL: fmt.Sprintf(changeOrders, round+1, where), Write: true}) // It holds only text.
	began := time.Now()
	if _, err := exchange(ctx, http.MethodPost, d.routes+"/query", string(body), new(any)); err != nil {
		return nil, err
	}
	for committed, pause := time.Now(), time.Second; ; pause = min(2*pause, 5*time.Second) {
		time.Sleep(pause) // Asking would take a core from the runs.
		var listed api.Runs
		if _, err := exchange(ctx, http.MethodGet, d.routes+"/runs?limit=20", "", &listed); err != nil {
			return nil, err
		}
		took := refreshTimes{}
		for _, run := range listed.Runs {
			name, ours := strings.CutPrefix(run.Script, "f/chain/")
			switch {
			case !ours || run.QueuedAt.Before(began) || run.FinishedAt.IsZero():
			case run.Status != jobs.StatusSucceeded || !strings.HasSuffix(name, "_full") && !strings.Contains(string(run.Result), `"mode":"`+mode):
				return nil, fmt.Errorf("%s should have been %s, and has %s: %s %s", name, mode, run.Status, run.Result, fmt.Sprint(run.Failure))
			default:
				took[name], took[""] = run.FinishedAt.Sub(run.StartedAt), max(took[""], run.FinishedAt.Sub(committed))
			}
		}
		if len(took) > nodes {
			return took, nil
		}
	}
}

// timeRecentChanges gives the times of each round after two that warm the engine, and the sums of the tables.
func (w workspace) timeRecentChanges(ctx context.Context, rows int) (times map[string][]time.Duration, total string, err error) {
	d, err := w.serveOrders(rows)
	if err != nil {
		return nil, "", err
	}
	times = map[string][]time.Duration{}
	for round := 0; err == nil && round < firstTimedRound+*rounds; round++ {
		var took refreshTimes
		took, err = d.change(ctx, round, recentRows(rows, round), "incremental", len(models))
		for name, one := range took {
			if round >= firstTimedRound {
				times[name] = append(times[name], one)
			}
		}
	}
	total, err = resultOf(d.stop(err), w.value, modelsTotal)
	return times, total, err
}

func recentChanges(ctx context.Context, w workspace, table io.Writer) (missed error) {
	const mostGrowth, leastOverDBT = 1.5, 10
	ours, total, err := w.subfolder("large").timeRecentChanges(ctx, *sourceRows)
	if err != nil {
		return err
	}
	tenth, _, err := w.subfolder("small").timeRecentChanges(ctx, *sourceRows/10)
	if err != nil {
		return err
	}
	rebuilds, err := bareRebuilds(ctx, w, total)
	if err != nil {
		return err
	}
	fmt.Fprintf(table, "1,000 recent rows of %d change\tMILLRACE\tBARE REBUILD\tTIMES AS FAST\tWITH A TENTH OF THE ROWS\tTIMES AS LONG (%v)\n", *sourceRows, mostGrowth)
	for _, m := range models {
		large, largeText := summarise(ours[m.name])
		small, smallText := summarise(tenth[m.name])
		speedup, growth := rebuilds[m.name].Seconds()/large.Seconds(), large.Seconds()/small.Seconds()
		fmt.Fprintf(table, "%s\t%s\t%d ms\t%.1f (%v)\t%s\t%.2f\n", m.title, largeText, rebuilds[m.name].Milliseconds(), speedup, m.leastSpeedup, smallText, growth)
		if speedup < m.leastSpeedup || growth > mostGrowth {
			missed = errors.Join(missed, fmt.Errorf("%s missed a target", m.title))
		}
	}
	byHand, err := dbtIncremental(ctx, w, total)
	if err != nil {
		return errors.Join(missed, err)
	}
	cascade, cascadeText := summarise(ours[""])
	theirs, theirText := summarise(byHand)
	fmt.Fprintf(table, "all three\tMILLRACE\tDBT RUN\tTIMES AS FAST (%d)\n\t%s\t%s\t%.1f\n", leastOverDBT, cascadeText, theirText, theirs.Seconds()/cascade.Seconds())
	if theirs < leastOverDBT*cascade {
		missed = errors.Join(missed, errors.New("the target against dbt was missed"))
	}
	return missed
}

// bareRebuilds times each table once, less the start of a process, which Millrace's warm engine does not pay.
func bareRebuilds(ctx context.Context, w workspace, want string) (refreshTimes, error) {
	const use = "SET TimeZone = 'UTC'; USE lake;"
	lake, err := w.bareLake(ctx, "bare")
	script := use + makeCustomers + fmt.Sprintf(makeOrders, *sourceRows)
	for round := range firstTimedRound + *rounds {
		script += fmt.Sprintf(changeOrders, round+1, recentRows(*sourceRows, round)) + ";"
	}
	start, took := new(trial), refreshTimes{}
	if err == nil {
		err = errors.Join(lake.run(new(trial), script), lake.run(start, use))
	}
	for i := 0; err == nil && i < len(models); i++ {
		t := new(trial)
		err = lake.run(t, use+"CREATE TABLE "+models[i].name+" AS "+models[i].in(""))
		took[models[i].name] = t.took - start.took
	}
	if got, err := resultOf(err, lake.value, modelsTotal); err != nil || got != want {
		return nil, errors.Join(err, fmt.Errorf("bare DuckDB's tables sum to %q, and Millrace's to %q", got, want))
	}
	return took, nil
}

// dbtIncremental times the models that a dbt user would write, which find the changed rows by their revision, and would miss a delete.
func dbtIncremental(ctx context.Context, w workspace, want string) (times []time.Duration, err error) {
	dbt, lake, err := w.dbtProject(ctx)
	if err != nil {
		return nil, err
	}
	const (
		header = "{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='%s') }}\n%s"
		isNew  = "revision > (SELECT max(revision) FROM {{ this }})"
	)
	for name, text := range map[string]string{
		"filtered": fmt.Sprintf(header, "id", models[0].in("lake.")+" {% if is_incremental() %} AND "+isNew+" {% endif %}"),
		"joined":   fmt.Sprintf(header, "id", models[1].in("lake.")+" {% if is_incremental() %} WHERE o."+isNew+" {% endif %}"),
		"daily": fmt.Sprintf(header, "day", "SELECT placed_at::DATE AS day, count(*) AS orders, sum(amount) AS amount, max(revision) AS revision FROM lake.orders "+
			"{% if is_incremental() %} WHERE placed_at >= (SELECT date_trunc('day', min(placed_at)) FROM lake.orders WHERE "+isNew+") {% endif %} GROUP BY day"),
	} {
		err = errors.Join(err, dbt.writeAt("models/"+name+".sql", text))
	}
	if err = errors.Join(err, lake.run(new(trial), "USE lake;"+makeCustomers+fmt.Sprintf(makeOrders, *sourceRows))); err == nil {
		err = dbt.runDBT(ctx, new(trial))
	}
	for round := 0; err == nil && round < firstTimedRound+*rounds; round++ {
		t := new(trial)
		if err = lake.run(new(trial), "USE lake;"+fmt.Sprintf(changeOrders, round+1, recentRows(*sourceRows, round))); err == nil {
			err = dbt.runDBT(ctx, t)
		}
		times = append(times, t.took)
	}
	if got, err := resultOf(err, lake.value, modelsTotal); err != nil || got != want {
		return nil, errors.Join(err, fmt.Errorf("dbt's tables sum to %q, and Millrace's to %q", got, want))
	}
	return times[firstTimedRound:], nil
}

// largeChanges sets each table beside a twin with refresh=full, after changes that an incremental refresh should give up on.
func largeChanges(ctx context.Context, w workspace, table io.Writer) (missed error) {
	const mostSlowdown = 1.25
	if err := w.writeModels("_full", "refresh=full"); err != nil {
		return err
	}
	d, err := w.serveOrders(*sourceRows)
	if err != nil {
		return err
	}
	fmt.Fprintf(table, "A change to %d rows\tTABLE\tMILLRACE\tWITH REFRESH=FULL\tTIMES AS LONG (%v)\n", *sourceRows, mostSlowdown)
	changes := [][2]string{{"1,000 scattered", fmt.Sprintf("id %% %d = 1", *sourceRows/1000)}, {"half of them", "id % 2 = 0"}}
	for round, change := range changes {
		took, err := d.change(ctx, round, change[1], "", 2*len(models))
		if err != nil {
			return d.stop(err)
		}
		for _, m := range models {
			ratio := took[m.name].Seconds() / took[m.name+"_full"].Seconds()
			fmt.Fprintf(table, "%s\t%s\t%d ms\t%d ms\t%.2f\n", change[0], m.title, took[m.name].Milliseconds(), took[m.name+"_full"].Milliseconds(), ratio)
			if ratio > mostSlowdown {
				missed = errors.Join(missed, fmt.Errorf("%s missed the target after a change to %s", m.title, change[0]))
			}
		}
	}
	return errors.Join(missed, d.stop(nil))
}

// streamedChanges changes a large Postgres table steadily, and sees how soon each change is in all the tables behind its mirror.
func streamedChanges(ctx context.Context, w workspace, table io.Writer) error {
	const perSecond, within, lasts = 5000, 4600 * time.Millisecond, time.Minute
	m, err := newMirror(ctx, w)
	if err != nil {
		return err
	}
	if err = errors.Join(m.reset(ctx), m.exec(ctx, fmt.Sprintf(insertOrders, 1, *sourceRows), "CHECKPOINT"), m.writeModels("", "")); err == nil {
		_, err = untimed(m.millrace("query", "--write", makeCustomers))
	}
	if err != nil {
		return err
	}
	d, err := m.serve()
	if err != nil {
		return err
	}
	lake := m.catalog()
	defer lake.close()
	// This is the highest id in the files of the oldest snapshot that one of the three was made from.
	const highest = `WITH seen AS (SELECT (SELECT json_extract(record, '$.tables."ducklake://main/orders"') FROM millrace_provenance p WHERE p.table_id = t.table_id ORDER BY sequence DESC LIMIT 1) AS id
		FROM ducklake_table t WHERE end_snapshot IS NULL AND table_name IN ('filtered', 'joined', 'daily'))
		SELECT max(CAST(max_value AS INTEGER)) FROM ducklake_data_file f JOIN ducklake_file_column_stats s USING (table_id, data_file_id)
		WHERE table_id IN (SELECT table_id FROM ducklake_table WHERE table_name = 'orders') AND column_id = 1
		AND coalesce(partial_max, begin_snapshot) <= (SELECT min(id) FROM seen HAVING count(id) = 3)`
	for began := time.Now(); lake.queryInt(ctx, highest) < *sourceRows; time.Sleep(time.Second) {
		if ctx.Err() != nil || time.Since(began) > 15*time.Minute {
			return d.stop(errors.New("the tables were not made"))
		}
	}
	updates := int(perSecond * steadyTick / time.Second / 3)
	made, seen, err := m.changeSteadily(ctx, *sourceRows, int(lasts/steadyTick), updates, func(ctx context.Context, last int) ([]commit, error) {
		return watchHighest(ctx, lake, highest, last, 4*catalogPoll)
	})
	if err := errors.Join(d.stop(err), m.checkMirror(ctx)); err != nil {
		return err
	}
	if _, err := untimed(m.millrace("pipeline", "verify", "chain")); err != nil {
		return err
	}
	delays := slices.Sorted(slices.Values(delaysOf(made, seen)))
	most := delays[len(delays)*99/100]
	fmt.Fprintf(table, "%d changes a second to %d rows, for %s\tMEDIAN DELAY\t99%% WITHIN\tTARGET\nto all three tables\t%d ms\t%d ms\t%s\n",
		perSecond, *sourceRows, lasts, delays[len(delays)/2].Milliseconds(), most.Milliseconds(), within)
	if most > within {
		return errors.New("the target was missed")
	}
	return nil
}
