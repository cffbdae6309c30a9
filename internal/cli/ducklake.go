package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (a *app) ducklakeCommand() *cobra.Command {
	return group("ducklake", "See the lakes, maintain them, and restore their tables", a.snapshotsCommand(), a.restoreCommand(), a.maintainCommand(), a.verifyCommand(), a.acceptLossCommand(),
		a.renameCommand(), a.releaseCommand(),
		a.command("list", "List the lakes", "millrace ducklake list", cobra.NoArgs, func([]string) error {
			names, err := localOrRemote(a, a.settings,
				func(s *settings.Settings) ([]string, error) { return slices.Sorted(maps.Keys(s.Lakes)), nil },
				func(t target) ([]string, error) { return t.Lakes(a.ctx) })
			if err != nil {
				return err
			}
			return a.report(names, "%s", strings.Join(names, "\n"))
		}),
		a.command("attach [lake]", "Print the SQL with which a stock DuckDB reads a lake", `duckdb -cmd "$(millrace ducklake attach)"`,
			cobra.MaximumNArgs(1), func(args []string) error {
				lake := cmp.Or(optional(args), settings.DefaultLake)
				attach, err := localOrRemote(a, a.settings,
					func(s *settings.Settings) (api.Attach, error) {
						sql, err := catalogs.AttachSQL(s, lake)
						return api.Attach{Lake: lake, SQL: sql}, err
					},
					func(t target) (api.Attach, error) { return t.Attach(a.ctx, lake) })
				if err != nil {
					return err
				}
				return a.report(attach, "%s", strings.TrimSpace(attach.SQL))
			}))
}

func (a *app) snapshotsCommand() *cobra.Command {
	return a.targetCommand("snapshots [table]", "List the commits that changed a table, or any of the lake main, newest first", "millrace ducklake snapshots orders",
		cobra.MaximumNArgs(1), hostOptions{}, func(t target, args []string) error {
			snapshots, err := t.Snapshots(a.ctx, optional(args))
			if err != nil {
				return err
			}
			var rows [][]string
			for _, s := range snapshots {
				change := strings.Join(s.Changes, ", ")
				if s.Rows != nil {
					change = cmp.Or(rowsText(*s.Rows), change)
				}
				rows = append(rows, []string{fmt.Sprint(s.ID), s.Time.Local().Format(time.DateTime), shortID(s.Run), s.Partition, change})
			}
			return a.reportTable(snapshots, "No such snapshot is kept.", rows, "SNAPSHOT", "TIME", "RUN", "PARTITION", "CHANGE")
		})
}

func (a *app) restoreCommand() *cobra.Command {
	var before string
	c := a.command("restore <table>", "Put a table back as it was before a run, and bring what follows it up to date",
		"millrace ducklake restore orders --before 3fa91c07", cobra.ExactArgs(1), func(args []string) error {
			if before == "" {
				return program.Usagef("name a run with --before; `millrace ducklake snapshots %s` lists them", args[0])
			}
			return a.withDeployedTarget(hostOptions{warmEngine: true, startsWork: true}, func(t target) error {
				restored, err := t.Restore(a.ctx, api.RestoreRequest{Table: args[0], Before: before})
				if err != nil {
					return err
				}
				done := fmt.Sprintf("Restored %s to before the run %s, with %s, in snapshot %d.",
					restored.Table, shortID(restored.Before), count(int(restored.Rows.Inserted), "row"), restored.Snapshot)
				if restored.Snapshot == 0 {
					done = fmt.Sprintf("%s is already as it was before the run %s.", restored.Table, shortID(restored.Before))
				}
				if restored.Note != "" {
					done += " Note: " + restored.Note + "."
				}
				if restored.Cascade.Request == "" {
					return a.report(viewsOf(nil), "%s", oneLine(done))
				}
				a.say("%s", oneLine(done))
				return a.follow(t, restored.Cascade)
			})
		})
	c.Flags().StringVar(&before, "before", "", "the run to undo, with all that changed the table after it; the start of its id is enough")
	return c
}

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
	return a.targetCommand("accept-loss <table>", "Keep a table as it is, although it has lost commits or is behind its stream",
		"millrace ducklake accept-loss orders", cobra.ExactArgs(1), hostOptions{}, func(t target, args []string) error {
			accepted, err := t.AcceptLoss(a.ctx, args[0])
			if err != nil {
				return err
			}
			return a.report(accepted, "%s", oneLine(fmt.Sprintf("%s is no longer blocked, although %s.", accepted.Table, accepted.Loss)))
		})
}

func (a *app) renameCommand() *cobra.Command {
	return a.command("rename <old> <new>", "Rename a table, and keep its rows and all that it has loaded", "millrace ducklake rename orders main/raw.orders",
		cobra.ExactArgs(2), func(args []string) error {
			return a.withDeployedTarget(hostOptions{warmEngine: true}, func(t target) error {
				renamed, err := t.RenameTable(a.ctx, api.RenameRequest{From: args[0], To: args[1]})
				if err != nil {
					return err
				}
				done := fmt.Sprintf("Renamed %s to %s, in snapshot %d.", renamed.From, renamed.To, renamed.Snapshot)
				if len(renamed.Outdated) > 0 {
					done += fmt.Sprintf(" Change the name in %s too.", strings.Join(renamed.Outdated, ", "))
				}
				return a.report(renamed, "%s", oneLine(done))
			})
		})
}

func (a *app) releaseCommand() *cobra.Command {
	return a.targetCommand("release <table>", "Keep a table whose script is gone as it is, and stop reporting it", "millrace ducklake release orders",
		cobra.ExactArgs(1), hostOptions{}, func(t target, args []string) error {
			files, err := a.workingTree(t)
			if err != nil {
				return err
			}
			released, err := t.ReleaseTable(a.ctx, api.ReleaseRequest{Table: args[0], Files: files})
			if err != nil {
				return err
			}
			if len(released.Tables) > 0 {
				return a.report(released, "%s", oneLine(fmt.Sprintf("Released %s of %s. Each keeps its rows, and belongs to no script.", count(len(released.Tables), "table"), released.Table)))
			}
			if released.HasLoader {
				return a.report(released, "%s", oneLine(fmt.Sprintf("Inputs that its loader does not follow are not kept for %s.", released.Table)))
			}
			return a.report(released, "%s", oneLine(fmt.Sprintf("%s keeps its rows, and belongs to no script.", released.Table)))
		})
}
