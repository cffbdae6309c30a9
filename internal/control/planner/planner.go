// Package planner decides which runs are due. It is pure: Apply applies an event to the state, and Decide
// makes the events that are due at a given time. Neither reads a clock, does I/O or starts a goroutine.
//
// A script's work is either an item of its inbox, which gets a run of its own, or a pending run, into which
// changes are coalesced until it starts. Times within the log are positions, which rise by one with each event.
package planner

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs"
)

// Planner is the stored state and the indexes derived from it.
type Planner struct {
	state
	graph *graph

	// busy has a bit, at its topological rank, for each node that has work.
	busy big.Int
	// candidates are the nodes to look at in the next Decide.
	candidates set
	// waiters maps an ancestor, a backfill or a concurrency key to the nodes that wait for it.
	waiters map[string]set
	// wakeAt holds the time at which a node's debounce or concurrency window ends.
	wakeAt map[string]time.Time
	// refreshing are the nodes whose full refresh is unfinished.
	refreshing set
	// undecided are the runs whose latest attempt has ended.
	undecided set
	// scanReady holds the nodes with a scan that waited for nothing when they were last looked at.
	scanReady set
	// references counts the pieces of work that each open request waits for.
	references map[string]int
	// tick is the earliest tick of a schedule; it is valid while tickKnown.
	tick      time.Time
	tickKnown bool
	tickMode  status.Mode

	now     time.Time
	effects Effects
}

// Effects are what the dispatcher must act on once the applied events are durable.
type Effects struct {
	// Runs are the records that changed, oldest change first.
	Runs []jobs.Run
	// Jobs are the attempts to publish.
	Jobs []jobs.Job
	// Stops are the running attempts to cancel.
	Stops []jobs.Attempt
	// Opened are the requests that began.
	Opened []string
	// Commits are those that runs reported, and Lost those that a catalog was found to lack.
	Commits, Lost []events.Commit
	// Renames are those that the run history has to follow.
	Renames []events.Renamed
	// Objects are the versions that runs landed, and what other programs did to objects.
	Objects []events.ObjectChange
	// Superseded are the pages that full refreshes have landed again.
	Superseded []events.Superseded
}

// New returns the planner of an empty log. Run ids include logID.
func New(logID [16]byte) *Planner {
	p := &Planner{state: state{Format: stateFormat, LogID: logID}}
	p.reindex()
	return p
}

// Apply applies one event that happened at the given time. After an error
// the state is unchanged, and the event must not be logged.
func (p *Planner) Apply(at time.Time, event events.Event) error {
	before := p.Position
	if p.now = at; before == 0 {
		p.Position = firstPosition(at)
	}
	p.Position++
	if err := p.dispatch(event); err != nil {
		p.Position = before
		return err
	}
	p.closeIdleRequests()
	return nil
}

func (p *Planner) dispatch(e events.Event) error {
	switch {
	case e.Deployed != nil:
		return p.deployed(e.Deployed)
	case e.Requested != nil:
		return p.requested(e.Requested)
	case e.Cancelled != nil:
		return p.cancelled(e.Cancelled)
	case e.Retried != nil:
		return p.retried(e.Retried)
	case e.InputSkipped != nil:
		return p.inputSkipped(e.InputSkipped)
	case e.StateSet != nil:
		return p.stateSet(e.StateSet)
	case e.ManualWriteStarted != nil:
		p.ManualWrites[e.ManualWriteStarted.Run] = p.now
	case e.ManualWriteFinished != nil:
		p.manualWriteFinished(e.ManualWriteFinished)
	case e.Resumed != nil:
		p.resumed()
	case e.TriggerAction != nil:
		return p.applyTriggerAction(e.TriggerAction)
	case e.Delivered != nil:
		return p.delivered(p.underPresentNames(*e.Delivered))
	case e.Called != nil:
		return p.called(e.Called)
	case e.ConditionChanged != nil:
		p.conditionChanged(e.ConditionChanged)
	case e.ResyncNeeded != nil:
		p.resyncNeeded(e.ResyncNeeded)
	case e.Staged != nil:
		p.staged(e.Staged.Source, e.Staged.Prefix)
	case e.IDsArchived != nil:
		p.idsArchived(e.IDsArchived)
	case e.SlotReleased != nil:
		p.slotReleased(e.SlotReleased)
	case e.CatalogCompared != nil:
		return p.catalogCompared(e.CatalogCompared)
	case e.TablesObserved != nil:
		p.tablesObserved(e.TablesObserved)
	case e.ObjectsObserved != nil:
		p.objectsObserved(e.ObjectsObserved)
	case e.ChangesScanned != nil:
		p.changesScanned(e.ChangesScanned)
	case e.LossAccepted != nil:
		p.lossAccepted(e.LossAccepted)
	case e.Released != nil:
		p.released(e.Released)
	case e.Alerted != nil:
		p.alerted(e.Alerted)
	case e.Started != nil:
		return p.started(e.Started)
	case e.Checkpointed != nil:
		return p.checkpointed(e.Checkpointed)
	case e.Finished != nil:
		return p.finished(e.Finished)
	case e.Lost != nil:
		return p.lost(e.Lost)
	case e.Ticked != nil:
		return p.ticked(e.Ticked)
	case e.FreshnessExpired != nil:
		return p.freshnessExpired(e.FreshnessExpired)
	case e.MaintenanceDue != nil:
		return p.startMaintenance(e.MaintenanceDue)
	case e.Queued != nil:
		return p.queued(e.Queued)
	case e.Skipped != nil:
		return p.skipped(e.Skipped)
	case e.RetryScheduled != nil:
		return p.retryScheduled(e.RetryScheduled)
	case e.Requeued != nil:
		return p.requeued(e.Requeued)
	case e.MirrorRetried != nil:
		return p.mirrorRetried(e.MirrorRetried)
	case e.RunEnded != nil:
		return p.runEnded(e.RunEnded)
	default:
		return errors.New("the event is of a kind that this version does not know")
	}
	return nil
}

// TakeEffects returns the effects of the events applied since the last call.
func (p *Planner) TakeEffects() Effects {
	effects := p.effects
	p.effects = Effects{}
	return effects
}

// reindex derives everything that is not stored.
func (p *Planner) reindex() {
	p.fillMaps()
	p.undecided, p.references = set{}, map[string]int{}
	for id, r := range p.Runs {
		p.retain(r.Requests)
		if r.Ended != "" {
			p.undecided[id] = true
		}
	}
	for _, n := range p.Nodes {
		for _, w := range n.waiting() {
			p.retain(w.Requests)
		}
	}
	p.rebuildGraph()
}

// rebuildGraph is called when the edges change. Any wait may then have ended, so every node is looked at again.
func (p *Planner) rebuildGraph() {
	p.graph = newGraph(p.withSourceTables(p.withKeptTables()), p.LearnedEdges)
	for table, k := range p.Kept {
		p.graph.vertices[table.String()].kept = k
	}
	p.busy, p.scanReady = big.Int{}, set{}
	p.candidates, p.waiters, p.wakeAt, p.tickKnown = set{}, map[string]set{}, map[string]time.Time{}, false
	p.refreshing = set{}
	for script, n := range p.Nodes {
		if p.markDirty(script); n.Refresh != nil {
			p.refreshing[script] = true
		}
	}
}

// markDirty must be called after any change to a node's work, so that the next Decide looks at the node and its waiters.
func (p *Planner) markDirty(script string) {
	v := p.graph.vertices[script]
	if v == nil {
		return
	}
	if v.kept != nil {
		p.trimKept(v)
		return
	}
	bit := uint(0)
	if p.Nodes[script].isBusy() {
		bit = 1
		p.candidates[script] = true
	}
	p.busy.SetBit(&p.busy, v.rank, bit)
	p.wakeWaiters(script)
}

// wakeWaiters has the next Decide look at the nodes that waited for something.
func (p *Planner) wakeWaiters(awaited string) {
	for waiter := range p.waiters[awaited] {
		p.candidates[waiter] = true
	}
	delete(p.waiters, awaited)
}

func (p *Planner) record(r *jobs.Run) {
	r.Position = p.Position
	p.effects.Runs = append(p.effects.Runs, *r)
}

// runID is a UUID, as scripts expect of WM_JOB_ID. It begins with the run count plus a random
// offset, so that the first eight characters tell a run from all others, even those of an earlier log.
func (p *Planner) runID(count uint64) string {
	id := p.LogID
	count += uint64(binary.BigEndian.Uint32(id[:]) >> 1)
	return fmt.Sprintf("%08x-%02x%02x-4%01x%02x-8%01x%02x-%x", uint32(count),
		id[4]^byte(count>>40), id[5]^byte(count>>32), id[6]&0xf, id[7], id[8]&0xf, id[9], id[10:])
}
