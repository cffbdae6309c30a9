package engine_test

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// webhooksOf stores each payload as a request.
func webhooksOf(t *testing.T, payloads ...string) (requests []batches.Batch) {
	for _, payload := range payloads {
		stored := testenv.Must(triggers.StoreRecords(t.Context(), partFile(filepath.Join(t.TempDir(), "part")), "", []triggers.Record{{Payload: []byte(payload)}}))
		requests = append(requests, batches.Batch{Stamp: rand.Text(), Files: stored.Parts, Unlogged: true})
	}
	return requests
}

func loading(request engine.Request, requests ...batches.Batch) engine.Request {
	write := *request.Managed
	write.Grouped, write.Provenance = len(requests) > 1, &provenance.Record{Script: write.Target.String(), Definition: write.Target.String()}
	request.RunID, request.Managed, request.Events = requests[0].Stamp, &write, &batches.Events{Batches: requests}
	return request
}

const eachOrder = `WITH e AS (SELECT (payload ->> 'k')::INTEGER AS k, (payload ->> 'n')::INTEGER AS n, payload FROM trigger_events) `

func TestWebhooksAreGroupedOnlyUnderAQueryThatGivesEachItsOwnRows(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.run(script(`CREATE TABLE ducklake.main.dim AS FROM (VALUES (1, 'a'), (1, 'b'), (3, 'c')) t(k, v); CREATE TABLE ducklake.main.refused (n INTEGER);
		CREATE VIEW ducklake.main.mine AS FROM refused; CREATE VIEW ducklake.main.drawn AS SELECT random() AS r`))
	requests := webhooksOf(t, `{"k": 1, "n": 5, "items": [1, 2]}`, `{"k": 2, "n": 6, "items": []}`, `{"k": 1, "n": 5, "items": [1, 2]}`)
	for i, query := range []string{
		"SELECT k, n FROM e WHERE n > 5 OR k = 1 ORDER BY n",
		"SELECT k, unnest((payload -> 'items')::INTEGER[]) AS n FROM e",
		"SELECT k, value::INTEGER AS n FROM e, json_each(payload -> 'items')",
		"SELECT k, v FROM e LEFT JOIN ducklake.main.dim USING (k) WHERE k NOT IN (SELECT max(k) FROM ducklake.main.dim)",
		"SELECT k, (SELECT count(*) FROM ducklake.main.dim d WHERE d.k = e.k) AS n FROM e",
		"SELECT k FROM e UNION ALL SELECT n FROM e",
	} {
		together, apart := fmt.Sprint("together", i), fmt.Sprint("apart", i)
		f.run(loading(managed(together, assets.Append, eachOrder+query), requests...))
		for _, request := range requests {
			f.run(loading(managed(apart, assets.Append, eachOrder+query), request))
		}
		f.scalar(fmt.Sprintf("SELECT (SELECT list(t ORDER BY t) FROM ducklake.main.%s t) = (SELECT list(t ORDER BY t) FROM ducklake.main.%s t)", together, apart), "true")
	}
	for _, query := range []string{
		"SELECT count(*) AS n FROM e", "SELECT geomean(n) AS n FROM e", "SELECT DISTINCT n FROM e", "SELECT n FROM e LIMIT 1", "SELECT row_number() OVER () AS n FROM e",
		"SELECT n FROM e UNION SELECT k FROM e", "SELECT n FROM e UNION ALL SELECT 1", "SELECT a.n FROM e a JOIN e b USING (k)", "SELECT n FROM e USING SAMPLE 2",
		"SELECT n FROM ducklake.main.dim LEFT JOIN e USING (k)", "SELECT n FROM e FULL JOIN ducklake.main.dim USING (k)", "SELECT n FROM e POSITIONAL JOIN ducklake.main.dim",
		"SELECT k AS n FROM ducklake.main.dim WHERE k IN (SELECT k FROM e)", "SELECT n FROM e WHERE n = (SELECT max(n) FROM e)", "SELECT 1 AS n",
		"SELECT n FROM e ANTI JOIN ducklake.main.refused USING (n)", "SELECT n FROM e ANTI JOIN ducklake.main.mine USING (n)",
		"SELECT (SELECT uuid()) AS n FROM e", "SELECT r AS n FROM e, ducklake.main.drawn",
	} {
		if result, err := f.Run(f.Context(), loading(managed("refused", assets.Append, eachOrder+query), requests...)); err == nil || !result.Ungroupable {
			t.Errorf("%s was not refused for several requests: %v", query, err)
		}
	}
	f.scalar("SELECT count(*) FROM ducklake.main.refused", "0")
}

func TestAGroupsLaterRowTakesThePlaceOfAnEarlierOneOnlyWhereNothingIsLostByIt(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	requests := webhooksOf(t, `{"k": 1, "n": 9}`, `{"k": 2, "n": 3}`, `{"k": 1, "n": 1}`, `{"k": 2, "n": 8}`, `{"k": 1, "n": 4}`, `{"k": 2, "n": 2}`)
	const query = eachOrder + "SELECT k, n FROM e WHERE n < 3 OR n IN (3, 4, 5, 6, 7, 8, 9)"
	f.run(loading(managed("latest", assets.Merge, query, "k"), requests...))
	ordered := managed("greatest", assets.Merge, query, "k")
	ordered.Managed.Rules.OrderBy = "n"
	f.run(loading(ordered, requests...))
	f.scalar("SELECT [(SELECT list(n ORDER BY k) FROM ducklake.main.latest), (SELECT list(n ORDER BY k) FROM ducklake.main.greatest)]", "[[4,2],[9,8]]")

	history, tested := managed("versions", assets.History, query, "k"), managed("tested", assets.Merge, query, "k")
	history.Managed.Rules.OrderBy, tested.Managed.Tests = "n", []engine.Test{{DataTest: assets.DataTest{Type: "not_null", Columns: []string{"n"}}}}
	f.run(script("CREATE TABLE ducklake.main.narrow (k INTEGER, n TINYINT)"))
	for _, request := range []engine.Request{
		history, tested, managed("narrow", assets.Merge, query, "k"), managed("nested", assets.Merge, eachOrder+"SELECT k, unnest([n]) AS n FROM e", "k"),
	} {
		f.fails(loading(request, requests...), "a key comes twice")
		f.run(loading(request, requests[:2]...))
	}
}

func TestAGroupSucceedsOnlyOnceItsTableHasEachRequest(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	requests, load := webhooksOf(t, "1", "2", "4", "8"), managed("log", assets.Append, "SELECT payload::INTEGER AS n FROM trigger_events")
	if write := f.run(loading(load, requests[:2]...)).Write; write.Rows != (jobs.Rows{Inserted: 1}) || write.GroupRows != write.Rows {
		t.Errorf("two requests of one row each gave %+v", write)
	}
	// That commit was never reported, and the run comes again with more requests.
	again := loading(load, requests...)
	again.Attempt = 2
	f.fails(again, "lacks some of these requests")
	f.run(loading(load, requests[1:]...))
	f.run(loading(load, requests[2:]...))
	f.scalar("SELECT list(n ORDER BY n) FROM ducklake.main.log", "[1,2,4,8]")
}
