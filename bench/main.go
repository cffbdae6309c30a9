// Command bench times Millrace beside its peers and the same work done bare, in one run, and
// fails if a target is missed. Run it with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/millrace/millrace/internal/testenv"
)

const steps = 40

// benchmark either prepares a comparison, or measures something else and writes its own rows.
type benchmark struct {
	name    string
	prepare func(context.Context, workspace) (comparison, error)
	measure func(ctx context.Context, w workspace, table io.Writer) error
}

var benchmarks = []benchmark{
	{name: "python", prepare: pythonChain},
	{name: "tables", prepare: tableChain},
	{name: "merge", prepare: bigMerge},
	{name: "cold", prepare: coldRun},
	{name: "backfill", prepare: backfill},
	{name: "capture", prepare: cdcBacklog},
	{name: "database", prepare: databaseBacklog},
	{name: "mysql", prepare: mysqlBacklog},
	{name: "kafka", prepare: kafkaBacklog},
	{name: "avro", prepare: avroBacklog},
	{name: "webhooks", measure: manyWebhooks},
	{name: "incremental", measure: recentChanges},
	{name: "rebuild", measure: largeChanges},
	{name: "cascade", measure: streamedChanges},
	{name: "jobs", measure: emptyJobs},
	{name: "slots", measure: busySlots},
	{name: "history", measure: longHistory},
	{name: "pages", measure: openPages},
	{name: "idle", measure: idleDev},
	{name: "nodes", measure: manyNodes},
	{name: "past", measure: manyTables},
	{name: "files", measure: largeFiles},
	{name: "objects", measure: nothingNew},
	{name: "glob", measure: largeGlob},
	{name: "target", measure: largeTarget},
	{name: "capture-memory", measure: captureMemory},
	{name: "upkeep", measure: smallCommits},
	{name: "aging", measure: agingStream},
	{name: "latency", measure: distantMerge},
	{name: "steady", measure: steadyCapture},
}

var (
	rounds = flag.Int("rounds", 5, "timed rounds, after one that warms up and one that measures memory")
	chart  = flag.String("chart", "", "an SVG file in which to draw the comparisons")
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == bareArgument {
		exit(runBare(os.Args[2], os.Stdin))
	}
	program := flag.String("millrace", "bin/millrace", "the program to time")
	only := flag.String("only", "", "the names of the benchmarks to run, with commas")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	exit(errors.Join(run(ctx, *program, strings.FieldsFunc(*only, func(r rune) bool { return r == ',' })), testenv.Stop()))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(ctx context.Context, program string, only []string) (err error) {
	chosen := slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool { return len(only) > 0 && !slices.Contains(only, b.name) })
	if len(chosen) < len(only) {
		return fmt.Errorf("not all of %q are benchmarks; bench/main.go lists them", only)
	}
	if program, err = filepath.Abs(program); err != nil {
		return err
	}
	fmt.Printf("On %d cores. A time is the median (least to most) of %d rounds.\n", runtime.NumCPU(), *rounds)
	var comparisons []comparison
	for _, b := range chosen {
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		fmt.Printf("\n== %s\n", b.name)
		r, failure := b.run(ctx, program)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", b.name, failure))
		}
		if r.finished() {
			comparisons = append(comparisons, r)
		}
	}
	if *chart != "" {
		err = errors.Join(err, os.WriteFile(*chart, drawChart(comparisons), 0o644))
	}
	return err
}

func (b benchmark) run(ctx context.Context, program string) (r comparison, err error) {
	scratch, err := os.MkdirTemp("", "millrace-bench-")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(scratch)
	// What a benchmark starts ends with this context.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w, table := workspace{program: program, dir: filepath.Join(scratch, b.name)}, tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if b.measure != nil {
		err = b.measure(ctx, w, table)
	} else if r, err = b.prepare(ctx, w); err == nil {
		err = r.run(table)
	}
	return r, errors.Join(err, table.Flush())
}
