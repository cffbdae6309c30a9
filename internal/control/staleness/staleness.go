// Package staleness decides whether a script's outputs are up to date, and if not, why. It does no I/O:
// `pipeline status`, runs, backfills and the web UI all ask it about the same facts, and so agree.
package staleness

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
)

// Facts is all that the decision about one script depends on.
type Facts struct {
	Script *deploy.Script
	// Planner is what the event log says of the script.
	Planner status.Node
	// Partitions holds the last outcome of each partition that has run.
	Partitions map[string]history.Partition
	// Absent lists the assets that were looked for, and do not exist.
	Absent []assets.Asset
	// NoWorker is set if no live worker serves the script's tag.
	NoWorker bool
}

func (f Facts) tableMissing() bool {
	m := f.Script.Annotations.Materialize
	return m != nil && !m.Manual && slices.Contains(f.Absent, m.Target)
}

// Status gives the script's state, with the reasons. The caller fills in the asset.
func (f Facts) Status(now time.Time) api.AssetStatus {
	script, node := f.Script, f.Planner
	entry := api.AssetStatus{Script: script.Path, LastSuccess: api.TimeOrNull(node.Succeeded), WaitingOn: append([]string{}, node.Waiting...)}
	blocked, stale := slices.Clone(node.Blocked), slices.Clone(node.Stale)
	if len(node.Running) > 0 && f.NoWorker {
		blocked = append(blocked, fmt.Sprintf("no worker serves the tag %q", script.Tag))
	}
	for _, problem := range script.Errors {
		blocked = append(blocked, fmt.Sprintf("%s:%d: %s", problem.File, problem.Line, problem.Message))
	}
	switch {
	case len(node.Running)+len(node.Waiting)+len(stale)+len(blocked) > 0:
	case node.RanHash == "" && script.NeedsEvent:
		entry.WaitingOn = append(entry.WaitingOn, "its first event or upload")
	case node.RanHash == "":
		stale = append(stale, "it has never succeeded")
	case f.tableMissing():
		stale = append(stale, "its table is missing")
	case node.RanHash != script.Hash && !script.NeedsEvent:
		stale = append(stale, "its script changed after its last success")
	}
	if script.Annotations.Partitioned != nil {
		if entry.Partitions = f.summary(now); len(entry.Partitions.Failed) > 0 {
			stale = append(stale, fmt.Sprintf("the last run of %s failed", describeKeys(entry.Partitions.Failed)))
		} else if len(node.StalePartitions) > 0 {
			stale = append(stale, fmt.Sprintf("an input of %s changed after its last success", describeKeys(node.StalePartitions)))
		}
	}
	switch {
	case len(blocked) > 0:
		entry.State = api.Blocked
	case len(stale) > 0:
		entry.State = api.Stale
	case len(node.Running) > 0:
		entry.State = api.Running
	case len(entry.WaitingOn) > 0:
		entry.State = api.Waiting
	default:
		entry.State = api.Fresh
	}
	entry.Reasons = append(append([]string{}, blocked...), stale...)
	return entry
}

func describeKeys(keys []string) string {
	if len(keys) == 1 {
		return keys[0]
	}
	return fmt.Sprintf("%s and %d more", keys[0], len(keys)-1)
}
