package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/client"
	"github.com/millrace/millrace/internal/program"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// A poll returns at once when the request ends, so these only pace the display.
	liveRefresh  = 100 * time.Millisecond
	plainRefresh = 500 * time.Millisecond
	// outagePatience is how long a command waits for a fleet's dispatcher to come back.
	outagePatience = 5 * time.Minute
	// cancelPatience is how long an interrupted command waits for its scripts to stop.
	cancelPatience = 15 * time.Second
)

// follow shows a request's progress until it ends, and then its summary. Ctrl-C cancels its runs.
func (a *app) follow(t target, accepted api.Accepted) error {
	a.printProblems(accepted.Problems)
	if accepted.Resumed > 0 {
		a.say("Resuming unfinished work first: %s.", count(accepted.Resumed, "node"))
	}
	began := time.Now()
	p := newProgress(a.screen, program.IsTerminal(a.stderr), accepted.Order)
	err := a.poll(a.ctx, t, accepted.Request, p)
	interrupted := a.ctx.Err() != nil
	if interrupted {
		a.say("Interrupted: cancelling. Landed data and due nodes are kept for the next run.")
		ctx, cancel := context.WithTimeout(a.insist, cancelPatience)
		defer cancel()
		if err = a.cancelRequest(ctx, t, accepted.Request); err == nil {
			err = a.poll(ctx, t, accepted.Request, p)
		}
	}
	p.finish()
	succeeded, printing := a.summarise(p.runs, time.Since(began))
	if err = errors.Join(err, printing); err == nil && (!succeeded || interrupted) {
		return program.ErrReported
	}
	return err
}

func (a *app) cancelRequest(ctx context.Context, t target, request string) error {
	// Resting comes first, or the cancel would release the descendants that it should leave due.
	if t.session != nil {
		if err := t.session.Rest(ctx); err != nil {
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
	for lastAnswer := time.Now(); ; {
		changes, err := t.Changes(ctx, request, position, refresh)
		if err != nil {
			if t.session != nil || !isOutage(err) || ctx.Err() != nil || time.Since(lastAnswer) > outagePatience {
				return err
			}
			a.say("%v; the run goes on, and this command keeps asking", err)
			continue
		}
		lastAnswer, position = time.Now(), changes.Position
		if p.update(changes.Runs); !changes.Open {
			return nil
		}
	}
}

func isOutage(err error) bool {
	var unreachable *client.UnreachableError
	var refusal *api.Error
	return errors.As(err, &unreachable) || errors.As(err, &refusal) && refusal.Status > http.StatusNotImplemented
}

// summarise prints the failures and the table of runs, and reports whether all went well.
func (a *app) summarise(runs []jobs.Run, took time.Duration) (succeeded bool, err error) {
	tally := map[jobs.Status]int{}
	var rows [][]string
	for _, r := range runs {
		tally[r.Status]++
		rows = append(rows, []string{r.Script, statusText(r), rowsText(r.Rows), elapsed(r), gist(r)})
		if r.Status == jobs.StatusFailed && r.Failure != nil {
			a.say("\n%s", failureText(r))
		}
	}
	succeeded = tally[jobs.StatusSucceeded]+tally[jobs.StatusSkipped] == len(runs)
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
	if err := printTable(a.stdout, []string{"NODE", "STATUS", "ROWS", "TIME", "DETAIL"}, rows); err != nil {
		return succeeded, err
	}
	return succeeded, a.report(nil, "\n%s in %s", strings.Join(totals, ", "), brief(took))
}
