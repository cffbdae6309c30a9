package staleness

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// WithKept adds to a folder's status the inputs that are kept for its tables, and the state that deploying the working tree would orphan.
func WithKept(entries []api.AssetStatus, d *deploy.Deployment, folder string, preview status.Preview) []api.AssetStatus {
	for _, k := range preview.Kept {
		causes := keptCauses(k, d.Scripts[k.Script])
		i := slices.IndexFunc(entries, func(entry api.AssetStatus) bool { return entry.Asset != nil && *entry.Asset == k.Table })
		if len(causes) == 0 || i < 0 && !deploy.InFolder(folder, k.Script) {
			continue
		}
		if i < 0 {
			i, entries = len(entries), append(entries, api.AssetStatus{Asset: &k.Table, Script: k.Script, WaitingOn: []string{}, Notes: []string{}})
		}
		entry := &entries[i]
		for _, c := range causes {
			entry.Reasons, entry.Action = append(slices.Clip(entry.Reasons), c.reason), cmp.Or(entry.Action, c.fix)
		}
		if entry.Fix = entry.Action.Command(); entry.State != api.Blocked {
			entry.State = api.Stale
		}
	}
	// They go with every folder, since no run of any starts until they are dealt with, and come first for that reason.
	allow := diagnostic.Run.On(deploy.FolderPath(folder)).With("--allow-orphans")
	for _, orphan := range slices.Backward(preview.Orphans) {
		entries = slices.Insert(entries, 0, api.AssetStatus{
			Script: orphan.Path, State: api.Blocked, WaitingOn: []string{}, Notes: []string{}, Action: allow, Fix: allow.Command(),
			Reasons: []string{orphan.Reason + ": restore it, add `renamed_from` to the file that took its place, or go on without it"},
		})
	}
	return entries
}

func keptCauses(k status.Kept, script *deploy.Script) (causes []cause) {
	release := diagnostic.Release.On(k.Table.String())
	if k.Due > 0 {
		causes = append(causes, cause{inputs(k.Due) + " kept for it, which its loader has not taken yet", diagnostic.Run.On(path.Dir(k.Script))})
	}
	switch {
	case k.Inputs == 0:
	case !k.HasLoader:
		causes = append(causes, cause{inputs(k.Inputs) + " kept for it until it has a loader again, or is released", release})
	case script != nil && script.Node && script.Managed() != nil && script.Managed().Strategy.Properties().Replaces:
		// Its provenance says whether it has read the newest.
	default:
		causes = append(causes, cause{inputs(k.Inputs) + " kept for it until its loader has its `pipeline` and `on` lines again, or it is released", release})
	}
	if k.Missed > 0 {
		causes = append(causes, cause{fmt.Sprintf("%d more came than can be kept", k.Missed), release})
	}
	return causes
}

func inputs(count int) string {
	if count == 1 {
		return "1 input is"
	}
	return fmt.Sprintf("%d inputs are", count)
}
