package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
)

const allowOrphansUsage = "go on although a cursor, an inbox or a position loses its script; each is kept in case that returns"

func (a *app) deployCommand() *cobra.Command {
	var request api.DeployRequest
	c := a.command("deploy", "Send the workspace to a fleet, whole or not at all", "millrace deploy --server https://millrace.example.com --dry-run", cobra.NoArgs,
		func([]string) (err error) {
			if request.Rollback {
				return a.onFleet(func(t target) error { return a.deploy(t, request) })
			}
			if request.Files, err = a.files(); err != nil {
				return err
			}
			if len(request.Files) == 0 && !request.Force {
				return program.Usagef("there is no workspace here, and deploying it would remove every script").WithFix("use -C <workspace>, or --force if that is meant")
			}
			return a.withTarget(hostOptions{}, func(t target) error { return a.deploy(t, request) })
		})
	c.Flags().BoolVar(&request.Force, "force", false, "as --allow-orphans, and deploy even if a query names a column that its table lacks, or a table needs a full refresh")
	c.Flags().BoolVar(&request.AllowOrphans, "allow-orphans", false, allowOrphansUsage)
	c.Flags().BoolVar(&request.DryRun, "dry-run", false, "list what would change, and change nothing")
	c.Flags().BoolVar(&request.Rollback, "rollback", false, "go back to the deployment before the current one; tables stay as they are")
	return c
}

func (a *app) deploy(t target, request api.DeployRequest) error {
	send := t.Deploy
	if request.Rollback {
		send = t.RollBack
	}
	deployed, err := send(a.ctx, request)
	if err != nil {
		return err
	}
	a.printProblems(deployed.Problems)
	verb := "Deployed"
	switch {
	case !deployed.Changed:
		verb = "Already deployed:"
	case request.DryRun:
		verb = "Would deploy"
	case request.Rollback:
		verb = "Rolled back to"
	}
	if t.session != nil {
		a.say("No --server was given, so this is the workspace's own deployment on this machine.")
	}
	var listed strings.Builder
	for _, d := range deployed.Differences {
		fmt.Fprintf(&listed, "%-7s  %-8s  %s\n", d.Change, d.Kind, oneLine(d.Path))
	}
	return a.report(deployed, "%s%s %.12s, with %s.", &listed, verb, deployed.ID, count(deployed.Nodes, "node"))
}
