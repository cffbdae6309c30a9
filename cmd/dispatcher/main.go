// Command dispatcher turns events into jobs for a fleet of workers, and serves the API.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/fleet"
	"github.com/millrace/millrace/internal/program"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

func main() {
	engine.RunIfChild()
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
	flags := command.Flags()
	options.Register(flags)
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:8080", "the address of the API, /healthz, /readyz and /metrics")
	flags.StringVar(&options.Token, "token", "", "the API's bearer token; needed off loopback")
	flags.BoolVar(&options.AcceptEmptyLog, "accept-empty-log", false, "start on an empty event log although the lake has tables")
	flags.DurationVar(&options.LostAfter, "lost-after", queue.DefaultLostAfter, "how long a worker may be silent before its jobs count as lost")
	os.Exit(program.Execute(command, os.Stderr))
}
