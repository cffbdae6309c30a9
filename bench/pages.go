package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/testenv/browser"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	graphNodes, graphWidth = 500, 25
	pastRuns               = 100_000
	// pageLimit is what is taken for about a second.
	pageLimit = 1300 * time.Millisecond
)

// writeLayers writes layers of tables. Each reads two of the layer before, and one in ten reads a first one too.
func (w workspace) writeLayers(nodes int) (err error) {
	random := rand.New(rand.NewPCG(1, 2))
	for n := range nodes {
		query := "SELECT 1 AS id"
		if before := (n/graphWidth - 1) * graphWidth; before >= 0 {
			query = fmt.Sprintf("SELECT id FROM ducklake.main.t%d JOIN ducklake.main.t%d AS other USING (id)", n-graphWidth, before+(n+1+random.IntN(3))%graphWidth)
			if n%10 == 0 && before > 0 {
				query += fmt.Sprintf(" JOIN ducklake.main.t%d AS early USING (id)", random.IntN(graphWidth))
			}
		}
		err = errors.Join(err, w.write(fmt.Sprintf("t%d.sql", n), fmt.Sprintf("-- pipeline\n-- materialize ducklake://main/t%d\n%s\n", n, query)))
	}
	return err
}

// insertPastRuns writes runs straight into the history, as the leader would have.
func (w workspace) insertPastRuns(ctx context.Context, count int) error {
	past, err := history.Open(ctx, w.path(".millrace/lake/history.sqlite"), "default")
	if err != nil {
		return err
	}
	made, err := past.List(ctx, history.Filter{})
	if err != nil || len(made) == 0 {
		return errors.Join(errors.New("the history has no run to copy"), err, past.Close())
	}
	runs := make([]jobs.Run, count)
	for n := range runs {
		run, earlier := made[n%len(made)], -time.Hour-time.Duration(n)*time.Second
		run.ID, run.Requests, run.Cascade = uuid.NewString(), nil, 0
		run.QueuedAt, run.StartedAt, run.FinishedAt = run.QueuedAt.Add(earlier), run.StartedAt.Add(earlier), run.FinishedAt.Add(earlier)
		if n%1000 == 0 {
			run.Status = jobs.StatusFailed
		}
		runs[n] = run
	}
	return errors.Join(past.Write(ctx, runs, nil), past.Close())
}

// browserFault carries a failure out of the browser's steps, which return no errors.
type browserFault struct{ error }

func (browserFault) Helper() {}

func (browserFault) Fatalf(format string, args ...any) {
	panic(browserFault{fmt.Errorf(format, args...)})
}

func openPages(ctx context.Context, w workspace, table io.Writer) (err error) {
	if err := w.writeLayers(graphNodes); err != nil {
		return err
	}
	if err := errors.Join(w.runNodes(new(trial), graphNodes), w.insertPastRuns(ctx, pastRuns)); err != nil {
		return err
	}
	d, err := w.serve()
	if err != nil {
		return err
	}
	defer func() {
		if thrown := recover(); thrown != nil {
			err = thrown.(browserFault)
		}
		err = errors.Join(err, d.stop(nil))
	}()
	tab := browser.Start(browserFault{})
	defer tab.Close()
	for _, page := range []struct {
		name, address, selector string
		count                   int
	}{
		{"Open a graph of 500 nodes", "", ".card[data-state=succeeded]", graphNodes},
		{"Open a history of 100,000 runs", "/-/runs", "tbody tr", 50},
		{"Open its failed runs", "/-/runs?status=failed", "tbody tr", 50},
	} {
		var times []time.Duration
		for range *rounds + 1 {
			tab.Open("about:blank")
			began := time.Now()
			tab.Open(d.site + "/pipeline/chain" + page.address)
			tab.Until(fmt.Sprintf("document.querySelectorAll(%q).length === %d", page.selector, page.count))
			tab.Eval("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
			times = append(times, time.Since(began))
		}
		median, text := summarise(times[1:])
		fmt.Fprintf(table, "%s\t%s\t\t\t\tat most %s\n", page.name, text, pageLimit)
		if median > pageLimit {
			err = errors.Join(err, fmt.Errorf("%q missed its target", page.name))
		}
	}
	return err
}
