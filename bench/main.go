// Command bench times Millrace beside the same work done bare, in one run, and
// fails if a target is missed. Run it with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

const steps = 40

// comparison is one piece of work, done both ways.
type comparison struct {
	name, baseline string
	// limit is the most that Millrace's time may be, as a multiple of the baseline's.
	limit float64
	// round does the work once each way, and checks that the results agree.
	round func(n int) (millrace, bare time.Duration, err error)
}

// benchmark either prepares a comparison of times, or measures something else and writes its own rows.
type benchmark struct {
	name    string
	prepare func(context.Context, workspace) (comparison, error)
	measure func(ctx context.Context, w workspace, table io.Writer) error
}

var benchmarks = []benchmark{
	{name: "tables", prepare: tableChain},
	{name: "python", prepare: pythonChain},
	{name: "backfill", prepare: backfill},
	{name: "capture", prepare: drain},
	{name: "capture-memory", measure: captureMemory},
	{name: "upkeep", measure: smallCommits},
	{name: "slots", measure: busySlots},
	{name: "history", measure: longHistory},
	{name: "pages", measure: openPages},
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == bareArgument {
		exit(runBare(os.Args[2], os.Stdin))
	}
	rounds := flag.Int("rounds", 7, "timed rounds, after one that is not")
	program := flag.String("millrace", "bin/millrace", "the program to time")
	only := flag.String("only", "", "the name of the one benchmark to run")
	flag.Parse()
	exit(errors.Join(run(context.Background(), *program, *only, *rounds), testenv.Stop()))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(ctx context.Context, program, only string, rounds int) (err error) {
	chosen := slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool { return only != "" && b.name != only })
	if len(chosen) == 0 {
		return fmt.Errorf("there is no benchmark %q", only)
	}
	if program, err = filepath.Abs(program); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "millrace-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	fmt.Printf("Whole commands from a cold process, on %d cores; median (least to most) of %d rounds.\n\n", runtime.NumCPU(), rounds)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tMILLRACE\tBASELINE\t\tRATIO\tTARGET")
	var missed error
	for _, b := range chosen {
		w := workspace{program: program, dir: filepath.Join(scratch, b.name)}
		if b.measure != nil {
			missed = errors.Join(missed, b.measure(ctx, w, table))
			continue
		}
		c, err := b.prepare(ctx, w)
		if err != nil {
			return err
		}
		var ours, theirs []time.Duration
		for n := range rounds + 1 {
			millrace, bare, err := c.round(n)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			ours, theirs = append(ours, millrace), append(theirs, bare)
		}
		ourMedian, ourText := summarise(ours[1:])
		theirMedian, theirText := summarise(theirs[1:])
		ratio := ourMedian.Seconds() / theirMedian.Seconds()
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\tat most %.1f\n", c.name, ourText, c.baseline, theirText, ratio, c.limit)
		if ratio > c.limit {
			missed = errors.Join(missed, fmt.Errorf("%s missed its target", c.name))
		}
	}
	return errors.Join(table.Flush(), missed)
}

func summarise(times []time.Duration) (median time.Duration, text string) {
	slices.Sort(times)
	median = times[len(times)/2]
	return median, fmt.Sprintf("%d ms (%d to %d)", median.Milliseconds(), times[0].Milliseconds(), times[len(times)-1].Milliseconds())
}
