package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"time"
)

var (
	agingCommits   = flag.Int("commits", 50_000, "how many commits the stream makes; under 3,000, thirds are compared in place of thousands")
	agingRetention = flag.Duration("retention", time.Minute, "how long that stream's snapshots, files and runs are kept")
)

const (
	// agingTurns is how often each of two streams has its turn.
	agingTurns = 10
	agingLimit = 1.25
)

// stream is a table that takes one updating commit after another.
type stream struct {
	workspace
	*dev
	commits int
}

// stretch is what some commits cost, with the maintenance beside them. peak is in MiB.
type stretch struct {
	took time.Duration
	peak int
}

func startStream(w workspace) (*stream, error) {
	err := errors.Join(w.write("merged.sql", fmt.Sprintf(smallBatchScript, "merged key=id")),
		w.writeAt("millrace.yaml", fmt.Sprintf("retention: {snapshots: %.0[1]fs, files: %.0[1]fs, runs: %.0[1]fs}\n", agingRetention.Seconds())))
	if err != nil {
		return nil, err
	}
	d, err := w.serve()
	return &stream{workspace: w, dev: d}, err
}

// advance makes some commits, and adds their cost to a stretch.
func (s *stream) advance(ctx context.Context, commits int, cost *stretch) error {
	for end := s.commits + commits; s.commits < end; s.commits++ {
		began := time.Now()
		if _, err := sendBatch(ctx, s.routes, "merged", s.commits); err != nil {
			return err
		}
		if cost.took += time.Since(began); s.commits%20 == 0 {
			cost.peak = max(cost.peak, memoryOf(s.cmd.Process.Pid))
		}
	}
	return nil
}

func (s *stream) describe(ctx context.Context, table io.Writer, name string, cost stretch) {
	lake := s.catalog()
	defer lake.close()
	fmt.Fprintf(table, "%s\t%d ms\t%d MiB", name, cost.took.Milliseconds(), cost.peak)
	for _, rows := range []string{"ducklake_snapshot", "ducklake_data_file", "millrace_receipts", "millrace_provenance"} {
		fmt.Fprintf(table, "\t%d", lake.queryInt(ctx, "SELECT count(*) FROM "+rows))
	}
	fmt.Fprintln(table)
}

// agingStream compares a stream's last thousand commits with the second thousand. The machine's speed changes in the
// hour between them, so the target is judged by the second thousand of another stream, which takes turns with the last.
func agingStream(ctx context.Context, w workspace, table io.Writer) (err error) {
	thousand := max(min(1000, *agingCommits/3), agingTurns)
	old, err := startStream(w.subfolder("old"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, old.stop(nil)) }()
	fmt.Fprintf(table, "Updating commits, kept for %s\tTIME\tPEAK MEMORY\tSNAPSHOTS\tFILES\tRECEIPTS\tPROVENANCE\n", *agingRetention)
	for n := 1; n < *agingCommits/thousand; n++ {
		var cost stretch
		if err := old.advance(ctx, thousand, &cost); err != nil {
			return err
		}
		if n <= 5 || n%10 == 0 {
			old.describe(ctx, table, fmt.Sprint("up to ", old.commits), cost)
		}
	}
	young, err := startStream(w.subfolder("young"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, young.stop(nil)) }()
	var last, second stretch
	err = young.advance(ctx, thousand, new(stretch))
	for turn := 0; turn < agingTurns && err == nil; turn++ {
		err = errors.Join(old.advance(ctx, thousand/agingTurns, &last), young.advance(ctx, thousand/agingTurns, &second))
	}
	if got, err := resultOf(err, old.value, "SELECT count(*) FROM merged"); err != nil || got != fmt.Sprint(90*old.commits+10) {
		return errors.Join(err, fmt.Errorf("the table has %q rows", got))
	}
	old.describe(ctx, table, "the last thousand", last)
	young.describe(ctx, table, "beside them, a second thousand", second)
	slower, larger := last.took.Seconds()/second.took.Seconds(), float64(last.peak)/float64(second.peak)
	if fmt.Fprintf(table, "ratio, at most %v\t%.2f\t%.2f\t\t\t\t\n", agingLimit, slower, larger); max(slower, larger) > agingLimit {
		return errors.New("the stream ages")
	}
	return nil
}
