package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// A poll returns at once when the request ends, so these only pace the display.
	liveRefresh  = 100 * time.Millisecond
	plainRefresh = 500 * time.Millisecond
	// outageTimeout is how long a command waits for a fleet's dispatcher to come back.
	outageTimeout = 5 * time.Minute
	// cancelTimeout is how long an interrupted command waits for its scripts to stop.
	cancelTimeout = 15 * time.Second
	// quietWait is how long a command waits, with no run to show, before it says what for.
	quietWait = 5 * time.Second
)

// explainWait says what a request for runs or for status is waiting for, unless stop is called soon.
func (a *app) explainWait() (stop func() bool) {
	return time.AfterFunc(quietWait, func() {
		a.say("Still preparing: new files are being read, or changed rows matched with partitions.")
	}).Stop
}

// follow shows a request's progress until it ends, and then its summary. Ctrl-C cancels its runs.
func (a *app) follow(t target, accepted api.Accepted) error {
	a.printProblems(accepted.Problems)
	if accepted.Resumed > 0 {
		a.say("Resuming unfinished work first: %s.", count(accepted.Resumed, "node"))
	}
	if accepted.Notice != "" {
		a.say("%s", oneLine(accepted.Notice))
	}
	began := time.Now()
	p := newProgress(a.screen, program.IsTerminal(a.stderr), accepted.Order, accepted.Steps)
	err := a.poll(a.ctx, t, accepted.Request, p)
	interrupted := a.ctx.Err() != nil
	if interrupted {
		a.say("Interrupted: cancelling. Landed data and due nodes are kept for the next run.")
		ctx, cancel := context.WithTimeout(a.abort, cancelTimeout)
		defer cancel()
		if err = a.cancelRequest(ctx, t, accepted.Request); err == nil {
			err = a.poll(ctx, t, accepted.Request, p)
		}
	}
	p.finish()
	succeeded, printing := a.summarise(withoutSupersededSkips(p.runs), time.Since(began))
	if err = errors.Join(err, printing); err == nil && (!succeeded || interrupted) {
		return program.ErrReported
	}
	return err
}

func (a *app) cancelRequest(ctx context.Context, t target, request string) error {
	// Work is stopped first, or the cancel would release the descendants that it should leave due.
	if t.session != nil {
		if err := t.session.StopWork(ctx); err != nil {
			return err
		}
	}
	return t.CancelRequest(ctx, request)
}

func (a *app) poll(ctx context.Context, t target, request string, p *progress) error {
	refresh := plainRefresh
	if p.live {
		refresh = liveRefresh
		p.update(nil)
	}
	var position uint64
	lastBusy, explained := time.Now(), false
	for lastAnswer := time.Now(); ; {
		changes, err := t.Changes(ctx, request, position, refresh)
		if err != nil {
			if t.session != nil || !isOutage(err) || ctx.Err() != nil || time.Since(lastAnswer) > outageTimeout {
				return err
			}
			a.say("%v; the run goes on, and this command keeps asking", err)
			continue
		}
		lastAnswer, position = time.Now(), changes.Position
		if p.update(changes.Runs); !changes.Open {
			return nil
		}
		if len(changes.Runs) > 0 || slices.ContainsFunc(p.runs, func(r jobs.Run) bool { return !r.Status.Final() }) {
			lastBusy, explained = lastAnswer, false
		} else if !explained && time.Since(lastBusy) > quietWait {
			a.say("Waiting for changed rows to be matched with partitions, or for work that was due earlier.")
			explained = true
		}
	}
}

func isOutage(err error) bool {
	return errors.Is(err, diagnostic.NoAnswer) || errors.Is(err, diagnostic.Unavailable)
}

// withoutSupersededSkips leaves out the skip of a node that the same command went on to run,
// as when its input came from a write that inference had missed.
func withoutSupersededSkips(runs []jobs.Run) (kept []jobs.Run) {
	type key struct{ script, partition string }
	ran := map[key]bool{}
	for _, r := range slices.Backward(runs) {
		skipped := r.Status == jobs.StatusSkipped && r.Attempts == 0
		if !skipped {
			ran[key{r.Script, r.Partition}], ran[key{script: r.Script}] = true, true
		}
		if !skipped || !ran[key{r.Script, r.Partition}] {
			kept = append(kept, r)
		}
	}
	slices.Reverse(kept)
	return kept
}

// summarise prints the failures and the table of runs, and reports whether all went well.
func (a *app) summarise(runs []jobs.Run, took time.Duration) (succeeded bool, err error) {
	tally := map[jobs.Status]int{}
	printed := map[string]bool{}
	succeeded = true
	for _, r := range runs {
		tally[r.Status]++
		// What a child's failure means is for its parent to say.
		succeeded = succeeded && (r.Status == jobs.StatusSucceeded || r.Status == jobs.StatusSkipped || r.Parent != "")
		if r.Status == jobs.StatusFailed && r.Failure != nil && !printed[failureText(r)] {
			printed[failureText(r)] = true
			a.say("\n%s", failureText(r))
		}
	}
	if a.json {
		return succeeded, a.printJSON(viewsOf(runs))
	}
	if len(runs) == 0 {
		return succeeded, a.report(nil, "Nothing ran.")
	}
	var totals []string
	for _, status := range jobs.Statuses() {
		if tally[status] > 0 {
			totals = append(totals, fmt.Sprintf("%d %s", tally[status], status))
		}
	}
	if !program.IsTerminal(a.stderr) || tally[jobs.StatusFailed] > 0 {
		a.say("")
	}
	if err := printTable(a.stdout, []string{"NODE", "STATUS", "ROWS", "TIME", "DETAIL"}, summaryRows(runs)); err != nil {
		return succeeded, err
	}
	return succeeded, a.report(nil, "\n%s in %s", strings.Join(totals, ", "), durationText(took))
}

// maxPartitionRows is how many successful partitions of a script are listed one by one.
const maxPartitionRows = 10

// summaryRows has a row for each run, but only one for a long series of successful partitions.
func summaryRows(runs []jobs.Run) (rows [][]string) {
	inSeries := func(r jobs.Run) bool { return r.Partition != "" && r.Status == jobs.StatusSucceeded }
	series := map[string][]jobs.Run{}
	for _, r := range runs {
		if inSeries(r) {
			series[r.Script] = append(series[r.Script], r)
		}
	}
	for _, r := range runs {
		switch all := series[r.Script]; {
		case !inSeries(r) || len(all) <= maxPartitionRows:
			rows = append(rows, []string{nameOf(r), statusText(r), rowsText(r.Rows), elapsed(r), detailOf(r)})
		case r.ID == all[0].ID:
			var keys []string
			r.Rows = jobs.Rows{}
			for _, one := range all {
				keys = append(keys, one.Partition)
				r.Rows = r.Rows.Plus(one.Rows)
			}
			r.FinishedAt = all[len(all)-1].FinishedAt
			name := fmt.Sprintf("%s [%s to %s]", r.Script, slices.Min(keys), slices.Max(keys))
			rows = append(rows, []string{name, string(r.Status), rowsText(r.Rows), elapsed(r), count(len(all), "run")})
		}
	}
	return rows
}
