package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (a *app) triggersCommand() *cobra.Command {
	control := func(action events.Action, short string) *cobra.Command {
		return a.command(string(action)+" <trigger>", short, "millrace triggers "+string(action)+" f/shop/orders", cobra.ExactArgs(1), func(args []string) error {
			return a.showTriggers(a.deployUnlessRefused, func(t target) (api.Triggers, error) { return t.ControlTrigger(a.ctx, args[0], action) })
		})
	}
	return group("triggers", "See and control native triggers",
		a.command("list", "Show each trigger's state, position, lag and last error", "millrace triggers list", cobra.NoArgs, func([]string) error {
			return a.showTriggers(a.deployUnlessShared, func(t target) (api.Triggers, error) { return t.Triggers(a.ctx) })
		}),
		control(events.Pause, "Stop reading from the source; what has been read is still loaded"),
		control(events.Resume, "Go on from where the trigger was paused"),
		a.resyncCommand(), a.dropSlotCommand())
}

func (a *app) resyncCommand() *cobra.Command {
	var fromStart bool
	cmd := a.command("resync <trigger>", "Copy Postgres tables again; for a broker, go by its own position", "millrace triggers resync f/shop/orders", cobra.ExactArgs(1), func(args []string) error {
		action := events.Resync
		if fromStart {
			action = events.ResyncFromStart
		}
		return a.showTriggers(a.deployUnlessRefused, func(t target) (api.Triggers, error) { return t.ControlTrigger(a.ctx, args[0], action) })
	})
	cmd.Flags().BoolVar(&fromStart, "from-start", false, "read all that a Kafka topic or a JetStream stream still has")
	return cmd
}

func (a *app) showTriggers(deploy func(target) (api.Deployed, error), ask func(target) (api.Triggers, error)) error {
	return a.withTarget(hostOptions{}, func(t target) error {
		deployed, err := deploy(t)
		if err != nil {
			return err
		}
		// The problems of trigger files explain why one is not in the list.
		a.printProblems(slices.DeleteFunc(deployed.Problems, func(p diagnostic.Diagnostic) bool { return !strings.Contains(p.File, "_trigger.") }))
		list, err := ask(t)
		if err != nil {
			return err
		}
		if a.json {
			return a.printJSON(list)
		}
		return a.printTriggers(list.Triggers)
	})
}

func (a *app) printTriggers(list []api.Trigger) error {
	if len(list) == 0 {
		a.say("There are no triggers. A file such as f/shop/orders.kafka_trigger.yaml makes one.")
		return nil
	}
	var rows [][]string
	var details []string
	for _, t := range list {
		lag := byteSize(t.LagBytes)
		if t.Lag != nil {
			lag = strconv.FormatInt(*t.Lag, 10)
		}
		rows = append(rows, []string{t.Path, t.Kind, string(t.State), cmp.Or(t.Position, "-"), lag, byteSize(t.RetainedBytes), strconv.FormatInt(t.Waiting, 10)})
		var lines []string
		if t.Reason != "" {
			lines = append(lines, fmt.Sprintf("%s: %s", t.State, t.Reason))
		}
		if t.LastError != "" {
			lines = append(lines, fmt.Sprintf("last error, %s ago: %s", time.Since(*t.LastErrorAt).Round(time.Second), t.LastError))
		}
		for _, warning := range t.Warnings {
			lines = append(lines, "warning: "+warning)
		}
		if len(lines) > 0 {
			details = append(details, fmt.Sprintf("\n%s (%s)\n%s\n", t.Path, t.Kind, indent(strings.Join(lines, "\n"))))
		}
	}
	if err := printTable(a.stdout, []string{"TRIGGER", "KIND", "STATE", "POSITION", "LAG", "RETAINED", "WAITING"}, rows); err != nil {
		return err
	}
	_, err := fmt.Fprint(a.stdout, printable(strings.Join(details, "")))
	return err
}

func byteSize(bytes *int64) string {
	if bytes == nil {
		return "-"
	}
	size, unit := float64(*bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size < 1024 {
			break
		}
		size, unit = size/1024, next
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + unit
}

func (a *app) dropSlotCommand() *cobra.Command {
	var forget bool
	cmd := a.command("drop-slot <slot>", "Drop the replication slot that a removed trigger has left", "millrace triggers drop-slot shop_lake", cobra.ExactArgs(1), func(args []string) error {
		return a.withDeployedTarget(hostOptions{}, func(t target) error {
			list, err := t.DropSlot(a.ctx, api.DropSlotRequest{Slot: args[0], Forget: forget})
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(list)
			case forget:
				a.say("The slot %s is left as it is, and no longer listed.", args[0])
			default:
				a.say("The slot %s is dropped.", args[0])
			}
			return nil
		})
	})
	cmd.Flags().BoolVar(&forget, "forget", false, "leave the slot, and only stop listing it")
	return cmd
}
