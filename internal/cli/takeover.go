package cli

import (
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
)

func (a *app) takeOverCommand() *cobra.Command {
	return a.command("take-over", "Make this workspace the owner of its storage and lakes, in the place of a fleet or the original of a copy",
		"millrace take-over", cobra.NoArgs, func([]string) error {
			if a.isRemote() {
				return program.Usagef("a fleet does not take over through its API").WithFix("start one of its dispatchers with --take-over, or add --local")
			}
			return a.use(hostOptions{}, func(t target) error {
				if err := t.session.TakeOver(a.ctx); err != nil {
					return err
				}
				return a.report(map[string]bool{"owner": true},
					"This workspace now owns its storage and its lakes. `millrace ducklake verify` says whether they lack anything.")
			})
		})
}
