// Command bench times Millrace beside the same work done bare, in one run, and
// fails if a target is missed. Run it with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"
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

func main() {
	if len(os.Args) > 1 && os.Args[1] == bareArgument {
		exit(runBare(os.Args[2], os.Stdin))
	}
	rounds := flag.Int("rounds", 7, "timed rounds, after one that is not")
	program := flag.String("millrace", "bin/millrace", "the program to time")
	flag.Parse()
	exit(run(context.Background(), *program, *rounds))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(ctx context.Context, program string, rounds int) (err error) {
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
	for i, prepare := range []func(context.Context, workspace) (comparison, error){tableChain, pythonChain, backfill} {
		c, err := prepare(ctx, workspace{program: program, dir: filepath.Join(scratch, fmt.Sprint(i))})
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
