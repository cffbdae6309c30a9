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
	"github.com/millrace/millrace/pkg/triggers"
)

func (a *app) triggersCommand() *cobra.Command {
	control := func(action events.Action, short string) *cobra.Command {
		return a.command(string(action)+" <trigger>", short, "millrace triggers "+string(action)+" f/shop/orders", cobra.ExactArgs(1), func(args []string) error {
			return a.controlTrigger(api.TriggerActionRequest{Trigger: args[0], Action: action})
		})
	}
	return group("triggers", "See and control native triggers",
		a.listTriggersCommand(),
		control(events.Pause, "Stop reading from the source; what has been read is still loaded"),
		control(events.Resume, "Go on from where the trigger was paused"),
		a.resyncCommand(), a.dropSlotCommand())
}

func (a *app) listTriggersCommand() *cobra.Command {
	var tables bool
	cmd := a.command("list", "Show each trigger's state, position, lag and last error", "millrace triggers list", cobra.NoArgs, func([]string) error {
		return a.showTriggers(tables, a.deployUnlessShared, func(t target) (api.Triggers, error) { return t.Triggers(a.ctx) })
	})
	cmd.Flags().BoolVar(&tables, "tables", false, "list every table of each CDC trigger, and not only the stopped ones")
	return cmd
}

func (a *app) resyncCommand() *cobra.Command {
	var fromStart bool
	var table string
	cmd := a.command("resync <trigger>", "Copy a database's tables again; for a broker, go by its own position", "millrace triggers resync f/shop/raw --table public.orders", cobra.ExactArgs(1), func(args []string) error {
		request := api.TriggerActionRequest{Trigger: args[0], Action: events.Resync, Table: table}
		if fromStart {
			request.Action = events.ResyncFromStart
		}
		return a.controlTrigger(request)
	})
	cmd.Flags().BoolVar(&fromStart, "from-start", false, "read all that a Kafka topic or a JetStream stream still has")
	cmd.Flags().StringVar(&table, "table", "", "copy only this source table, written `schema.table`")
	return cmd
}

func (a *app) controlTrigger(request api.TriggerActionRequest) error {
	return a.showTriggers(false, a.deployUnlessRefused, func(t target) (api.Triggers, error) { return t.ControlTrigger(a.ctx, request) })
}

func (a *app) showTriggers(allTables bool, deploy func(target) (api.Deployed, error), ask func(target) (api.Triggers, error)) error {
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
		return a.printTriggers(list.Triggers, allTables)
	})
}

func (a *app) printTriggers(list []api.Trigger, allTables bool) error {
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
		if lines = append(lines, describeTables(t, allTables)...); len(lines) > 0 {
			details = append(details, fmt.Sprintf("\n%s (%s)\n%s\n", t.Path, t.Kind, indent(strings.Join(lines, "\n"))))
		}
	}
	if err := printTable(a.stdout, []string{"TRIGGER", "KIND", "STATE", "POSITION", "LAG", "RETAINED", "WAITING"}, rows); err != nil {
		return err
	}
	_, err := fmt.Fprint(a.stdout, printable(strings.Join(details, "")))
	return err
}

// describeTables counts a trigger's source tables by state, and lists the stopped ones or all. A lone table has its trigger's state.
func describeTables(t api.Trigger, all bool) (lines []string) {
	counts := map[triggers.TableState]int{}
	for _, table := range t.Tables {
		counts[table.State]++
		line := table.Name
		if table.Table.Path != "" {
			line += " -> " + table.Table.String()
		}
		if line += ": " + string(table.State); table.Reason != "" {
			line += ": " + table.Reason
		}
		if all || table.Reason != "" && (len(t.Tables) > 1 || t.LastError == "") {
			lines = append(lines, line)
		}
	}
	if len(t.Tables) < 2 {
		return lines
	}
	var states []string
	for _, state := range []triggers.TableState{triggers.Following, triggers.Copying, triggers.Stopped} {
		if counts[state] > 0 {
			states = append(states, fmt.Sprint(counts[state], " ", state))
		}
	}
	return slices.Insert(lines, 0, "tables: "+strings.Join(states, ", "))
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
