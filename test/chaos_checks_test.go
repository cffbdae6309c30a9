package test

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// These bound only a run that is already failing.
	catchUpTimeout = 3 * time.Minute
	trapTimeout    = 30 * time.Second
)

// stateQueries give a table's size, whether its rows are sound in themselves, and what others must agree with.
var stateQueries = map[string]string{
	"events": "SELECT count(*), count(DISTINCT id) = count(*) AND min(id) = 0 AND max(id) = count(*) - 1 AND count(*) %% 5 = 0, '' FROM %s",
	"clicks": "SELECT sum(size)::BIGINT, bool_and(size = different AND size = last + 1), '' FROM " +
		"(SELECT count(*) AS size, count(DISTINCT n) AS different, max(n) AS last FROM %s GROUP BY part)",
	"items":   "SELECT max(n) FILTER (id = 0), true, " + itemsDigest + " FROM %s",
	"audited": "SELECT max(n), count(*) = 1 AND count(even) = 1, '' FROM %s",
	"total":   "SELECT max(events + clicks + items), count(*) = 1, max(concat_ws(' ', events, clicks, items)) FROM %s",
}

type tableState struct {
	size   int64
	sound  bool
	detail string
}

// inspection reads the lake with a stock DuckDB, and so takes Millrace's word for nothing.
type inspection struct {
	lake *sql.DB
	// digests are the states that the source's table has had.
	digests map[string]bool
	// rewinds is how often that table may go back.
	rewinds    int
	complaints []string
}

func (i *inspection) complain(format string, args ...any) {
	i.complaints = append(i.complaints, fmt.Sprintf(format, args...))
}

func (i *inspection) read(table, at string) (s tableState) {
	err := i.lake.QueryRow(fmt.Sprintf(stateQueries[table], table+at)).Scan(&s.size, &s.sound, &s.detail)
	switch {
	case err != nil:
		i.complain("%s cannot be read%s: %v", table, at, err)
	case !s.sound || table == "items" && !i.digests[s.detail]:
		i.complain("%s is in a state that never existed%s: %+v", table, at, s)
	}
	return s
}

// complaints ends the load, and says all that is wrong once the tables have caught up.
func (c *chaos) complaints() []string {
	want := c.end()
	c.awaitLeader()
	i := &inspection{lake: stockLake(c.t, c.ok("ducklake", "attach")), digests: c.digests, rewinds: c.resyncs}
	defer i.lake.Close()
	must(i.lake.Exec("SET parquet_metadata_cache = true; SET validate_external_file_cache = 'NO_VALIDATION'"))

	began, got := time.Now(), map[string]int64{}
	for ; len(i.complaints) == 0 && !maps.Equal(got, want); time.Sleep(500 * time.Millisecond) {
		for table := range want {
			// It has no row until an even number of pages is the latest.
			if table != "audited" || got["events"] == want["events"] && i.has(table) {
				got[table] = i.read(table, "").size
			}
		}
		if c.stalled || time.Since(began) > catchUpTimeout {
			i.complain("the tables have not caught up: their sizes are %v, want %v\n%s", got, want, c.ok("triggers", "list"))
		}
	}
	var last string
	noError(c.t, c.source.QueryRow("SELECT "+itemsDigest+" FROM items").Scan(&last))
	if len(i.complaints) == 0 && i.read("items", "").detail != last {
		i.complain("items differs from its source")
	}
	c.checkRuns(i)
	if len(i.complaints) == 0 {
		caughtUp := time.Since(began)
		c.ok("ducklake", "verify")
		c.verifies(0, "items equal", "total equal", "audited equal", "events unchecked sum of all its runs", "clicks unchecked sum of all its runs",
			"odd_items equal", "click_spans equal", "span_items equal")
		c.killPrograms()
		states := i.checkSnapshots()
		c.t.Logf("the tables caught up in %s, at %v, and their %d past states were read in %s",
			caughtUp.Round(time.Second), got, states, (time.Since(began) - caughtUp).Round(time.Second))
	}
	return i.complaints[:min(len(i.complaints), 20)]
}

func (i *inspection) has(table string) (found bool) {
	return i.lake.QueryRow("SELECT true FROM duckdb_tables() WHERE table_name = ? AND database_name = current_database()", table).Scan(&found) == nil
}

// checkRuns allows only the failures that the load asks for.
func (c *chaos) checkRuns(i *inspection) {
	meant := map[string]string{"f/p/extract": "failed on purpose", "f/p/audited": "not_null"}
	seen, repeated, incremental := map[string]bool{}, 0, 0
	all := c.history().Runs
	for _, r := range all {
		cause, mayFail := meant[r.Script]
		if r.refresh().Mode == "incremental" {
			incremental++
		}
		switch {
		case r.Status == "failed" && mayFail && strings.Contains(r.Error, cause):
			seen[r.Script] = true
		case r.Status == "failed" || r.Status == "cancelled":
			i.complain("the run %s of %s %s at %s, in attempt %d: %s", r.ID, r.Script, r.Status, r.FinishedAt.Format("15:04:05.000"), r.Attempts, r.Error)
		case r.Attempts > 1:
			repeated++
		}
	}
	if len(seen) < len(meant) {
		i.complain("not every kind of bad data was offered, only %v", seen)
	}
	if incremental == 0 {
		i.complain("no table was refreshed incrementally")
	}
	c.t.Logf("%d runs, of which %d were incremental and %d needed another attempt", len(all), incremental, repeated)
}

// checkSnapshots reads each table at every snapshot that changed it. One that has deletes is also read at the one
// before, since a delete that DuckLake has retried can show too early.
func (i *inspection) checkSnapshots() (count int) {
	now, together, events := map[string]tableState{}, map[string]bool{}, map[int64]bool{}
	setbacks := map[string]int{}
	type change struct {
		snapshot int64
		table    string
	}
	var changes []change
	eachRow(i.lake, `SELECT snapshot_id, table_name FROM ducklake_snapshots(current_database()), ducklake_table_info(current_database())
		WHERE list_contains(flatten(map_values(changes)), table_id::TEXT) ORDER BY 1`,
		func(snapshot int64, table string) { changes = append(changes, change{snapshot, table}) })
	changes = slices.DeleteFunc(changes, func(c change) bool { return stateQueries[c.table] == "" })
	for _, c := range changes {
		at := func(snapshot int64) tableState { return i.read(c.table, fmt.Sprintf(" AT (VERSION => %d)", snapshot)) }
		before, existed := now[c.table]
		if existed && c.table != "events" && c.table != "clicks" && at(c.snapshot-1) != before {
			i.complain("%s has changed before the snapshot %d", c.table, c.snapshot)
		}
		s := at(c.snapshot)
		// A resync takes the mirror back to where its source now is, and the total follows.
		if s.size < before.size && (c.table == "items" || c.table == "total") && setbacks[c.table] < i.rewinds {
			setbacks[c.table], before.size = setbacks[c.table]+1, s.size
		}
		if s.size < before.size || c.table == "audited" && !events[s.size] || c.table == "total" && !together[s.detail] {
			i.complain("%s goes from %+v to %+v in the snapshot %d, which its inputs never gave", c.table, before, s, c.snapshot)
		}
		now[c.table] = s
		events[now["events"].size], together[fmt.Sprint(now["events"].size, now["clicks"].size, now["items"].size)] = true, true
	}
	if len(now) != len(stateQueries) {
		i.complain("only %v have snapshots", slices.Collect(maps.Keys(now)))
	}
	return len(changes)
}

func eachRow(db *sql.DB, query string, visit func(int64, string)) {
	rows := must(db.Query(query))
	defer rows.Close()
	for rows.Next() {
		var number int64
		var text string
		must(0, rows.Scan(&number, &text))
		visit(number, text)
	}
	must(0, rows.Err())
}
