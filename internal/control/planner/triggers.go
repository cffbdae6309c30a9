package planner

import (
	"cmp"
	"fmt"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// inboxBatches bounds the planner's state where batches are too small to reach a trigger's limit in bytes.
const inboxBatches = 2000

// Refusals of a delivery.
var (
	// ErrPositionMoved refuses a step that does not follow the logged progress.
	ErrPositionMoved = diagnostic.PositionMoved.New("the trigger's position has moved since it connected")
	ErrPaused        = diagnostic.TriggerPaused.New("the trigger is paused")
	ErrBackpressure  = diagnostic.Backpressure.New("too many events are waiting for the script")
)

func (p *Planner) delivered(e *events.Delivered) error {
	progress := p.Sources[e.Source]
	addsTables := changesCopiedTables(progress, e.Step)
	switch {
	case e.Pushed == nil && e.After != progress.Sequence:
		return ErrPositionMoved
	case e.Pushed == nil:
		progress = progress.After(e.Step, p.now)
	case progress.HasSeen(e.Pushed):
		return nil
	case p.Paused[e.Items[0].Batch.Trigger]:
		return ErrPaused
	case !p.HasRoom(e.Source):
		return ErrBackpressure
	default:
		progress = progress.Keeping(e.Pushed, e.Step.Span)
	}
	if p.Sources[e.Source] = progress; addsTables {
		p.rebuildGraph()
	}
	if p.noteTablesLeft(e.Step); len(e.Items) > 0 {
		p.staged(e.Source, "")
	}
	for _, item := range e.Items {
		item.Batch.FirstName = p.Names.FirstNames[item.Batch.Trigger]
		p.enqueueBatch(item)
		p.keepBatch(item)
	}
	return nil
}

func (p *Planner) idsArchived(e *events.IDsArchived) {
	if progress, known := p.Sources[e.Source]; known {
		p.Sources[e.Source] = progress.Archived(e.Segment, e.Replaces, p.now)
	}
}

func (p *Planner) applyTriggerAction(e *events.TriggerAction) error {
	if p.isKnownRequest(e.ID) {
		return nil
	}
	file := p.graph.triggerFiles[e.Trigger]
	if file == nil {
		return notDeployed(e.Trigger)
	}
	switch e.Action {
	case events.Pause:
		p.Paused[e.Trigger] = true
	case events.Resume:
		delete(p.Paused, e.Trigger)
	case events.Resync, events.ResyncFromStart:
		if e.Table == "" {
			p.Sources[file.Source] = p.Sources[file.Source].Resynced(e.Trigger, e.Action == events.ResyncFromStart)
		} else if err := p.resyncTable(file, e.Table); err != nil {
			return err
		}
	default:
		return fmt.Errorf("%q cannot be done to a trigger", e.Action)
	}
	p.openRequest(e.ID)
	return nil
}

// Progress is what the log holds of a source.
func (p *Planner) Progress(source string) triggers.Progress { return p.Sources[source] }

// HasRoom reports whether every inbox that the source fills is within its limits.
func (p *Planner) HasRoom(source string) bool {
	for _, file := range p.graph.triggerFiles {
		if file.Source == source && p.triggerStatus(file).Full {
			return false
		}
	}
	return true
}

// Triggers describes the triggers of the current deployment, by name.
func (p *Planner) Triggers() map[string]status.Trigger {
	statuses := map[string]status.Trigger{}
	for name, file := range p.graph.triggerFiles {
		s := p.triggerStatus(file)
		s.Tables = p.sourceTables(*file)
		statuses[name] = s
	}
	return statuses
}

func (p *Planner) triggerStatus(file *events.TriggerFile) status.Trigger {
	progress := p.Sources[file.Source]
	s := status.Trigger{Source: file.Source, FirstName: cmp.Or(p.Names.FirstNames[file.Name], file.Name), Paused: p.Paused[file.Name], Resyncs: progress.Resyncs[file.Name], Notices: progress.Notices, Resync: p.resyncOf(file)}
	n := p.Nodes[file.Script]
	if n == nil {
		return s
	}
	if failed := n.blocker(); failed != nil {
		s.BlockedBy = new(*failed)
	}
	for _, w := range n.Inbox {
		if b := w.batch(); b != nil && b.Trigger == file.Name {
			s.Batches, s.Records, s.Bytes = s.Batches+1, s.Records+b.Records-b.From, s.Bytes+b.Bytes
		}
	}
	s.Full = (s.Bytes >= file.InboxBytes || s.Batches >= inboxBatches) && !n.awaitsCorrection(file)
	return s
}
