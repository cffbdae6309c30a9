package planner

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// noteWriter gives the mark of the script that has landed a version.
func (p *Planner) noteWriter(r *run, version jobs.Version) uint64 {
	n := p.Nodes[r.Script]
	if n == nil {
		return 0
	}
	if n.Writer = cmp.Or(n.Writer, p.Position); r.FullRefresh && n.Refresh != nil && !version.At.IsZero() {
		first := n.Refresh.FirstPage
		if n.Refresh.FirstPage = earliest(first, version.At); !n.Refresh.FirstPage.Equal(first) && p.graph.vertices[r.Script] != nil {
			p.supersedePages(p.graph.vertices[r.Script], n.Refresh, events.Superseded{Unfinished: n.Refresh.FirstPage})
		}
	}
	return n.Writer
}

// supersedePages has globs leave out the earlier pages of an extractor that has landed all its rows again, and of the scripts that only pass those on.
func (p *Planner) supersedePages(extractor *vertex, state *refresh, times events.Superseded) {
	if state.OldCursor == nil || state.FirstPage.IsZero() {
		return
	}
	// A script with a volume, or that only sets its state, may have another cursor, and a partition's refresh lands only that partition.
	if extractor.hasVolume() || extractor.Stateful && extractor.ReadsNoState || extractor.Partitioned != nil {
		times = events.Superseded{}
	}
	add := func(writer uint64, glob assets.Asset) {
		times.Writer, times.Glob = writer, glob
		p.effects.Superseded = append(p.effects.Superseded, times)
	}
	for _, v := range p.graph.ranked {
		if v != extractor && !slices.Equal(v.extractors(), []*vertex{extractor}) {
			continue
		}
		if n := p.Nodes[v.Path]; n != nil && n.Writer != 0 {
			add(n.Writer, assets.Asset{})
		}
		for _, trigger := range v.Triggers {
			if v != extractor && trigger.Kind == assets.Object && trigger.IsPattern() {
				add(0, trigger)
			}
		}
	}
}
