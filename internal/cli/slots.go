package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/protocol/api"
)

func (a *app) dropSlotCommand() *cobra.Command {
	var forget bool
	cmd := a.command("drop-slot <slot>", "Drop the replication slot that a removed trigger has left", "millrace triggers drop-slot shop_lake", cobra.ExactArgs(1), func(args []string) error {
		return a.use(hostOptions{}, func(t target) error {
			if _, err := a.deployWorkingTree(t); err != nil {
				return err
			}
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
