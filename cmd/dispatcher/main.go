// Command dispatcher turns events into jobs for a fleet of workers, and serves the API.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/fleet"
	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/engine/pool"
)

func main() {
	pool.RunIfChild()
	var options fleet.DispatcherOptions
	command := &cobra.Command{
		Use:     "dispatcher",
		Short:   "Turn events into jobs for a fleet of workers, and serve the API",
		Long:    "Turn events into jobs for a fleet of workers, and serve the API.\nEach flag also reads MILLRACE_<FLAG>.",
		Example: "  dispatcher --nats nats://127.0.0.1:4222 --config millrace.yaml --listen 0.0.0.0:8080 --token \"$TOKEN\"",
		Args:    cobra.NoArgs,
		PreRunE: func(c *cobra.Command, _ []string) error { return program.ReadEnvironment(c.Flags()) },
		RunE: func(*cobra.Command, []string) error {
			ctx, _, release := program.Signals()
			defer release()
			return fleet.RunDispatcher(ctx, options)
		},
	}
	options.Register(command.Flags())
	os.Exit(program.Execute(command, os.Stderr))
}
