package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	_ "github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/extensions"
	"github.com/millrace/millrace/internal/sqltext"
)

// bareArgument starts this program again as a bare DuckDB process.
const bareArgument = "bare-duckdb"

func stepQuery(i int, seed, lake string) string {
	if i == 0 {
		return fmt.Sprintf("SELECT n AS id, n + %s AS value, 'row ' || n AS label FROM range(1000) t(n)", seed)
	}
	return fmt.Sprintf("SELECT id, value + 1 AS value, label FROM %s.s%d", lake, i-1)
}

// tableChain rebuilds 40 tables of 1,000 rows, each from the one before, on a SQLite catalog and a folder.
func tableChain(ctx context.Context, w workspace) (comparison, error) {
	for i := range steps {
		header := fmt.Sprintf("-- pipeline\n-- materialize ducklake://main/s%d\n-- $seed (bigint)\n", i)
		if err := w.write(fmt.Sprintf("s%d.sql", i), header+stepQuery(i, "$seed", "ducklake.main")); err != nil {
			return comparison{}, err
		}
	}
	bare, err := w.bareLake(ctx)
	if err != nil {
		return comparison{}, err
	}
	total := fmt.Sprintf("SELECT sum(value)::TEXT AS total FROM %%s.s%d", steps-1)

	return comparison{name: "40 tables of 1,000 rows, rebuilt", baseline: "bare DuckDB", limit: 2, round: func(n int) (time.Duration, time.Duration, error) {
		ours, err := w.runChain(n)
		if err != nil {
			return 0, 0, err
		}
		var script strings.Builder
		for i := range steps {
			// Once a table exists, this is DuckLake's quickest way to rebuild it.
			statement := "BEGIN; DELETE FROM lake.s%[1]d; INSERT INTO lake.s%[1]d %s; COMMIT;\n"
			if n == 0 {
				statement = "CREATE TABLE lake.s%d AS %s;\n"
			}
			fmt.Fprintf(&script, statement, i, stepQuery(i, fmt.Sprint(n), "lake"))
		}
		_, theirs, err := bare(script.String(), "SELECT ''")
		if err != nil {
			return 0, 0, err
		}
		return ours, theirs, w.agrees(bare, total)
	}}, nil
}

// bareRun runs a script in a process of its own, and gives the value of a query.
type bareRun func(script, query string) (string, time.Duration, error)

// bareLake gives a bare DuckDB that has a lake like Millrace's attached as lake.
func (w workspace) bareLake(ctx context.Context) (bareRun, error) {
	paths, err := extensions.FromEnvironment(os.Stderr).Ensure(ctx, extensions.DuckLake, extensions.SQLite)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	attach := fmt.Sprintf("LOAD %s; LOAD %s; ATTACH %s AS lake (DATA_PATH %s, META_JOURNAL_MODE 'WAL', DATA_INLINING_ROW_LIMIT 0);\n",
		sqltext.QuoteString(paths[0]), sqltext.QuoteString(paths[1]),
		sqltext.QuoteString("ducklake:sqlite:"+filepath.Join(w.dir, "bare.sqlite")), sqltext.QuoteString(filepath.Join(w.dir, "bare")))
	return func(script, query string) (string, time.Duration, error) {
		cmd := exec.Command(self, bareArgument, query)
		cmd.Stdin = strings.NewReader(attach + script)
		return timed(cmd)
	}, nil
}

// agrees compares the column total of a query, in which %s stands for the lake, on both sides.
func (w workspace) agrees(bare bareRun, query string) error {
	want, _, bareErr := bare("", fmt.Sprintf(query, "lake"))
	got, _, err := w.millrace("query", "--csv", fmt.Sprintf(query, "ducklake.main"))
	if err = errors.Join(err, bareErr); err == nil && got != "total\n"+want {
		err = fmt.Errorf("the table sums to %q, but bare DuckDB's to %q", got, want)
	}
	return err
}

// runBare runs a script with the plain driver, and prints the value of a query.
func runBare(query string, script io.Reader) error {
	text, err := io.ReadAll(script)
	if err != nil {
		return err
	}
	db, err := sql.Open("duckdb", "")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(string(text)); err != nil {
		return err
	}
	var value string
	err = db.QueryRow(query).Scan(&value)
	fmt.Println(value)
	return err
}
