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

// failure is the latest run of an ordering key, which failed.
type failure struct {
	Run       string         `json:"run"`
	Partition jobs.Partition `json:"slice,omitzero"`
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

func (c *coverage) overlaps(partition jobs.Partition) bool {
	return c.Keys[partition.Key] || slices.ContainsFunc(c.Spans, func(span [2]time.Time) bool { return span[0].Before(partition.To) && partition.From.Before(span[1]) })
}

// noteOutcome remembers what the `trigger all` nodes downstream need to know of an ended run.
func (p *Planner) noteOutcome(v *vertex, n *node, r *run) {
	partition := v.partitionOf(&r.Inputs)
	if r.Status == jobs.StatusFailed && !r.wasRefused() && r.OrderingKey == v.orderingKey(r.Partition) {
		ensureMap(&n.Failed)
		n.Failed[r.OrderingKey] = failure{Run: r.ID, Partition: partition}
	}
	if r.Status != jobs.StatusSucceeded {
		return
	}
	if delete(n.Failed, r.OrderingKey); r.FullRefresh {
		n.Materialized = coverage{}
	}
	for _, page := range r.Pages() {
		if made, valid := v.partitionNamed(page.Partition); valid && v.hasPeriods() {
			n.Materialized.addPeriod(made.From, made.To)
		}
	}
	if v.hasPeriods() && !partition.To.IsZero() {
		n.Materialized.addPeriod(partition.From, partition.To)
	}
	for _, join := range v.subscribers {
		if !join.JoinsAll {
			continue
		}
		if partition.Key != "" && !v.hasPeriods() {
			ensureMap(&n.Materialized.Keys)
			n.Materialized.Keys[partition.Key] = true
		}
		if len(p.node(join.Path).AwaitingInputs) > 0 {
			p.resumeAwaiting(join, p.requestsReaching(r, join.Path))
		}
	}
}

// noteArrival remembers that an input of a `trigger all` node exists.
func (p *Planner) noteArrival(v *vertex, asset assets.Asset) {
	trigger := v.triggerOf(asset)
	p.Existing[trigger] = p.now
	if key, found := trigger.PartitionIn(asset); found {
		p.Existing[trigger.WithPartition(key)] = p.now
		if len(p.Existing)%256 == 0 {
			maps.DeleteFunc(p.Existing, func(a assets.Asset, at time.Time) bool {
				return p.graph.exact[a] == nil && p.now.Sub(at) > arrivalsKept
			})
		}
	}
}

// noteAbsent records which inputs of a `trigger all` node existed when a request was made.
func (p *Planner) noteAbsent(v *vertex, absent map[assets.Asset]bool) {
	for _, trigger := range v.Triggers {
		switch {
		case trigger.IsPattern() || trigger.Kind != assets.Lake && trigger.Kind != assets.Object:
		case absent[trigger]:
			delete(p.Existing, trigger)
		default:
			p.Existing[trigger] = p.now
		}
	}
}

// missingInput says which input a `trigger all` node lacks, and which failed script is the cause, if one is.
func (p *Planner) missingInput(v *vertex, w *work) (missing, failedScript string) {
	// A node without partitions of its own is ready once any that it was passed is complete.
	wanted := slices.DeleteFunc(slices.Clone(w.Partitions), func(s jobs.Partition) bool { return s.Key == "" })
	if len(wanted) == 0 {
		wanted = []jobs.Partition{{}}
	}
	for _, partition := range wanted {
		if missing, failedScript = p.missingInputFor(v, partition); missing == "" {
			break
		}
	}
	for _, producer := range v.producers {
		for _, id := range w.Requests {
			// A producer that was skipped for a failure further upstream has no failure of its own.
			if failedScript := p.Requests[id].FailedUpstream[producer.Path]; missing == "" && failedScript != "" && failedScript != producer.Path && v.Partitioned == nil {
				return fmt.Sprintf("upstream %s failed", failedScript), failedScript
			}
		}
	}
	return missing, failedScript
}

func (p *Planner) missingInputFor(v *vertex, partition jobs.Partition) (missing, failedScript string) {
	for _, producer := range v.producers {
		if n := p.Nodes[producer.Path]; n != nil {
			for _, failed := range producer.failures(n) {
				if failed.Partition.Overlaps(partition) {
					return fmt.Sprintf("upstream %s failed", producer.Path), producer.Path
				}
			}
		}
	}
	for _, trigger := range v.Triggers {
		if p.exists(v, trigger, partition) {
			continue
		}
		if partition.Key == "" {
			return fmt.Sprintf("%s does not exist yet", trigger), ""
		}
		return fmt.Sprintf("%s does not exist yet for %s", trigger, partition.Key), ""
	}
	return "", ""
}

// exists reports whether an input exists for a partition. A producer's success counts, even if it wrote no rows.
func (p *Planner) exists(v *vertex, trigger assets.Asset, partition jobs.Partition) bool {
	named := partition.Key != "" && strings.Contains(trigger.Path, assets.PartitionToken)
	if named {
		if _, arrived := p.Existing[trigger.WithPartition(partition.Key)]; arrived {
			return true
		}
	}
	_, present := p.Existing[trigger]
	byPartition := named
	for _, producer := range v.producers {
		n := p.Nodes[producer.Path]
		switch {
		case !producer.writes(trigger):
		case partition.Key != "" && producer.Partitioned != nil && producer.hasPeriods() != partition.From.IsZero():
			if byPartition = true; n != nil && n.Materialized.overlaps(partition) {
				return true
			}
		case n != nil && n.RanHash != "" && trigger.Kind != assets.Object && trigger.Kind != assets.Lake:
			present = true
		}
	}
	return present && !byPartition
}

// awaitInputs keeps work back until resumeAwaiting finds all the node's inputs ready.
func (n *node) awaitInputs(w *work) {
	if w.Version != nil {
		n.AwaitingInputs = append(n.AwaitingInputs, w)
		return
	}
	kept := w.changeOnly()
	if i := slices.IndexFunc(n.AwaitingInputs, func(other *work) bool { return other.Version == nil && other.OrderingKey == w.OrderingKey }); i >= 0 {
		addPartitions(&kept.Inputs, n.AwaitingInputs[i].Partitions)
		n.AwaitingInputs = slices.Delete(n.AwaitingInputs, i, i+1)
	}
	n.AwaitingInputs = append(n.AwaitingInputs, &kept)
}

// resumeAwaiting makes the work whose inputs are now all ready due again.
func (p *Planner) resumeAwaiting(v *vertex, requests []string) {
	n := p.node(v.Path)
	var ready []*work
	n.AwaitingInputs = slices.DeleteFunc(n.AwaitingInputs, func(w *work) bool {
		missing, _ := p.missingInput(v, w)
		if missing == "" || !v.JoinsAll {
			ready = append(ready, w)
		}
		return missing == "" || !v.JoinsAll
	})
	at := p.firstWaiting(n)
	for _, w := range ready {
		w.Since, w.NotBefore = p.Position, time.Time{}
		if w.Version == nil {
			w.Requests = requests
			p.addChange(v.Path, w)
			continue
		}
		if n.BlockedBy == nil {
			p.addRequests(&w.Requests, requests...)
		}
		n.Inbox, at = slices.Insert(n.Inbox, at, w), at+1
		p.markDirty(v.Path)
	}
}
