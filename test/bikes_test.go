package test

import (
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// bikes works out the tables of examples/bikes from the exports, without Millrace.
type bikes struct {
	*workspace
	export string
	// rides holds the latest accepted row of each ride, and plans each rider's plans in order, with "" for an absence.
	rides map[string][]string
	plans map[string][]string
}

const rideStation, rideStart, rideMinutes, rideRefunded, rideUpdated = 2, 3, 4, 5, 6

func (b *bikes) read(name string) [][]string {
	return must(csv.NewReader(strings.NewReader(readFile(b.path("exports/" + b.export + "/" + name)))).ReadAll())[1:]
}

// night switches to an export, of which the rides of the given days should be loaded.
func (b *bikes) night(export string, days ...string) {
	b.export, b.env = export, []string{"EXPORTS=exports/" + export}
	for _, ride := range b.read("rides.csv") {
		if old := b.rides[ride[0]]; slices.Contains(days, ride[rideStart][:10]) && (old == nil || old[rideUpdated] < ride[rideUpdated]) {
			b.rides[ride[0]] = ride
		}
	}
	current := map[string]string{}
	for _, rider := range b.read("riders.csv") {
		current[rider[0]], b.plans[rider[0]] = rider[1], append(b.plans[rider[0]], []string{}...)
	}
	for id, plans := range b.plans {
		b.plans[id] = slices.Compact(append(plans, current[id]))
	}
}

// expectTables compares the rows of each query, with | between their values.
func (b *bikes) expectTables(want map[string][]string) {
	b.t.Helper()
	queries, got := slices.Sorted(maps.Keys(want)), map[string][]string{}
	var parts []string
	for i, query := range queries {
		parts = append(parts, fmt.Sprintf("SELECT %d, concat_ws('|', *COLUMNS(*)) FROM (SELECT coalesce(COLUMNS(*)::TEXT, '') FROM (%s))", i, query))
	}
	for _, row := range must(csv.NewReader(strings.NewReader(b.ok("query", "--csv", strings.Join(parts, " UNION ALL ")))).ReadAll())[1:] {
		query := queries[must(strconv.Atoi(row[0]))]
		got[query] = append(got[query], row[1])
	}
	for _, query := range queries {
		if !slices.Equal(slices.Sorted(slices.Values(got[query])), slices.Sorted(slices.Values(want[query]))) {
			b.t.Fatalf("after %s, %s\n got %q\nwant %q", b.export, query, got[query], want[query])
		}
	}
}

func (b *bikes) totalsBy(key func(ride []string) string) (rows []string) {
	totals := map[string][2]int{}
	for _, ride := range b.rides {
		total := totals[key(ride)]
		if total[0]++; ride[rideRefunded] == "false" {
			total[1] += 100 + 15*max(0, must(strconv.Atoi(ride[rideMinutes]))-10)
		}
		totals[key(ride)] = total
	}
	for name, total := range totals {
		rows = append(rows, fmt.Sprintf("%s|%d|%d", name, total[0], total[1]))
	}
	return rows
}

func (b *bikes) expectEveryTable() {
	b.t.Helper()
	var stations, rides, versions, plans []string
	names, riders := map[string]string{}, map[string]int{}
	for _, station := range b.read("stations.csv") {
		stations, names[station[0]] = append(stations, strings.Join(station, "|")), station[1]
	}
	for ride := range maps.Values(b.rides) {
		rides = append(rides, strings.Join(ride, "|")+"|"+ride[rideStart][:10])
	}
	for id, history := range b.plans {
		for i, plan := range history {
			if plan != "" {
				versions = append(versions, fmt.Sprintf("%s|%s|%t", id, plan, i == len(history)-1))
			}
		}
		riders[history[len(history)-1]]++
	}
	delete(riders, "")
	for plan, count := range riders {
		plans = append(plans, fmt.Sprintf("%s|%d", plan, count))
	}
	leaderboard := b.totalsBy(func(ride []string) string { return names[ride[rideStation]] })
	b.expectTables(map[string][]string{
		"FROM stations": stations,
		"FROM rides":    rides,
		"SELECT id, plan, is_current FROM riders": versions,
		"FROM plans": plans,
		"SELECT day, station, rides, cents FROM station_days": b.totalsBy(func(ride []string) string { return ride[rideStart][:10] + "|" + ride[rideStation] }),
		"SELECT month, rides, cents FROM months":              b.totalsBy(func(ride []string) string { return ride[rideStart][:7] }),
		"FROM leaderboard":                                    leaderboard,
		"FROM 's3:///reports/leaderboard.csv'":                leaderboard,
		"FROM repairs":                                        {"17|2|chain", "4|1|brake"},
	})
}

func TestThreeDaysOfTheBikesExample(t *testing.T) {
	t.Parallel()
	b := &bikes{workspace: newWorkspace(t, nil).onTwoCores(), rides: map[string][]string{}, plans: map[string][]string{}}
	noError(t, os.CopyFS(b.dir, os.DirFS("../examples/bikes")))
	runDay := func(status int, day string, flags ...string) *process {
		return b.exits(status, append([]string{"pipeline", "run", "bikes", "--json", "--partition", day}, flags...)...)
	}
	refetch := func(start, end string) {
		b.ok("pipeline", "backfill", "fetch_rides", "--start", start, "--end", end, "--force")
	}

	b.night("1-monday", "2026-03-30")
	runDay(0, "2026-03-30", "--upload", "repairs=exports/repairs.csv").runs().only("announce").expectResult(t, `"A new leaderboard is ready."`)
	b.expectEveryTable()
	contains(t, b.ok("pipeline", "check"), "13 nodes: 0 errors, 0 warnings")

	b.night("2-tuesday", "2026-03-30", "2026-03-31")
	refetch("2026-03-30", "2026-03-30")
	contains(t, runDay(0, "2026-03-31").runs().only("rides").Reason, "not_null(rider)")
	b.expectEveryTable()

	b.night("3-wednesday")
	refused := runDay(1, "2026-04-01").runs().only("rides")
	contains(t, refused.Error, "f/bikes/rides.sql", "relationships", "plausible_rides")
	b.exits(1, "pipeline", "status", "bikes")
	b.expectEveryTable()

	b.night("4-wednesday-fixed", "2026-03-31", "2026-04-01")
	b.ok("runs", "skip", refused.ID)
	refetch("2026-03-31", "2026-04-01")
	b.expectEveryTable()
	b.ok("pipeline", "status", "bikes")
	var byDay []string
	for line := range strings.Lines(b.ok("metrics", "query", "rides", "--csv", "--by", "day", "--measure", "rides", "--measure", "revenue_cents")) {
		byDay = append(byDay, strings.ReplaceAll(strings.TrimSpace(line), ",", "|"))
	}
	if want := slices.Sorted(slices.Values(b.totalsBy(func(ride []string) string { return ride[rideStart][:10] }))); !slices.Equal(byDay[1:], want) {
		t.Fatalf("the measures are %q, want %q", byDay, want)
	}
}
