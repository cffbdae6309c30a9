package engine_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// page is a load whose input is its own query.
func page(name string, strategy assets.Strategy, query string, keys ...string) engine.Request {
	request := managed(name, strategy, query, keys...)
	request.Managed.Input, request.Managed.Versions = "objects", query
	return request
}

// refresh loads pages into a shadow table, and publishes that.
func (f *fixture) refresh(keep jobs.Keep, pages ...engine.Request) (result engine.Result, err error) {
	dir := filepath.Join(f.TempDir(), "shadow")
	err = f.WithShadow(f.Context(), dir, func() (err error) {
		var last engine.Request
		for i, request := range pages {
			last, request.Managed.Shadow = request, &engine.Shadow{Dir: dir, Page: fmt.Sprint(i)}
			if loaded := f.run(request); len(loaded.Commits) > 0 {
				f.Errorf("a page announced %v", loaded.Commits)
			}
		}
		last.Managed.Shadow, last.Managed.Rules.Keep, last.Managed.Input = &engine.Shadow{Dir: dir, Publish: true}, keep, ""
		result, err = f.Run(f.Context(), last)
		return err
	})
	return result, err
}

func TestAShadowTableIsPublishedWithItsInputsAndProvenance(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, option option) {
		f := setUp(t, option)
		inPartition := func(key, query string) engine.Request {
			request := page("t", assets.Merge, query, "id")
			request.Partition, request.Managed.Provenance = &engine.Partition{Key: key}, &provenance.Record{Script: "f/p/t", Partition: key}
			request.Managed.Provenance.Shape = provenance.Shape{Strategy: assets.Merge, Keys: []string{"id"}, Partitions: provenance.Partitions{Grain: "dynamic"}}
			request.Managed.Tests = []engine.Test{{DataTest: assets.DataTest{Type: "unique", Columns: []string{"id"}}}}
			return request
		}
		f.run(inPartition("a", "SELECT 0 AS id, 'old' AS v"))
		result, err := f.refresh("", inPartition("a", "SELECT 1 AS id, 'x' AS v"), inPartition("b", "SELECT 1 AS id, 'y' AS v"), inPartition("a", "SELECT 1 AS id, 'z' AS v"))
		if f.check(err); len(result.Commits) != 1 {
			t.Errorf("the commits are %v", result.Commits)
		}
		if again := f.run(inPartition("a", "SELECT 1 AS id, 'x' AS v")); !again.Write.AlreadyLoaded {
			t.Error("a page was loaded again")
		}
		f.scalar("SELECT string_agg(_wm_partition || v, ' ' ORDER BY v) FROM ducklake.main.t", `"by az"`)
		// Expiry removes the published record of the partition that is written again, and no other's.
		f.run(inPartition("a", "SELECT 2 AS id, 'later' AS v"))
		f.run(engine.Request{RunID: "expiry", Attempt: 1, Maintenance: &maintenance.Task{Lake: "main", ExpireBefore: time.Now().Add(time.Hour)}})
		f.check(f.ReadCatalog(t.Context(), "main", func(c *catalog.Catalog) error {
			made, err := c.Provenance(t.Context())
			if records := made[catalog.Table{Schema: "main", Name: "t"}]; len(records) != 2 {
				t.Errorf("the provenance is %+v", records)
			}
			return err
		}))

		const one, two = "SELECT 1 AS id", "SELECT 2 AS id"
		load := func(query string) engine.Request { return page("u", assets.Append, query) }
		expectRefusal := func(want string, keep jobs.Keep, pages ...engine.Request) {
			t.Helper()
			if _, err := f.refresh(keep, pages...); want == "" && err != nil || want != "" && !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		f.run(load(one))
		f.run(load(two))
		expectRefusal("the rows of 1 input", jobs.KeepInputs, load(two))
		expectRefusal(`1 value of "id"`, jobs.KeepRows, load(two))
		expectRefusal("", jobs.KeepRows, load("SELECT 1.0 AS id, 'new' AS c UNION ALL SELECT 2, ''"))
		expectRefusal("", "", load(one), load(two))
		expectRefusal("", jobs.KeepInputs, load(one), load(two))
		f.run(script("UPDATE ducklake.main.u SET id = 3 WHERE id = 2"))
		expectRefusal("by hand", jobs.KeepInputs, load(one), load(two))
	})
}

func TestAFullRefreshDropsRowsOnlyIfTheFirstLoadComesAgain(t *testing.T) {
	f := setUp(t)
	// No column is in the order of the rows.
	const rows = "SELECT md5(range::TEXT) AS id, [range % 3] AS list FROM range(200) WHERE "
	const first, second = rows + "range < 100", rows + "range BETWEEN 100 AND 119"
	const readings, copies = "SELECT range % 5 AS sensor, range // 5 AS day FROM range", "SELECT 'click' AS kind FROM range"
	for i, c := range []struct {
		keep        jobs.Keep
		before      []string
		edited      bool
		after, want string
	}{
		{jobs.KeepUndeletedRows, []string{first, second}, false, rows + "range >= 10 AND range NOT BETWEEN 100 AND 119", ""},
		{jobs.KeepUndeletedRows, []string{first, second}, false, rows + "range >= 11", `11 values of "id"`},
		{jobs.KeepUndeletedRows, []string{first, second}, false, rows + "range >= 120", `120 values of "id"`},
		{jobs.KeepUndeletedRows, []string{first, second}, true, rows + "range % 3 = 0", ""},
		{jobs.KeepUndeletedRows, []string{first, second}, true, rows + "range >= 90", `90 values of "id"`},
		{jobs.KeepUndeletedRows, []string{rows + "range < 3"}, false, rows + "range > 0", ""},
		{jobs.KeepUndeletedRows, []string{rows + "range < 4"}, false, rows + "range > 1", `2 values of "id"`},
		{jobs.KeepUndeletedRows, []string{readings + "(10)"}, false, readings + "(10, 15)", `10 values of "sensor"`},
		{jobs.KeepRows, []string{first}, false, rows + "range <> 50", `1 value of "id"`},
		{jobs.KeepRows, []string{copies + "(3)", copies + "(4)"}, false, copies + "(5)", `2 values of "kind"`},
		{jobs.KeepRows, []string{copies + "(3)", copies + "(4)"}, false, copies + "(7)", ""},
	} {
		load := func(query string, edited bool) engine.Request {
			request := page(fmt.Sprint("t", i), assets.Append, query)
			request.Managed.Provenance = &provenance.Record{Script: fmt.Sprint("f/p/t", i), Definition: fmt.Sprint(edited), Shape: provenance.Shape{Strategy: assets.Append}}
			return request
		}
		for _, query := range c.before {
			f.run(load(query, false))
		}
		if _, err := f.refresh(c.keep, load(c.after, c.edited)); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s gave %v, want %q", c.after, err, c.want)
		}
	}
}

func TestAReplayKeepsAWriteByHandThatNoSnapshotOfTheTableShows(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, option option) {
		f := setUp(t, option)
		loads := func(name string) []engine.Request {
			return []engine.Request{page(name, assets.Append, "FROM range(3)"), page(name, assets.Append, "FROM range(3, 6)")}
		}
		for name, edit := range map[string]string{"updated": "UPDATE %s SET range = 9 WHERE range = 1", "deleted": "DELETE FROM %s WHERE range = 1", "restored": "DELETE FROM %s WHERE range = 1", "untouched": "FROM %s"} {
			f.run(loads(name)[0])
			f.run(script(fmt.Sprintf(edit, "ducklake.main."+name)))
			second := loads(name)[1]
			second.RunID = name
			f.run(second)
		}
		f.run(engine.Request{RunID: "restore", Attempt: 1, Restore: &engine.Restore{Table: table("restored"), Before: "restored"}})
		expectRefusal := func(name string) {
			t.Helper()
			if _, err := f.refresh(jobs.KeepInputs, loads(name)...); !strings.Contains(fmt.Sprint(err), "by hand") {
				t.Errorf("the replay of %s gave %v", name, err)
			}
		}
		expectRefusal("restored")
		f.run(script("CALL ducklake_expire_snapshots('_ducklake_main', older_than => now() + INTERVAL 2 DAY)"))
		f.scalar("SELECT count(*) FROM ducklake.main.snapshots()", "1")
		expectRefusal("updated")
		expectRefusal("deleted")
		_, err := f.refresh(jobs.KeepInputs, loads("untouched")...)
		f.check(err)
	})
}
