package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (a *app) maintainCommand() *cobra.Command {
	return a.targetCommand("maintain [lake]", "Compact files, expire old snapshots and remove what nothing needs", "millrace ducklake maintain",
		cobra.MaximumNArgs(1), hostOptions{warmEngine: true, startsWork: true}, func(t target, args []string) error {
			files, err := a.workingTree(t)
			if err != nil {
				return err
			}
			accepted, err := t.Maintain(a.ctx, api.MaintainRequest{Files: files, Lake: optional(args)})
			if err != nil {
				return err
			}
			return a.follow(t, accepted)
		})
}

func (a *app) verifyCommand() *cobra.Command {
	return a.targetCommand("verify [lake]", "Check that the catalog has all its commits, and that every file of every kept snapshot is whole", "millrace ducklake verify",
		cobra.MaximumNArgs(1), hostOptions{}, func(t target, args []string) error {
			reports, err := t.Verify(a.ctx, optional(args))
			if err != nil {
				return err
			}
			var lines []string
			damaged, incomplete := false, false
			for _, report := range reports {
				lines, damaged = append(lines, describeVerified(report)...), damaged || len(report.Damaged) > 0
			}
			if damaged {
				lines = []string{diagnostic.Text(strings.Join(lines, "\n"), "put the files back from a backup, or rebuild their tables with "+diagnostic.FullRefresh.Action().String())}
			}
			for _, report := range reports {
				for _, problem := range report.Problems {
					lines, incomplete = append(lines, report.Lake+": "+problem), true
				}
			}
			if err = a.report(reports, "%s", printable(strings.Join(lines, "\n"))); err == nil && (damaged || incomplete) {
				return program.ErrReported
			}
			return err
		})
}

func describeVerified(report api.Verified) []string {
	lines := []string{fmt.Sprintf("%s: %s, %s, %d damaged", report.Lake, count(int(report.Files), "file"), byteSize(&report.Bytes), len(report.Damaged))}
	if report.Unchecked > 0 {
		lines[0] += fmt.Sprintf("; %d outside its folder were not checked", report.Unchecked)
	}
	for _, damage := range report.Damaged {
		line := fmt.Sprintf("  %s: %s %s", damage.Table, damage.File, damage.Problem)
		if !damage.Live {
			line += " (only earlier snapshots read it)"
		}
		lines = append(lines, line)
	}
	return lines
}

func (a *app) acceptLossCommand() *cobra.Command {
	return a.targetCommand("accept-loss <table>", "Keep a table as it is, although its catalog has lost commits that cannot be made again",
		"millrace ducklake accept-loss orders", cobra.ExactArgs(1), hostOptions{}, func(t target, args []string) error {
			accepted, err := t.AcceptLoss(a.ctx, args[0])
			if err != nil {
				return err
			}
			return a.report(accepted, "%s", oneLine(fmt.Sprintf("%s is no longer blocked, although %s.", accepted.Table, accepted.Loss)))
		})
}
