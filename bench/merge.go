package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	mergedRows = 1_000_000
	// orderRows makes about 150 bytes of JSON for each id in a range. A new edition changes every row.
	orderRows = `SELECT n AS id, n %% 50000 AS customer, ['placed', 'paid', 'shipped'][1 + n %% 3] AS status, (n + %[3]d) %% 100000 / 4 AS amount,
		TIMESTAMP '2026-01-01' + to_seconds(n) AS placed_at, md5(n::TEXT) AS reference FROM range(%[1]d, %[2]d) t(n)`
	mergeTotal   = "SELECT concat_ws(' ', count(*), sum(id), sum(amount)) FROM orders"
	landedOrders = ".millrace/storage/orders.jsonl"
	mergeScript  = "-- pipeline\n-- materialize ducklake://main/orders key=id\nFROM read_json('s3:///orders.jsonl')\n"
)

// writeOrders writes the orders with ids from first up to end, in the format that the file's name says.
func (b bare) writeOrders(file string, first, end, edition int) error {
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o755),
		b.run(new(trial), fmt.Sprintf("COPY (%s) TO %s", fmt.Sprintf(orderRows, first, end, edition), sqltext.QuoteString(file))))
}

// load puts a file where the script reads it, and runs that.
func (w workspace) load(t *trial, file string) error {
	if err := errors.Join(os.RemoveAll(w.path(landedOrders)), os.MkdirAll(w.path(".millrace/storage"), 0o755), os.Link(file, w.path(landedOrders))); err != nil {
		return err
	}
	return w.runNodes(t, 1)
}

// bigMerge merges a million rows into a new table of a million. Half of the keys are new, and the other rows have changed.
func bigMerge(ctx context.Context, all workspace) (comparison, error) {
	base, batch := all.path("base.jsonl"), all.path("batch.jsonl")
	maker, err := all.bareLake(ctx, "maker")
	if err != nil {
		return comparison{}, err
	}
	dlt, err := all.install(ctx, "dlt", dltPackages)
	err = errors.Join(err, maker.writeOrders(base, 0, mergedRows, 0), maker.writeOrders(batch, mergedRows/2, mergedRows*3/2, 1))
	w := all.subfolder("round")
	return comparison{name: "A merge of 1 million JSON rows into 1 million", before: func(int) error {
		return errors.Join(os.RemoveAll(w.dir), w.write("orders.sql", mergeScript))
	}, contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) {
			return resultOf(errors.Join(w.load(new(trial), base), w.load(t, batch)), w.value, mergeTotal)
		}},
		{name: "bare DuckDB", maxSlowdown: 1.5, work: func(t *trial) (string, error) {
			b, err := w.bareLake(ctx, "bare")
			if err != nil {
				return "", err
			}
			const merge = "MERGE INTO lake.orders USING read_json(%s) USING (id) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
			err = errors.Join(b.run(new(trial), "CREATE TABLE lake.orders AS FROM read_json("+sqltext.QuoteString(base)+")"), b.run(t, fmt.Sprintf(merge, sqltext.QuoteString(batch))))
			return resultOf(err, b.value, mergeTotal)
		}},
		{name: "dlt, with Arrow", minSpeedup: 1.7, work: func(t *trial) (string, error) {
			_, err := untimed(dlt.command(ctx, "peers/dlt_merge.py", base, w.dir))
			if err == nil {
				_, err = t.run(dlt.command(ctx, "peers/dlt_merge.py", batch, w.dir))
			}
			if err != nil {
				return "", err
			}
			return untimed(maker.command("ATTACH "+sqltext.QuoteString(w.path("dlt.duckdb"))+"; USE dlt.loaded", mergeTotal))
		}},
	}}, err
}
