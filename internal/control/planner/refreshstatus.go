package planner

import (
	"fmt"
	"path"
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// describeRefresh says why a node's full refresh is unfinished, and gives the command that finishes it. It is empty while one is under way.
func (p *Planner) describeRefresh(v *vertex, n *node) (reason string, fix diagnostic.Action) {
	if n.Refresh == nil || p.Requests[n.Refresh.Request] != nil || len(n.Active) > 0 {
		return "", fix
	}
	awaited := p.unfinishedAncestor(v)
	switch {
	case awaited == nil:
		return "its full refresh is unfinished", diagnostic.Run.On(path.Dir(v.Path))
	case len(p.Nodes[awaited.Path].Active) > 0:
		return "", fix
	}
	return fmt.Sprintf("its full refresh waits for that of %s, and has changed nothing yet", awaited.Path), diagnostic.Run.On(path.Dir(awaited.Path))
}

// describeFailedRefresh says why a full refresh blocks a loader, if one does, and gives the command that ends that. A retry loads the same pages.
func describeFailedRefresh(v *vertex, n *node) (reason string, fix diagnostic.Action) {
	failed := n.BlockedBy
	if failed == nil || len(failed.Pages()) == 0 {
		return "", fix
	}
	reason = fmt.Sprintf("its full refresh failed in run %.8s, and has changed nothing", failed.ID)
	folder, extractors := path.Dir(v.Path), v.extractors()
	elsewhere := slices.IndexFunc(extractors, func(e *vertex) bool { return path.Dir(e.Path) != folder })
	switch {
	case failed.Failure != nil && failed.Failure.Code == diagnostic.Refused:
		return reason + "; it would discard rows that did not come again: if its extractor has a cursor of its own, reset that and refresh again, or else accept the loss", diagnostic.FullRefresh.On(folder).With("--from", v.Path, "--to", v.Path, "--force")
	case failed.Failure == nil || failed.Refresh.Keep == jobs.KeepInputs || len(extractors) == 0:
		return reason + "; retry that run, or refresh again", diagnostic.Retry.On(fmt.Sprintf("%.8s", failed.ID))
	case elsewhere >= 0:
		fix = diagnostic.FullRefresh.On(path.Dir(extractors[elsewhere].Path)).With("--from", extractors[elsewhere].Path)
	default:
		fix = diagnostic.FullRefresh.On(folder).With("--to", v.Path)
	}
	return reason + "; correct the source and refresh again, or correct the script and retry that run", fix
}
