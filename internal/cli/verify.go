package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (a *app) verifyPipelineCommand() *cobra.Command {
	return a.targetCommand("verify <folder>", "Compute the tables again, and compare CDC tables with their sources; exit 1 if any differs",
		"millrace pipeline verify shop", cobra.ExactArgs(1), hostOptions{warmEngine: true}, func(t target, args []string) error {
			files, err := a.workingTree(t)
			if err != nil {
				return err
			}
			found, err := t.VerifyPipeline(a.ctx, api.VerificationRequest{Folder: args[0], Files: files})
			if err == nil {
				err = a.printVerification(found)
			}
			if err == nil && !found.OK {
				return program.ErrReported
			}
			return err
		})
}

func (a *app) printVerification(found api.Verification) error {
	var rows [][]string
	var samples strings.Builder
	results := map[string]int{}
	for _, check := range found.Tables {
		results[check.Result]++
		var details []string
		if check.Result == api.Equal {
			details = append(details, count(int(check.Rows), "row"))
		} else if check.Missing+check.Unexpected > 0 {
			details = append(details, fmt.Sprintf("%s missing, %d unexpected", count(int(check.Missing), "row"), check.Unexpected))
		}
		if check.Reason != "" {
			details = append(details, check.Reason)
		}
		rows = append(rows, []string{check.Asset.String(), cmp.Or(check.Partition, "-"), check.Result, strings.Join(details, "; ")})
		if check.Result != api.Different {
			continue
		}
		fmt.Fprintf(&samples, "\n%s\n", strings.TrimSpace(check.Asset.String()+" "+check.Partition))
		for _, row := range check.MissingRows {
			fmt.Fprintf(&samples, "  missing     %s\n", row)
		}
		for _, row := range check.UnexpectedRows {
			fmt.Fprintf(&samples, "  unexpected  %s\n", row)
		}
		fmt.Fprintln(&samples, strings.TrimPrefix(diagnostic.Text("", "run `"+check.Fix+"`"), "\n"))
	}
	if !a.json && len(rows) > 0 {
		if err := printTable(a.stdout, []string{"TABLE", "PARTITION", "RESULT", "DETAIL"}, rows); err != nil {
			return err
		}
	}
	caution := ""
	if results[api.Unchecked] > 0 {
		caution = "\nAn unchecked table may be right or wrong; DETAIL says why it cannot be checked."
	}
	return a.report(found, "%s\n%d equal, %d different, %d unchecked%s", printable(samples.String()), results[api.Equal], results[api.Different], results[api.Unchecked], caution)
}
