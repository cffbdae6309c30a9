package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	webhookCount   = 10_000
	webhookSenders = 50
	// singleWebhooks is how many are timed through the script that takes one at a time. A longer backlog would only slow it.
	singleWebhooks = 500
	webhookSpeedup = 10.0
	webhookScript  = `-- pipeline
-- on webhook
-- materialize ducklake://main/orders append
SELECT (payload ->> 'id')::BIGINT AS id, payload ->> 'status' AS status, (payload ->> 'amount')::DOUBLE AS amount, "time" FROM trigger_events
`
)

// manyWebhooks times requests from the first that is sent until the table has them all, in batches and one at a time.
func manyWebhooks(ctx context.Context, all workspace, table io.Writer) error {
	fmt.Fprintf(table, "Webhooks from %d senders, to the table\tTIME\tEACH SECOND\tCOMMITS\tTARGET\n", webhookSenders)
	var rates []float64
	for _, c := range []struct {
		name, limit string
		count       int
	}{{"in batches", "", webhookCount}, {"one at a time", "LIMIT 1", singleWebhooks}} {
		took, commits, err := loadWebhooks(ctx, all.subfolder(c.count), webhookScript+c.limit, c.count)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		rates = append(rates, float64(c.count)/took.Seconds())
		fmt.Fprintf(table, "%d, %s\t%d ms\t%.0f\t%d\t\n", c.count, c.name, took.Milliseconds(), rates[len(rates)-1], commits)
	}
	fmt.Fprintf(table, "the first rate over the second\t\t%.1f\t\tat least %v\n", rates[0]/rates[1], webhookSpeedup)
	if rates[0] < webhookSpeedup*rates[1] {
		return errors.New("the target against one request at a time was missed")
	}
	return nil
}

func loadWebhooks(ctx context.Context, w workspace, script string, count int) (took time.Duration, commits int, err error) {
	if err := w.write("orders.sql", script); err != nil {
		return 0, 0, err
	}
	d, err := w.serve()
	if err != nil {
		return 0, 0, err
	}
	client, lake := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: webhookSenders}}, w.catalog()
	defer func() {
		client.CloseIdleConnections()
		lake.close()
		err = d.stop(err)
	}()
	// The first request starts an engine and makes the table, and is not timed.
	if err := sendOrder(ctx, client, d.routes+"/jobs/run_wait_result/p/f/chain/orders", 0); err != nil {
		return 0, 0, err
	}
	began := time.Now()
	senders, sending := errgroup.WithContext(ctx)
	for sender := range webhookSenders {
		senders.Go(func() (err error) {
			for id := sender + 1; id <= count && err == nil; id += webhookSenders {
				err = sendOrder(sending, client, d.routes+"/jobs/run/p/f/chain/orders", id)
			}
			return err
		})
	}
	// Compaction writes rows again, so only the live files count.
	const stored = "SELECT sum(record_count) FROM ducklake_data_file WHERE end_snapshot IS NULL"
	for err = senders.Wait(); err == nil && lake.queryInt(ctx, stored) <= count; time.Sleep(catalogPoll) {
		if err = ctx.Err(); time.Since(began) > catchUpTimeout {
			err = errors.New("the lake did not catch up")
		}
	}
	took = time.Since(began)
	got, err := resultOf(err, w.value, "SELECT concat_ws(' ', count(*), sum(id)) FROM orders")
	if want := fmt.Sprint(count+1, count*(count+1)/2); err == nil && got != want {
		err = fmt.Errorf("the table's count and sum are %q, and not %q", got, want)
	}
	return took, lake.queryInt(ctx, "SELECT max(sequence) - 1 FROM millrace_receipts"), err
}

func sendOrder(ctx context.Context, client *http.Client, url string, id int) error {
	body := fmt.Sprintf(`{"id": %d, "status": "paid", "amount": %d.25}`, id, id%1000)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Idempotency-Key", fmt.Sprint("order-", id))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s answered %s: %s", url, response.Status, text)
	}
	return err
}
