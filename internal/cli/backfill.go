package cli

import (
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
)

const defaultParallel = 4

// startOnScript completes a request about one script, sends it, and follows it.
func (a *app) startOnScript(h hostOptions, request *api.ScriptRequest, send func(target) (api.Accepted, error)) error {
	return a.startAndFollow(h, func(t target) (accepted api.Accepted, err error) {
		request.ID = uuid.NewString()
		if request.Files, err = a.workingTree(t); err != nil {
			return accepted, err
		}
		accepted, err = send(t)
		return accepted, a.cancelIfInterrupted(t, request.ID, err)
	})
}

func (a *app) backfillCommand() *cobra.Command {
	var request api.BackfillRequest
	c := a.command("backfill <script>", "Run the missing, failed and stale partitions of a range, and wait",
		"millrace pipeline backfill daily_sales --start 2026-01-01 --end 2026-03-31", cobra.ExactArgs(1), func(args []string) error {
			if request.Script = args[0]; request.Start == "" || request.End == "" {
				return program.Usagef("a backfill needs --start and --end").WithFix("give each a partition's key, or a date")
			}
			// One slot more than the backfill may take is left for live work.
			h := hostOptions{slots: max(service.DefaultSlots(), request.Parallel+1)}
			return a.startOnScript(h, &request.ScriptRequest, func(t target) (api.Accepted, error) { return t.Backfill(a.ctx, request) })
		})
	flags := c.Flags()
	flags.StringVar(&request.Start, "start", "", "the first partition's `key`, or a date")
	flags.StringVar(&request.End, "end", "", "the last partition's `key`, or a date")
	flags.IntVar(&request.Parallel, "parallel", defaultParallel, "how many of its runs may be queued or running at once")
	flags.BoolVar(&request.Force, "force", false, "run the partitions that are up to date too")
	return c
}

func (a *app) replayCommand() *cobra.Command {
	var request api.ReplayRequest
	var since string
	c := a.command("replay <script>", "Load the kept versions of a script's inputs again, and wait",
		"millrace pipeline replay orders --since 2026-03-01", cobra.ExactArgs(1), func(args []string) (err error) {
			request.Script = args[0]
			if since != "" || !request.Failed {
				if request.Since, err = parseSince(since, time.Now()); err != nil {
					return err
				}
			}
			return a.startOnScript(hostOptions{}, &request.ScriptRequest, func(t target) (api.Accepted, error) { return t.Replay(a.ctx, request) })
		})
	flags := c.Flags()
	flags.StringVar(&since, "since", "", "a `time` such as 2026-03-01 or 2026-03-01T06:00:00Z (UTC unless it says), or an age such as 2d")
	flags.BoolVar(&request.Force, "force", false, "let an append or a history load versions that it has loaded before")
	flags.BoolVar(&request.Failed, "failed", false, "load the webhook requests that have failed, as if in their turn; needs no --since")
	flags.BoolVar(&request.FullRefresh, "full-refresh", false, "rebuild the table from the first version")
	return c
}

func parseSince(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	if age, err := assets.ParseDuration(text); err == nil {
		return now.Add(-age).UTC(), nil
	}
	return time.Time{}, program.Usagef("--since %q is not a time", text).WithFix("write it like 2026-03-01 or 2026-03-01T06:00:00Z, or as an age such as 2d")
}
