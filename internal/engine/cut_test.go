package engine_test

import (
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// cutter drops connections to Postgres as they commit a snapshot.
type cutter struct {
	// replies and commits count how many more of each to lose.
	replies, commits atomic.Int32
}

func (c *cutter) option(t testing.TB, config *pool.Config) {
	catalog := testenv.Must(url.Parse(config.Settings.Lakes["main"].Catalog))
	catalog.Host = testenv.NewCatalogRelay(t, catalog.Host, func(testenv.Commit) testenv.Fate {
		switch {
		case take(&c.commits):
			return testenv.LoseCommit
		case take(&c.replies):
			return testenv.LoseReply
		}
		return testenv.Deliver
	}).Address
	changeLake(config, func(l *settings.Lake) { l.Catalog = catalog.String() })
}

func take(count *atomic.Int32) bool {
	return count.Load() > 0 && count.Add(-1) >= 0
}

func TestAConnectionCutAtCommitLeavesTheRowsOnceAndReadable(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]option{"folder": func(testing.TB, *pool.Config) {}, "s3": s3Storage, "azure": cloudStorage(testenv.Azure), "gcs": cloudStorage(testenv.GCS)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := &cutter{}
			f := setUp(t, postgresCatalog, storage, proxy.option)
			for tableName, lose := range map[string]*atomic.Int32{"lost_reply": &proxy.replies, "lost_commit": &proxy.commits} {
				// DuckLake retries a commit whose error quotes a word such as "conflict".
				for _, request := range []engine.Request{
					managed(tableName, assets.Append, "SELECT range AS id, 'conflict' AS note FROM range(100)"),
					managed(tableName, assets.Append, "SELECT range AS id, 'conflict' AS note FROM range(100, 200)"),
					managed(tableName, assets.Merge, "SELECT range AS id, 'merged' AS note FROM range(150, 300)", "id"),
					script(clientPreamble + "INSERT INTO " + tableName + " SELECT range, 'conflict' FROM range(300, 400)"),
					script(clientPreamble + "BEGIN; UPDATE " + tableName + " SET id = id + 1000 WHERE id < 10; COMMIT"),
				} {
					lose.Store(1)
					if result := f.run(request); len(result.Commits) != 1 || lose.Load() != 0 {
						t.Errorf("%s: %s gave the commits %v, with %d cuts to go", tableName, request.SQL, result.Commits, lose.Load())
					}
				}
				reader := newPool(t, f.config)
				reader.scalar("SELECT [count(*), count(DISTINCT id), max(id), count(*) FILTER (note = 'merged')] FROM ducklake.main."+tableName, "[400,400,1009,150]")
			}
		})
	}
}
