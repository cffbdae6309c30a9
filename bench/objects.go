package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

// nothingNew counts the requests for objects that a run makes once an append has loaded all of its glob.
func nothingNew(ctx context.Context, w workspace, table io.Writer) error {
	const objects = 500
	bucket, err := testenv.NewCountedBucket(ctx)
	if err != nil {
		return err
	}
	defer bucket.Proxy.Close()
	err = errors.Join(
		w.writeAt("millrace.yaml", fmt.Sprintf("storages:\n  drop: {bucket: %s, region: %s, endpoint: %q, access_key: %s, secret_key: %s}\n",
			bucket.Bucket, bucket.Region, bucket.Endpoint, bucket.AccessKey, bucket.SecretKey)),
		w.write("load.sql", "-- pipeline\n-- materialize ducklake://main/loaded append\nFROM read_csv('s3://drop/in/*.csv')\n"))
	for i := 0; i < objects && err == nil; i++ {
		err = bucket.Put(ctx, fmt.Sprintf("in/%d.csv", i), fmt.Sprintf("n\n%d\n", i))
	}
	if err == nil {
		err = w.runNodes(new(trial), 1)
	}
	if err != nil {
		return err
	}
	bucket.ObjectRequests.Store(0)
	again := new(trial)
	rows, err := resultOf(w.runNodes(again, 1), w.value, "SELECT count(*) FROM loaded")
	requests := bucket.ObjectRequests.Load()
	fmt.Fprintf(table, "a run with nothing new among %d objects on S3\t%s\t%d requests for objects\tat most 0\n", objects, again.took.Round(time.Millisecond), requests)
	if err == nil && (requests > 0 || rows != fmt.Sprint(objects)) {
		err = fmt.Errorf("it made %d requests for objects, and left %s rows", requests, rows)
	}
	return err
}
