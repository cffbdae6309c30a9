package operations

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkTimeout is how long a check on a fleet waits for a leader.
const checkTimeout = 5 * time.Second

// preview asks the leader what a deploy would rename, orphan and hand to a loader.
func (s *Service) preview(ctx context.Context, d *deploy.Deployment, current string) (status.Preview, error) {
	var plan events.Plan
	if d.ID != current {
		plan = deploystore.Plan(d)
	}
	reply, err := s.call(ctx, leader.Call{PreviewOf: &plan})
	return reply.Preview, err
}

// deployedPaths gives the path under which each script's state is kept until the renames are deployed.
// That of a new script is empty if another is about to take the state away from its path.
func deployedPaths(scripts []*deploy.Script, renames events.Renames) (paths []string) {
	old := renames.Reversed().Scripts
	for _, script := range scripts {
		path := cmp.Or(old[script.Path], script.Path)
		if renames.Script(path) != script.Path {
			path = ""
		}
		paths = append(paths, path)
	}
	return paths
}

// renameTriggers gives what the leader knows of the triggers the names that they have in a working tree.
func renameTriggers(known *leader.Triggers, d *deploy.Deployment, renames events.Renames) {
	files := map[string]status.Trigger{}
	for name, file := range known.Files {
		files[renames.Trigger(name)] = file
		t := d.Trigger(renames.Trigger(name))
		// A slot goes with its trigger to a resource of another path.
		if slot, has := known.Slots[file.Source]; has && t != nil && known.Slots[t.Source].Name == "" && strings.HasSuffix(t.Source, ":"+slot.Name) {
			delete(known.Slots, file.Source)
			known.Slots[t.Source] = slot
		}
	}
	known.Files = files
}

// renameLastLoaders gives the provenance of each table that has lost its loader the path that the loader had last.
func renameLastLoaders(tables deploy.LastWrites, kept []status.Kept) {
	for _, k := range kept {
		if last := tables[k.Table]; last.Script != "" && !k.HasLoader && !k.Retargeted {
			last.Script = k.Script
			tables[k.Table] = last
		}
	}
}

// FirstPath gives a name for a script that no rename changes, and that no other script has had.
func (s *Service) FirstPath(ctx context.Context, script string) (string, error) {
	reply, err := s.call(ctx, leader.Call{FirstPathOf: script})
	return cmp.Or(reply.FirstPath, script), err
}

// orphanWarnings describes the state for whose sake a deploy of the files would be refused.
// They are not errors, since a check has no way to be told that a removal is meant.
func (s *Service) orphanWarnings(ctx context.Context, d *deploy.Deployment) (warnings []diagnostic.Diagnostic, err error) {
	asking := ctx
	if s.Host == nil {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, checkTimeout)
		defer cancel()
	}
	preview, err := s.preview(asking, d, "")
	if s.Host == nil && ctx.Err() == nil && errors.Is(err, leader.ErrUnreachable) {
		// The check's other findings hold without a leader, and a deploy looks again.
		return []diagnostic.Diagnostic{{
			Code: diagnostic.NoLeader, Severity: diagnostic.Warning, Message: "orphaned state was not looked for, since no leader answered", Fix: "check again once a dispatcher leads",
		}}, nil
	}
	for _, orphan := range preview.Orphans {
		warnings = append(warnings, diagnostic.Diagnostic{
			Code: diagnostic.Orphans, Severity: diagnostic.Warning, Message: orphan.Reason + ", so a run or a deploy would be refused", Fix: planner.OrphansFix,
		})
	}
	return warnings, err
}
