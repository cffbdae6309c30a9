package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	defaultDevPort = 3201
	// idlePoll is long, so that an idle command costs nothing.
	idlePoll = 25 * time.Second
)

func (a *app) devCommand() *cobra.Command {
	var port, slots int
	var live, noOpen bool
	c := a.command("dev [folder]", "Run schedules and triggers, redeploy on save, and serve the web UI and the API on loopback", "millrace pipeline dev shop --port 3201",
		cobra.MaximumNArgs(1), func(args []string) error {
			if a.isRemote() {
				return program.Usagef("`pipeline dev` runs on this machine, but a server is set").WithFix("add --local")
			}
			if folder := optional(args); folder != "" {
				d, err := a.compile()
				if err == nil {
					_, err = check(d, folder, d.Problems, nil)
				}
				if err != nil {
					return err
				}
			}
			listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
			if err != nil {
				return diagnostic.InvalidSettings.Wrap(err).WithFix("choose another --port")
			}
			defer listener.Close()
			return a.withTarget(hostOptions{slots: slots, startsWork: true}, func(t target) error { return a.develop(t, optional(args), live, !noOpen, listener) })
		})
	c.Flags().IntVar(&port, "port", defaultDevPort, "the API's port; 0 takes a free one")
	c.Flags().IntVar(&slots, "slots", 0, "how many scripts run at once (default: the cores, and at least 4)")
	c.Flags().BoolVar(&live, "live", false, "also read from brokers and databases that are not on this machine")
	c.Flags().BoolVar(&a.allowOrphans, "allow-orphans", false, allowOrphansUsage)
	c.Flags().BoolVar(&noOpen, "no-open", false, "do not open the web UI in a browser, as is otherwise done on a terminal")
	return c
}

func (a *app) develop(t target, folder string, live, open bool, listener net.Listener) error {
	root, err := a.root()
	if err != nil {
		return err
	}
	// Watching starts before the first read, so that no save falls between them.
	watcher, err := workspace.Watch(root)
	if err != nil {
		return err
	}
	defer watcher.Close()
	deployed, err := a.redeploy(t, folder, "")
	if err != nil {
		return err
	}
	position, err := t.Position(a.ctx)
	if err != nil {
		return err
	}
	resumed, err := t.session.GoLive(a.ctx, strings.TrimPrefix(deploy.FolderPath(folder)+"/", "/"), live)
	if err != nil {
		return err
	}
	if resumed > 0 {
		a.say("Resuming unfinished work first: %s.", count(resumed, "node"))
	}
	proxy, err := t.session.Proxy()
	if err != nil {
		return err
	}
	go func() { _ = proxy.Serve(listener) }()
	defer proxy.Close()
	url := "http://" + listener.Addr().String()
	page := url + "/pipeline/" + strings.TrimPrefix(deploy.FolderPath(folder), "f/")
	if err := a.report(map[string]string{"url": url}, "Schedules are live, and the API is at %s. Ctrl-C stops.\nSee the pipeline at %s", url, page); err != nil {
		return err
	}
	if open && program.IsTerminal(a.stdout) {
		browser.Stdout, browser.Stderr = nil, nil
		// The call may last as long as the browser does. If it fails, the address has been printed.
		go func() { _ = browser.OpenURL(page) }()
	}

	tasks, ctx := errgroup.WithContext(a.ctx)
	tasks.Go(func() error { return a.printFinishedRuns(ctx, t, position) })
	tasks.Go(func() error {
		for {
			settingsChanged, err := watcher.Next(ctx)
			if err != nil {
				return err
			}
			if settingsChanged {
				a.say("millrace.yaml has changed. Start this command again to use it.")
			}
			if deployed, err = a.redeploy(t, folder, deployed); err != nil && ctx.Err() == nil {
				a.say("Not redeployed: %v", err)
			}
		}
	})
	if err := tasks.Wait(); a.ctx.Err() == nil {
		return err
	}
	a.say("Stopping. Landed data and due nodes are kept for the next run.")
	if err := t.session.StopWork(a.abort); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// redeploy returns the deployment's id, and prints a line only if that differs from the last one shown.
func (a *app) redeploy(t target, folder, shown string) (string, error) {
	deployed, err := a.deployWorkingTree(t)
	if err != nil || deployed.ID == shown {
		return shown, err
	}
	a.printProblems(deploy.ProblemsIn(deployed.Problems, folder))
	a.say("Deployed %.12s, with %s.", deployed.ID, count(deployed.Nodes, "node"))
	return deployed.ID, nil
}

// printFinishedRuns prints each run as it ends.
func (a *app) printFinishedRuns(ctx context.Context, t target, position uint64) error {
	// A failed run's record changes once more, when it stops blocking its inbox.
	blocking := map[string]time.Time{}
	for {
		changes, err := t.Changes(ctx, "", position, idlePoll)
		if err != nil {
			return err
		}
		position = changes.Position
		for _, r := range changes.Runs {
			// A later change is in the next answer too.
			if r.Position > position || !r.Status.Final() && r.Status != jobs.StatusRetrying {
				continue
			}
			printed := blocking[r.ID].Equal(r.FinishedAt) && r.Status == jobs.StatusFailed
			if delete(blocking, r.ID); r.Blocking {
				blocking[r.ID] = r.FinishedAt
			}
			if printed {
				continue
			}
			a.say("%s %s %s", time.Now().Format(time.TimeOnly), shortID(r.ID), oneLine(eventLine(r)))
			if r.Status == jobs.StatusFailed && r.Failure != nil {
				a.say("%s", failureText(r))
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(liveRefresh):
		}
	}
}
