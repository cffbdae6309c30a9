// Command worker runs the jobs of its tags.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/fleet"
	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/pkg/jobs"
)

func main() {
	pool.RunIfChild()
	var options fleet.WorkerOptions
	command := &cobra.Command{
		Use:     "worker",
		Short:   "Run the jobs of some tags",
		Long:    "Run the jobs of some tags.\nEach flag also reads MILLRACE_<FLAG>.",
		Example: "  worker --nats nats://127.0.0.1:4222 --config millrace.yaml --tags default,heavy --slots 8",
		Args:    cobra.NoArgs,
		PreRunE: func(c *cobra.Command, _ []string) error { return program.ReadEnvironment(c.Flags()) },
		RunE: func(*cobra.Command, []string) error {
			drain, abort, release := program.Signals()
			defer release()
			return fleet.RunWorker(drain, abort, options)
		},
	}
	flags := command.Flags()
	options.Register(flags)
	flags.StringSliceVar(&options.Tags, "tags", []string{jobs.DefaultTag}, "the tags to serve")
	flags.IntVar(&options.Slots, "slots", service.DefaultSlots(), "how many jobs run at once")
	flags.StringVar(&options.Name, "name", service.WorkerName(), "the worker's name in run history")
	flags.StringVar(&options.Listen, "listen", "", "the address of /healthz, /readyz and /metrics; none by default")
	os.Exit(program.Execute(command, os.Stderr))
}
