package engine_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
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

func TestAFullRefreshTellsDeletedRowsFromThoseThatACursorLeftOut(t *testing.T) {
	f := setUp(t)
	const rows = "SELECT range AS id, [range] AS list, 'v' AS v FROM range(10) "
	const readings = "SELECT range % 5 AS sensor, range // 5 AS day FROM range"
	for i, c := range []struct {
		keep                jobs.Keep
		before, after, want string
	}{
		{jobs.KeepUndeletedRows, rows, rows + "WHERE id NOT IN (3, 9)", ""},
		{jobs.KeepRows, rows, rows + "WHERE id NOT IN (3, 9)", `2 values of "id"`},
		{jobs.KeepUndeletedRows, rows, rows + "WHERE id >= 2", `2 values of "id"`},
		{jobs.KeepUndeletedRows, rows, rows + "WHERE id IN (0, 5)", `8 values of "id"`},
		{jobs.KeepUndeletedRows, rows, "SELECT * REPLACE ('updated' AS v) FROM (" + rows + ") WHERE id <> 3", `1 value of "id"`},
		{jobs.KeepUndeletedRows, readings + "(10)", readings + "(10, 15)", `10 values of "sensor"`},
	} {
		name := fmt.Sprint("t", i)
		f.run(page(name, assets.Append, c.before))
		if _, err := f.refresh(c.keep, page(name, assets.Append, c.after)); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s gave %v, want %q", c.after, err, c.want)
		}
	}
}
