package lake_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// A table takes each input once, however many runs bring it.
func ExampleLake_Write() {
	ctx := context.Background()
	orStop := func(_ any, err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "lake")
	orStop(dir, err)
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "catalog.sqlite")

	// With a network, DuckDB fetches these itself.
	installed, err := extensions.FromEnvironment(nil).Ensure(ctx, extensions.DuckLake, extensions.SQLite)
	orStop(installed, err)
	attach := fmt.Sprintf("LOAD '%s'; LOAD '%s'; ATTACH 'ducklake:sqlite:%s' AS lake (DATA_PATH '%s/data');", installed[0], installed[1], file, dir)
	duck, err := sql.Open("duckdb", "")
	orStop(duck, err)
	defer duck.Close()

	// Two copies of SQLite must not have the file open at once, so the set-up ends before the writes begin.
	direct, err := sql.Open("sqlite", file)
	orStop(direct, err)
	orStop(nil, lake.SQLiteCatalog(direct, file).SetUp(ctx, func(ctx context.Context) error {
		_, err := duck.ExecContext(ctx, attach+"DETACH lake")
		return err
	}))
	orStop(nil, direct.Close())

	conn, err := duck.Conn(ctx)
	orStop(conn, err)
	defer conn.Close()
	orStop(conn.ExecContext(ctx, attach+"CREATE TEMP TABLE staged AS FROM range(3) t(parcel)"))
	depot := lake.Lake{
		Alias: "lake", Catalog: lake.AttachedSQLiteCatalog(duck, "lake", file),
		// A catalog across a network needs a real guard, since its reply can be lost.
		CutOff: func() (func() error, error) { return func() error { return nil }, nil },
	}
	for _, run := range []string{"first", "second"} {
		outcome, err := depot.Write(ctx, conn, lake.Write{
			Origin: lake.Origin{Run: run, Attempt: 1}, Table: lake.Table{Schema: "main", Name: "parcels"},
			Strategy: assets.Append, Staged: "staged", Input: "monday.csv",
		})
		orStop(outcome, err)
		fmt.Printf("the %s run inserted %d rows, and the table has %d\n", run, outcome.Rows.Inserted, outcome.Size)
	}
	// Output:
	// the first run inserted 3 rows, and the table has 3
	// the second run inserted 0 rows, and the table has 3
}
