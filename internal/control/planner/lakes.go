package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Lake is what the log knows of a lake's catalog, against which the catalog is compared to detect a restore.
type Lake struct {
	Catalog string `json:"catalog,omitempty"`
	// Base is the newest snapshot at the first comparison. The journal has every commit that was reported since.
	Base jobs.Snapshot `json:"base"`
	// Newest is the newest snapshot at the latest comparison. A catalog that has it has all the commits that were compared.
	Newest jobs.Snapshot `json:"newest"`
	// Compared is false until the first comparison.
	Compared bool `json:"compared,omitempty"`
	// Reported are the commits that no comparison has covered.
	Reported []events.Commit `json:"reported,omitempty"`
}

// Snapshots are those that a catalog which has lost nothing has.
func (l Lake) Snapshots() []jobs.Snapshot {
	snapshots := []jobs.Snapshot{l.Newest}
	for _, commit := range l.Reported {
		snapshots = append(snapshots, commit.Snapshot)
	}
	// One commit may be reported for hundreds of tables.
	return slices.Compact(snapshots)
}

// Last is the highest snapshot that the log knows, or 0.
func (l Lake) Last() int64 {
	last := l.Newest.ID
	for _, commit := range l.Reported {
		last = max(last, commit.Snapshot.ID)
	}
	return last
}

func lakeOf(asset assets.Asset) string {
	if asset.Kind != assets.Lake {
		return ""
	}
	name, _, _ := asset.Table()
	return name
}

func (p *Planner) noteCommit(r *run, output events.Output) {
	if output.Snapshot == 0 {
		return
	}
	commit := events.Commit{Table: output.Asset, Snapshot: jobs.Snapshot{ID: output.Snapshot, Run: r.ID}, Script: r.Script, Position: p.Position}
	l := p.Lakes[lakeOf(output.Asset)]
	if slices.ContainsFunc(l.Reported, func(c events.Commit) bool { return c.Table == commit.Table && c.Snapshot == commit.Snapshot }) {
		return
	}
	l.Reported = append(slices.Clip(l.Reported), commit)
	p.Lakes[lakeOf(output.Asset)], p.effects.Commits = l, append(p.effects.Commits, commit)
}

// fileGone ends the reason why a table that lacks a file is blocked.
const fileGone = " is gone from the storage"

func (p *Planner) catalogCompared(e *events.CatalogCompared) error {
	l := p.Lakes[e.Lake]
	l.Reported = slices.DeleteFunc(slices.Clone(l.Reported), func(c events.Commit) bool { return c.Position <= e.Through })
	if e.Loss != nil {
		if err := p.recoverCommits(e.Lake, p.lossUnderPresentNames(*e.Loss), e.Through); err != nil {
			return err
		}
		p.effects.Lost = append(p.effects.Lost, e.Loss.Commits...)
		// The catalog will reuse the ids of the lost snapshots.
		p.rewindScans(e.Lake, e.Newest.ID)
		if through, looked := p.Observed[e.Lake]; looked {
			p.Observed[e.Lake] = min(through, e.Newest.ID)
		}
	}
	for table, file := range e.Damaged {
		p.Losses[table] = "its file " + file + fileGone
	}
	if !l.Compared || e.Loss != nil && e.Loss.BeyondJournal {
		l.Base = e.Newest
	}
	l.Catalog, l.Newest, l.Compared = e.Catalog, e.Newest, true
	p.Lakes[e.Lake] = l
	return nil
}

// requiredSnapshots returns the snapshots without which a run must not commit. A lost
// commit of its script has to be redone first, or it would later overwrite the run's newer rows.
func (p *Planner) requiredSnapshots(r *run) (required map[string][]jobs.Snapshot) {
	for name, l := range p.Lakes {
		l.Reported = slices.DeleteFunc(slices.Clone(l.Reported), func(c events.Commit) bool { return c.Script != r.Script && r.Script != events.MaintenanceScript })
		if l.Last() > 0 {
			ensureMap(&required)
			required[name] = l.Snapshots()
		}
	}
	return required
}

// LastWritten is the highest snapshot of a lake that the state mentions, even if the lake was never compared.
func (p *Planner) LastWritten(lake string) int64 {
	last := p.Lakes[lake].Last()
	if p.Lakes[lake].Compared {
		return last
	}
	for asset, snapshot := range p.Snapshots {
		if lakeOf(asset) == lake {
			last = max(last, snapshot)
		}
	}
	for asset := range p.Changes {
		if lakeOf(asset) == lake {
			last = max(last, 1)
		}
	}
	return last
}

// LakeStatus leaves out the Fault, which is not in the log.
func (p *Planner) LakeStatus(lake string) status.Lake {
	status := status.Lake{Losses: maps.Clone(p.Losses)}
	maps.DeleteFunc(status.Losses, func(table assets.Asset, _ string) bool { return lakeOf(table) != lake })
	for table, e := range p.Behind {
		if ensureMap(&status.Behind); lakeOf(table) == lake {
			status.Behind[table] = e.String()
		}
	}
	for _, script := range p.WritersOf(lake) {
		status.Recovering += p.recovering(p.Nodes[script])
	}
	return status
}

// WritersOf lists the scripts that are known to write a lake.
func (p *Planner) WritersOf(lake string) (scripts []string) {
	for _, v := range p.graph.ranked {
		if slices.ContainsFunc(v.Writes, func(a assets.Asset) bool { return lakeOf(a) == lake }) {
			scripts = append(scripts, v.Path)
		}
	}
	return scripts
}

// CursorTables lists the tables of a lake that would get rows twice if a cursor went back,
// and gives the position of the latest commit to one of them that no comparison has covered.
func (p *Planner) CursorTables(lake string) (tables []assets.Asset, position uint64) {
	fed := map[*vertex]bool{}
	for _, v := range p.graph.ranked {
		if n := p.Nodes[v.Path]; !fed[v] && (n == nil || n.Cursor == nil) {
			continue
		}
		for _, subscriber := range v.subscribers {
			fed[subscriber] = true
		}
		for _, table := range v.Writes {
			if _, written := p.Changes[table]; written && lakeOf(table) == lake && v.Managed && !v.Replaces && !v.Merges {
				tables = append(tables, table)
			}
		}
	}
	for _, commit := range p.Lakes[lake].Reported {
		if slices.Contains(tables, commit.Table) {
			position = commit.Position
		}
	}
	return tables, position
}

// blockTable keeps the first reason that it is given.
func (p *Planner) blockTable(table assets.Asset, why string) {
	p.Losses[table] = cmp.Or(p.Losses[table], why)
}

// blockAbandoned blocks each table with lost commits to redo whose script no longer writes it in the plan.
func (p *Planner) blockAbandoned(plan events.Plan) {
	for _, v := range p.graph.ranked {
		if p.recovering(p.Nodes[v.Path]) == 0 {
			continue
		}
		for _, table := range v.Writes {
			keeps := func(n events.Node) bool {
				return n.Path == v.Path && (n.Broken || slices.Contains(n.Writes, table) || n.Target.MayName(table))
			}
			if table.Kind == assets.Lake && !slices.ContainsFunc(plan.Nodes, keeps) {
				p.blockTable(table, fmt.Sprintf("the catalog lost commits of %s, which stopped writing it before they were made again", v.Path))
			}
		}
	}
}

// isRebuilding reports whether a full refresh of a blocked table waits in the inbox, which makes the items before it needless.
// One whose extractor may not have started again does not, since it is likely to be refused.
func (p *Planner) isRebuilding(v *vertex, n *node) bool {
	return slices.ContainsFunc(v.Writes, func(table assets.Asset) bool { return p.Losses[table] != "" }) && slices.ContainsFunc(n.Inbox[1:], func(w *work) bool {
		return w.FullRefresh && (w.Force || w.Refresh == nil || w.Refresh.Keep != jobs.KeepRows)
	})
}

// lossesOf describes the blocked tables that a script writes or reads.
func (p *Planner) lossesOf(v *vertex) (losses []string) {
	for _, table := range slices.SortedFunc(maps.Keys(p.Losses), assets.Compare) {
		if slices.ContainsFunc(slices.Concat(v.sharedWrites(), v.Reads), func(a assets.Asset) bool { return a.Matches(table) }) {
			losses = append(losses, fmt.Sprintf("%s is incomplete: %s; %s", table, p.Losses[table], LossFix(table, p.Losses[table])))
		}
	}
	return losses
}

// firstLoss gives a blocked table that a script writes, or else reads, and why it is blocked.
func (p *Planner) firstLoss(v *vertex) (table assets.Asset, loss string) {
	for _, table := range slices.Concat(v.sharedWrites(), v.Reads) {
		if p.Losses[table] != "" {
			return table, p.Losses[table]
		}
	}
	return table, ""
}

// LacksFiles reports whether the reason why a table is blocked is that it cannot be read. What a full refresh would discard of it cannot be told.
func LacksFiles(loss string) bool { return strings.HasSuffix(loss, fileGone) }

// LossFix gives the two ways to unblock a table.
func LossFix(table assets.Asset, loss string) string {
	refresh := diagnostic.FullRefresh.Action()
	if LacksFiles(loss) {
		refresh = refresh.With("--force")
	}
	return fmt.Sprintf("rebuild it with %s, or keep it as it is with %s", refresh, diagnostic.AcceptLoss.On(table.String()))
}

// updateLosses blocks or unblocks a script's tables when its run ends. Only a rebuild
// unblocks a table: a run that merely creates a missing table brings no lost row back.
func (p *Planner) updateLosses(v *vertex, r *run) {
	// In these cases the work stays due, or the node stays stale, until a later run does it.
	comesAgain := r.Version != nil || r.Interrupted && r.Call != nil || !v.NeedsEvent && r.Call == nil && (r.Interrupted || r.Status == jobs.StatusFailed)
	switch {
	case r.Status == jobs.StatusSucceeded && v.Managed && (r.FullRefresh && r.Reason != redoReason || v.makesWholeTable()):
		maps.DeleteFunc(p.Losses, func(table assets.Asset, _ string) bool { return v.writes(table) })
	case r.Status != jobs.StatusSucceeded && r.Reason == redoReason && !comesAgain:
		for _, table := range v.Writes {
			if table.Kind == assets.Lake {
				p.blockTable(table, fmt.Sprintf("the catalog lost a commit, and run %.8s did not make it again", r.ID))
			}
		}
	}
}
