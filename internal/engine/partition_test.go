package engine_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
)

func inPartition(request engine.Request, key string, scheme assets.Partitioned) engine.Request {
	request.Partition = &engine.Partition{Key: key, Scheme: scheme}
	return request
}

func TestThePartitionTokenIsTextWhereverItStands(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	const key = `o'neil "x".y`
	dynamic := assets.Partitioned{Kind: "dynamic"}
	f.putObject("in/"+key+".csv", "n\n7\n")
	request := inPartition(managed("t", assets.Replace, `
		-- {partition} isn't replaced here
		SELECT {partition} AS bare, '{partition}' AS quoted, $$<{partition}>$$ AS within, $partition AS bound, n AS "n {partition}"
		FROM 's3:///in/{partition}.csv'`), key, dynamic)
	if got := string(f.run(request).Value); !strings.Contains(got, `"partition":"o'neil \"x\".y","rows":1`) || strings.Contains(got, "_wm_partition") {
		t.Errorf("result = %s", got)
	}
	f.scalar(`SELECT concat_ws('|', bare, quoted, within, bound, "n o'neil ""x"".y", _wm_partition) = replace('@|@|<@>|@|7|@', '@', 'o''neil "x".y') FROM ducklake.main.t`, "true")
	f.gives(inPartition(script("SELECT {partition} AS k"), "a", dynamic), `[{"k":"a"}]`)
	if got, want := request.Partition.Resolve(table("t_{partition}")), assets.NewTable(assets.Lake, "main", "", "t_"+key); got != want {
		t.Errorf("the target is %s, want %s", got, want)
	}
}

func TestThePartitionMacroAgreesWithThePlanner(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for _, scheme := range []assets.Partitioned{
		{Kind: "hourly"}, {Kind: "daily"}, {Kind: "weekly"}, {Kind: "monthly"},
		{Kind: "hourly", Timezone: "America/New_York"},
		{Kind: "hourly", Timezone: "Australia/Lord_Howe"},
		{Kind: "hourly", Timezone: "America/St_Johns", Format: "%F %R%z"},
		{Kind: "daily", Timezone: "America/Los_Angeles", Format: "%Y/%m/%e it's"},
		{Kind: "weekly", Timezone: "Asia/Kolkata", Format: "%Y%m%d"},
		{Kind: "monthly", Timezone: "Pacific/Auckland", Format: "%Y-%m-%d"},
	} {
		// These are the days on which the zones' clocks change, and a turn of the year.
		request := inPartition(script(`
			SELECT epoch(t)::BIGINT AS "at", [wm_partition(t), wm_partition(t::TIMESTAMPTZ), wm_partition(t::TIMESTAMP_NS), wm_partition(t || 'Z')] AS keys,
				[wm_partition(t::DATE), wm_partition(t::DATE::VARCHAR)] AS days
			FROM unnest(['2026-03-08', '2026-04-04', '2026-10-03', '2026-11-01', '2026-12-31']::TIMESTAMP[]) d(day),
				range(day, day + INTERVAL 1 DAY, INTERVAL 20 MINUTE) r(t)`), "any", scheme)
		var rows []struct {
			At         int64
			Keys, Days []string
		}
		f.check(json.Unmarshal(f.run(request).Value, &rows))
		zone, err := time.LoadLocation(scheme.Timezone)
		f.check(err)
		if len(rows) != 5*72 {
			t.Fatalf("got %d rows", len(rows))
		}
		for _, row := range rows {
			at := time.Unix(row.At, 0).UTC()
			key, day := scheme.KeyAt(at), scheme.KeyAt(time.Date(at.Year(), at.Month(), at.Day(), 0, 0, 0, 0, zone))
			if got, want := fmt.Sprint(row.Keys, row.Days), fmt.Sprint([]string{key, key, key, key}, []string{day, day}); got != want {
				t.Errorf("%+v at %s:\n got %s\nwant %s", scheme, at, got, want)
				break
			}
		}
	}
}

func TestPartitionsOfOneTableAreReplacedAtOnce(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		f := setUp(t, catalog)
		const days = 8
		// The first round races to create the table, and the second replaces days that exist.
		for round := range 2 {
			var runs sync.WaitGroup
			for day := range days {
				runs.Go(func() {
					request := managed("t", assets.Replace, fmt.Sprintf("SELECT range AS id, %d AS round FROM range(10)", round))
					result, err := f.Run(t.Context(), inPartition(request, fmt.Sprint("2027-03-0", day+1), assets.Partitioned{Kind: "daily"}))
					if err != nil || result.Write.Rows.Inserted != 10 || result.Write.Rows.Deleted != int64(10*round) {
						t.Errorf("day %d: %+v, %v", day, result.Write, err)
					}
				})
			}
			runs.Wait()
		}
		f.scalar("SELECT [count(*), count(DISTINCT _wm_partition), min(round)] FROM ducklake.main.t", "[80,8,1]")
		f.scalar("SELECT count(*) FROM ducklake.main.snapshots() WHERE author = 'millrace'", "16")
	})
}

func TestAPartitionedAppendFollowsOnlyItsOwnPartitionOfASource(t *testing.T) {
	t.Parallel()
	f, dynamic := setUp(t), assets.Partitioned{Kind: "dynamic"}
	for _, step := range []struct {
		changed string
		loads   bool
	}{{"a", true}, {"b", false}, {"a", true}} {
		f.run(inPartition(managed("source", assets.Replace, "SELECT uuid() AS id"), step.changed, dynamic))
		load := inPartition(managed("log", assets.Append, "FROM ducklake.main.source WHERE _wm_partition = {partition}"), "a", dynamic)
		load.Managed.Input, load.Managed.InputSnapshots, load.Managed.Reads = "sources", true, []assets.Asset{table("source")}
		if got := f.run(load).Write; got.Changed != step.loads {
			t.Errorf("after a change of %s: %+v", step.changed, got)
		}
	}
}

func TestAFilterOnThePartitionKeepsItsRowsAndSkipsOtherFiles(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	const hours = "SELECT t, t::TIMESTAMPTZ AS instant, t::DATE AS day, t::VARCHAR AS text FROM range(TIMESTAMP '2027-%d-01', TIMESTAMP '2027-%[1]d-20', INTERVAL 1 HOUR) r(t)"
	f.run(managed("e", assets.Append, fmt.Sprintf(hours, 3)))
	f.run(managed("e", assets.Append, fmt.Sprintf(hours, 9)))
	for _, zone := range []string{"UTC", "Pacific/Kiritimati", "Etc/GMT+12"} {
		var counts []string
		for _, column := range []string{"t", "e.instant", `"day"`, "text"} {
			counts = append(counts, "(SELECT count(*) FROM ducklake.main.e WHERE wm_partition("+column+") = {partition})")
		}
		f.gives(inPartition(script("SELECT ["+strings.Join(counts, ", ")+"] AS n"), "2027-03-09", assets.Partitioned{Kind: "daily", Timezone: zone}), `[{"n":[24,24,24,24]}]`)
	}
	explain := script("EXPLAIN ANALYZE FROM ducklake.main.e WHERE wm_partition(t) = {partition}")
	if plan := string(f.run(inPartition(explain, "2027-03", assets.Partitioned{Kind: "monthly"})).Value); !strings.Contains(plan, "Total Files Read: 1") {
		t.Errorf("the plan is %s", plan)
	}
}
