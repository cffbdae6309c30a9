package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
)

func (a *app) statusCommand() *cobra.Command {
	return a.targetCommand("status <folder>", "Say why anything is stale or waiting; exit 1 if something is stale or blocked",
		"millrace pipeline status shop", cobra.ExactArgs(1), hostOptions{}, func(t target, args []string) error {
			files, err := a.workingTree(t)
			if err != nil {
				return err
			}
			status, err := t.Status(a.ctx, api.StatusRequest{Folder: args[0], Files: files})
			if err == nil {
				err = a.printStatus(status)
			}
			if err == nil && !status.OK {
				return program.ErrReported
			}
			return err
		})
}

func (a *app) printStatus(status api.Status) error {
	var rows [][]string
	for _, entry := range status.Assets {
		asset, changed := "-", "never"
		if entry.Asset != nil {
			asset = entry.Asset.String()
		}
		if entry.LastChange != nil {
			changed = entry.LastChange.Local().Format(time.DateTime)
		}
		details := slices.Clone(entry.Reasons)
		for _, awaited := range entry.WaitingOn {
			details = append(details, "waits for "+awaited)
		}
		if p := entry.Partitions; p != nil {
			details = append(details, count(p.Materialized, "partition")+someKeys("missing", p.Missing)+someKeys("stale", p.Stale))
		}
		rows = append(rows, []string{asset, entry.Script, entry.State, changed, strings.Join(details, "; ")})
	}
	return a.reportTable(status, "", rows, "ASSET", "NODE", "STATE", "CHANGED", "DETAIL")
}

func someKeys(what string, keys []string) string {
	const shown = 3
	switch {
	case len(keys) == 0:
		return ""
	case len(keys) > shown:
		keys = []string{keys[0], keys[1], fmt.Sprintf("%d more", len(keys)-shown), keys[len(keys)-1]}
	}
	return fmt.Sprintf(", %s: %s", what, strings.Join(keys, ", "))
}
