package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	smallBatches = 5000
	// sampledBatches spans several maintenance runs.
	sampledBatches = 300
	slowdownLimit  = 2.0
	// smallBatchScript takes a table and its strategy. A tenth of each batch has keys of the batch before.
	smallBatchScript = "-- pipeline\n-- on webhook\n-- materialize ducklake://main/%s\n-- $n (bigint)\nSELECT $n * 90 + i AS id, $n AS batch FROM range(100) t(i)"
)

// smallCommits sends batches one after another to each kind of table, and compares the runs of the first with those of the last.
func smallCommits(ctx context.Context, w workspace, table io.Writer) (err error) {
	for name, strategy := range map[string]string{"appended": "append", "merged": "key=id"} {
		if err := w.write(name+".sql", fmt.Sprintf(smallBatchScript, name+" "+strategy)); err != nil {
			return err
		}
	}
	d, err := w.serve()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.stop(nil)) }()
	for _, c := range []struct {
		name, strategy string
		rows           int
	}{{"appended", "append", 100 * smallBatches}, {"merged", "key=", 90*smallBatches + 10}} {
		var times []time.Duration
		for n := range smallBatches {
			took, err := runOnce(ctx, d.routes, c.name, n)
			if err != nil {
				return err
			}
			times = append(times, took)
		}
		if got, failure := w.value("SELECT count(*) FROM " + c.name); failure != nil || got != fmt.Sprint(c.rows) {
			return errors.Join(failure, fmt.Errorf("%s has %q rows", c.name, got))
		}
		first, firstText := summarise(times[:sampledBatches])
		last, lastText := summarise(times[smallBatches-sampledBatches:])
		ratio := last.Seconds() / first.Seconds()
		fmt.Fprintf(table, "a small %s run after %d\t%s\tthe first ones\t%s\t%.2f\tat most %.1f\n", c.strategy, smallBatches, lastText, firstText, ratio, slowdownLimit)
		if ratio > slowdownLimit {
			err = errors.Join(err, fmt.Errorf("small %s commits missed their target", c.strategy))
		}
	}
	return err
}

func sendBatch(ctx context.Context, url, script string, n int) (http.Header, error) {
	return exchange(ctx, http.MethodPost, url+"/jobs/run_wait_result/p/f/chain/"+script, fmt.Sprintf(`{"n": %d}`, n), new(any))
}

// runOnce gives the time from the run's start on a worker to its end, which leaves out the webhook's own.
func runOnce(ctx context.Context, url, script string, n int) (time.Duration, error) {
	header, err := sendBatch(ctx, url, script, n)
	if err != nil {
		return 0, err
	}
	var run struct {
		Started  time.Time `json:"started_at"`
		Finished time.Time `json:"finished_at"`
	}
	_, err = exchange(ctx, http.MethodGet, url+"/runs/"+header.Get("Millrace-Run"), "", &run)
	return run.Finished.Sub(run.Started), err
}

func exchange(ctx context.Context, method, url, body string, answer any) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return nil, errors.Join(err, fmt.Errorf("%s answered %s: %s", url, response.Status, text))
	}
	return response.Header, json.Unmarshal(text, answer)
}
