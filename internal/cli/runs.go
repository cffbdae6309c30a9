package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/jobs"
)

// listedByDefault keeps the table short. JSON is for programs, which get every run.
const listedByDefault = 50

func (a *app) runsCommand() *cobra.Command {
	onRun := func(verb, short string, do func(t target, id string) error) *cobra.Command {
		return a.targetCommand(verb+" <id>", short, "millrace runs "+verb+" 3fa91c07", cobra.ExactArgs(1), hostOptions{},
			func(t target, args []string) error { return do(t, args[0]) })
	}
	return group("runs", "See and control runs; the start of an id is enough", a.runsListCommand(),
		onRun("show", "Describe a run", a.showRun),
		onRun("logs", "Print what a run's attempts printed", a.printLogs),
		onRun("cancel", "Stop a run", a.cancelRun),
		a.runsSkipCommand(),
		a.command("retry <id>", "Give a run another attempt on the current deployment, and wait", "millrace runs retry 3fa91c07",
			cobra.ExactArgs(1), func(args []string) error {
				return a.startAndFollow(hostOptions{}, func(t target) (api.Accepted, error) { return a.retryRun(t, args[0]) })
			}))
}

func (a *app) runsListCommand() *cobra.Command {
	var script, status string
	var limit int
	c := a.command("list [folder or script]", "List runs, newest first", "millrace runs list shop --status failed", cobra.MaximumNArgs(1), func(args []string) error {
		if len(args) > 0 {
			script = args[0]
		}
		if limit == 0 && !a.json {
			limit = listedByDefault
		}
		return a.withTarget(hostOptions{}, func(t target) error {
			runs, err := t.Runs(a.ctx, script, status, limit)
			if err != nil {
				return err
			}
			var rows [][]string
			for _, r := range runs {
				rows = append(rows, []string{shortID(r.ID), r.QueuedAt.Local().Format(time.DateTime), nameOf(r), statusText(r), elapsed(r), detailOf(r)})
			}
			return a.reportTable(viewsOf(runs), "There are no such runs.", rows, "ID", "QUEUED", "SCRIPT", "STATUS", "TIME", "DETAIL")
		})
	})
	c.Flags().StringVar(&script, "script", "", "only this script's runs")
	c.Flags().StringVar(&status, "status", "", "only runs with this status")
	c.Flags().IntVar(&limit, "limit", 0, fmt.Sprintf("at most this many (default %d, or all with --json)", listedByDefault))
	return c
}

func (a *app) showRun(t target, id string) error {
	r, err := t.FindRun(a.ctx, id)
	if err != nil {
		return err
	}
	var text strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-11s %s\n", name+":", oneLine(value))
		}
	}
	field("run", r.ID)
	field("script", r.Script)
	field("partition", r.Partition)
	field("parent", r.Parent)
	field("status", statusText(r))
	field("reason", reasonOf(r))
	field("deployment", r.Deployment[:min(12, len(r.Deployment))])
	field("tag", r.Tag)
	field("worker", r.Worker)
	field("queued", r.QueuedAt.Local().Format(time.DateTime))
	field("time", elapsed(r))
	if args, err := json.Marshal(r.Args); err == nil && len(r.Args) > 0 {
		field("args", string(args))
	}
	field("rows", rowsText(r.Rows))
	for _, asset := range r.Produced {
		field("produced", asset.String())
	}
	field("result", string(r.Result))
	if r.Failure != nil {
		text.WriteString("\n" + failureText(r))
	}
	return a.report(viewOf(r), "%s", strings.TrimRight(text.String(), "\n"))
}

func (a *app) printLogs(t target, id string) error {
	logs, err := t.Logs(a.ctx, id)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(logs)
	}
	for _, attempt := range logs.Attempts {
		if len(logs.Attempts) > 1 {
			fmt.Fprintf(a.stdout, "--- attempt %d\n", attempt.Attempt)
		}
		if attempt.Text != "" {
			fmt.Fprintln(a.stdout, strings.TrimSuffix(attempt.Text, "\n"))
		}
	}
	return nil
}

// cancelRun waits a while for the script to stop, so that the next command sees the run ended.
func (a *app) cancelRun(t target, id string) error {
	r, err := t.Cancel(a.ctx, id)
	position := r.Position
	for deadline := time.Now().Add(cancelTimeout); err == nil && !r.Status.Final() && time.Now().Before(deadline); {
		var changes api.Changes
		if changes, err = t.Changes(a.ctx, "", position, time.Second); err == nil {
			position = changes.Position
			r, err = t.FindRun(a.ctx, r.ID)
		}
	}
	return a.reportRun(r, err)
}

func (a *app) reportRun(r jobs.Run, err error) error {
	if err != nil {
		return err
	}
	return a.report(viewOf(r), "%s %s", shortID(r.ID), oneLine(eventLine(r)))
}

func (a *app) runsSkipCommand() *cobra.Command {
	var all bool
	c := a.targetCommand("skip <id>", "Give up on a failed run's input, so that the batches behind it load", "millrace runs skip 3fa91c07", cobra.ExactArgs(1), hostOptions{},
		func(t target, args []string) error {
			if !all {
				return a.reportRun(t.Skip(a.ctx, args[0]))
			}
			if _, err := a.deployWorkingTree(t); err != nil {
				return err
			}
			skipped, err := t.SkipRequests(a.ctx, api.SkipRequest{Script: args[0]})
			if err != nil {
				return err
			}
			return a.report(skipped, "Failed requests of %s that were skipped: %d.", skipped.Script, skipped.Requests)
		})
	c.Flags().BoolVar(&all, "all", false, "take a script in place of an id, and skip all its failed requests")
	return c
}

func (a *app) retryRun(t target, id string) (api.Accepted, error) {
	if _, err := a.deployWorkingTree(t); err != nil {
		return api.Accepted{}, err
	}
	return t.Retry(a.ctx, id, api.RetryRequest{ID: uuid.NewString()})
}
