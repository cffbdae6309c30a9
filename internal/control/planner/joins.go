package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// arrivalsKept is how long `trigger all` remembers that the object of one partition has landed.
const arrivalsKept = 400 * 24 * time.Hour

// failure is a lane's latest run, which failed.
type failure struct {
	Run   string         `json:"run"`
	Slice jobs.Partition `json:"slice,omitzero"`
}

// coverage is the partitions that a script has made. Periods that touch are merged, so it stays small.
type coverage struct {
	Spans [][2]time.Time  `json:"spans,omitempty"`
	Keys  map[string]bool `json:"keys,omitempty"`
}

func (c *coverage) addPeriod(from, to time.Time) {
	c.Spans = slices.DeleteFunc(c.Spans, func(span [2]time.Time) bool {
		touches := !span[0].After(to) && !span[1].Before(from)
		if touches && span[0].Before(from) {
			from = span[0]
		}
		if touches && span[1].After(to) {
			to = span[1]
		}
		return touches
	})
	c.Spans = append(c.Spans, [2]time.Time{from, to})
}

func (c *coverage) overlaps(slice jobs.Partition) bool {
	return c.Keys[slice.Key] || slices.ContainsFunc(c.Spans, func(span [2]time.Time) bool { return span[0].Before(slice.To) && slice.From.Before(span[1]) })
}

// noteOutcome remembers what the joins downstream need to know of an ended run.
func (p *Planner) noteOutcome(v *vertex, n *node, r *run) {
	slice := v.slice(&r.Inputs)
	if r.Status == jobs.StatusFailed && r.Lane == v.lane(r.Partition) {
		fill(&n.Failed)
		n.Failed[r.Lane] = failure{Run: r.ID, Slice: slice}
	}
	if r.Status != jobs.StatusSucceeded {
		return
	}
	if delete(n.Failed, r.Lane); r.FullRefresh {
		n.Made = coverage{}
	}
	if v.hasPeriods() && !slice.To.IsZero() {
		n.Made.addPeriod(slice.From, slice.To)
	}
	for _, join := range v.fires {
		if !join.JoinsAll {
			continue
		}
		if slice.Key != "" && !v.hasPeriods() {
			fill(&n.Made.Keys)
			n.Made.Keys[slice.Key] = true
		}
		if len(p.node(join.Path).Joining) > 0 {
			p.rejoin(join, p.reach(r, join.Path))
		}
	}
}

// noteArrival remembers that an input of a join exists.
func (p *Planner) noteArrival(v *vertex, asset assets.Asset) {
	trigger := v.triggerOf(asset)
	p.Present[trigger] = p.now
	if key, found := trigger.PartitionIn(asset); found {
		p.Present[trigger.WithPartition(key)] = p.now
		if len(p.Present)%256 == 0 {
			maps.DeleteFunc(p.Present, func(a assets.Asset, at time.Time) bool {
				return p.graph.exact[a] == nil && p.now.Sub(at) > arrivalsKept
			})
		}
	}
}

// noteAbsent takes a request's word for which of a join's inputs exist.
func (p *Planner) noteAbsent(v *vertex, absent map[assets.Asset]bool) {
	for _, trigger := range v.Triggers {
		switch {
		case trigger.IsPattern() || trigger.Kind != assets.Lake && trigger.Kind != assets.Object:
		case absent[trigger]:
			delete(p.Present, trigger)
		default:
			p.Present[trigger] = p.now
		}
	}
}

// lacks says which input keeps a join from running, and which failed script is the cause, if one is.
func (p *Planner) lacks(v *vertex, w *work) (lack, culprit string) {
	// A node without partitions of its own is ready once any that it was passed is complete.
	wanted := slices.DeleteFunc(slices.Clone(w.Partitions), func(s jobs.Partition) bool { return s.Key == "" })
	if len(wanted) == 0 {
		wanted = []jobs.Partition{{}}
	}
	for _, slice := range wanted {
		if lack, culprit = p.lacksFor(v, slice); lack == "" {
			break
		}
	}
	for _, feeder := range v.feeders {
		for _, id := range w.Requests {
			// A feeder that was skipped for a failure further up has no failure of its own.
			if blamed := p.Requests[id].Blame[feeder.Path]; lack == "" && blamed != "" && blamed != feeder.Path && v.Partitioned == nil {
				return fmt.Sprintf("upstream %s failed", blamed), blamed
			}
		}
	}
	return lack, culprit
}

func (p *Planner) lacksFor(v *vertex, slice jobs.Partition) (lack, culprit string) {
	for _, feeder := range v.feeders {
		if n := p.Nodes[feeder.Path]; n != nil {
			for _, failed := range n.Failed {
				if failed.Slice.Overlaps(slice) {
					return fmt.Sprintf("upstream %s failed", feeder.Path), feeder.Path
				}
			}
		}
	}
	for _, trigger := range v.Triggers {
		if p.exists(v, trigger, slice) {
			continue
		}
		if slice.Key == "" {
			return fmt.Sprintf("%s does not exist yet", trigger), ""
		}
		return fmt.Sprintf("%s does not exist yet for %s", trigger, slice.Key), ""
	}
	return "", ""
}

// exists takes a producer's success for a partition as the input, even if it had no rows.
func (p *Planner) exists(v *vertex, trigger assets.Asset, slice jobs.Partition) bool {
	named := slice.Key != "" && strings.Contains(trigger.Path, assets.PartitionToken)
	if named {
		if _, arrived := p.Present[trigger.WithPartition(slice.Key)]; arrived {
			return true
		}
	}
	_, present := p.Present[trigger]
	byPartition := named
	for _, feeder := range v.feeders {
		n := p.Nodes[feeder.Path]
		switch {
		case !feeder.writes(trigger):
		case slice.Key != "" && feeder.Partitioned != nil && feeder.hasPeriods() != slice.From.IsZero():
			if byPartition = true; n != nil && n.Made.overlaps(slice) {
				return true
			}
		case n != nil && n.RanHash != "" && trigger.Kind != assets.Object && trigger.Kind != assets.Lake:
			present = true
		}
	}
	return present && !byPartition
}

// keepForJoin sets work aside until rejoin finds its inputs ready.
func (n *node) keepForJoin(w *work) {
	if w.Version != nil {
		n.Joining = append(n.Joining, w)
		return
	}
	kept := w.bareChange()
	if i := slices.IndexFunc(n.Joining, func(other *work) bool { return other.Version == nil && other.Lane == w.Lane }); i >= 0 {
		addSlices(&kept.Inputs, n.Joining[i].Partitions)
		n.Joining = slices.Delete(n.Joining, i, i+1)
	}
	n.Joining = append(n.Joining, &kept)
}

// rejoin makes the work that was set aside due again, where nothing is lacking any more.
func (p *Planner) rejoin(v *vertex, requests []string) {
	n := p.node(v.Path)
	var ready []*work
	n.Joining = slices.DeleteFunc(n.Joining, func(w *work) bool {
		lack, _ := p.lacks(v, w)
		if lack == "" || !v.JoinsAll {
			ready = append(ready, w)
		}
		return lack == "" || !v.JoinsAll
	})
	at := p.firstFree(n)
	for _, w := range ready {
		w.Since, w.NotBefore = p.Position, time.Time{}
		if w.Version == nil {
			w.Requests = requests
			p.markChanged(v.Path, w)
			continue
		}
		if n.Held == nil {
			p.join(&w.Requests, requests...)
		}
		n.Inbox, at = slices.Insert(n.Inbox, at, w), at+1
		p.touch(v.Path)
	}
}
