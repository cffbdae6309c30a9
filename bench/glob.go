package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	globFiles = 50_000
	// globSlowdown is the most that the load may take, as a multiple of bare DuckDB's time.
	globSlowdown = 3.0
	globScript   = "-- pipeline\n-- on s3:///in/*.csv\n-- materialize ducklake://main/orders append\nFROM read_csv('s3:///in/*.csv')\n"
	globTotal    = "SELECT concat_ws(' ', count(*), sum(id), sum(amount)) FROM orders"
)

// largeGlob appends many small files to a new table in one run, and has bare DuckDB do the same.
func largeGlob(ctx context.Context, all workspace, table io.Writer) error {
	var ours, theirs time.Duration
	missed := measureGrowth(all, table, "files of 5 rows", globFiles/10, func(w workspace, files int) ([]cost, error) {
		err := w.write("orders.sql", globScript)
		for n := 0; n < files && err == nil; n++ {
			text := "id,status,amount\n"
			for id := 5 * n; id < 5*n+5; id++ {
				text += fmt.Sprintf("%d,paid,%d.25\n", id, id%1000)
			}
			err = w.writeAt(fmt.Sprintf(".millrace/storage/in/%06d.csv", n), text)
		}
		b, bareErr := w.subfolder("bare").bareLake(ctx, "bare")
		if err = errors.Join(err, bareErr); err != nil {
			return nil, err
		}
		load, bare := new(trial), new(trial)
		want, bareErr := resultOf(b.run(bare, "CREATE TABLE lake.orders AS FROM read_csv("+sqltext.QuoteString(w.path(".millrace/storage/in/*.csv"))+")"), b.value, globTotal)
		got, err := resultOf(w.runNodes(load, 1), w.value, globTotal)
		if err = errors.Join(err, bareErr); err == nil && got != want {
			err = fmt.Errorf("the result of bare DuckDB is %q, and Millrace's %q", want, got)
		}
		ours, theirs = load.took, bare.took
		return []cost{timeCost("a glob, into an append table", ours, linear)}, err
	})
	if theirs == 0 {
		return missed
	}
	ratio := ours.Seconds() / theirs.Seconds()
	fmt.Fprintf(table, "bare DuckDB, and Millrace's time over it\t\t%d ms\t%.2f\tat most %v\n", theirs.Milliseconds(), ratio, globSlowdown)
	if ratio > globSlowdown {
		missed = errors.Join(missed, errors.New("the target against bare DuckDB was missed"))
	}
	return missed
}
