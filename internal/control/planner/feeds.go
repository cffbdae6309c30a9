package planner

import (
	"fmt"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// inboxBatches bounds the planner's state where batches are too small to reach a feed's limit in bytes.
const inboxBatches = 2000

// Refusals of a delivery.
var (
	// ErrOvertaken refuses a step that does not follow the logged progress.
	ErrOvertaken = diagnostic.PositionMoved.New("the trigger's position has moved since it connected")
	ErrPaused    = diagnostic.TriggerPaused.New("the trigger is paused")
	ErrFull      = diagnostic.Backpressure.New("too many events are waiting for the script")
)

func (p *Planner) delivered(e *events.Delivered) error {
	progress := p.Sources[e.Source]
	switch {
	case e.Pushed == nil && e.After != progress.Sequence:
		return ErrOvertaken
	case e.Pushed == nil:
		progress = progress.After(e.Step, p.now)
	case progress.HasSeen(e.Pushed):
		return nil
	case p.Paused[e.Items[0].Batch.Trigger]:
		return ErrPaused
	case !p.HasRoom(e.Source):
		return ErrFull
	default:
		progress = progress.Remembering(e.Pushed)
	}
	p.Sources[e.Source] = progress
	if len(e.Items) > 0 {
		p.staged(e.Source, "")
	}
	for _, item := range e.Items {
		p.takeIn(item)
	}
	return nil
}

func (p *Planner) steered(e *events.TriggerAction) error {
	if p.knows(e.ID) {
		return nil
	}
	feed := p.graph.feeds[e.Trigger]
	if feed == nil {
		return notDeployed(e.Trigger)
	}
	switch e.Action {
	case events.Pause:
		p.Paused[e.Trigger] = true
	case events.Resume:
		delete(p.Paused, e.Trigger)
	case events.Resync, events.ResyncFromStart:
		p.Sources[feed.Source] = p.Sources[feed.Source].Resynced(e.Trigger, e.Action == events.ResyncFromStart)
	default:
		return fmt.Errorf("%q cannot be done to a trigger", e.Action)
	}
	p.open(e.ID)
	return nil
}

// Progress is what the log holds of a source.
func (p *Planner) Progress(source string) triggers.Progress { return p.Sources[source] }

// HasRoom reports whether every inbox that the source fills is within its limits.
func (p *Planner) HasRoom(source string) bool {
	for _, feed := range p.graph.feeds {
		if feed.Source == source && p.standingOf(feed).Full {
			return false
		}
	}
	return true
}

// Feeds describes the triggers of the current deployment, by name.
func (p *Planner) Feeds() map[string]status.Trigger {
	standings := map[string]status.Trigger{}
	for name, feed := range p.graph.feeds {
		standings[name] = p.standingOf(feed)
	}
	return standings
}

func (p *Planner) standingOf(feed *events.TriggerFile) status.Trigger {
	progress := p.Sources[feed.Source]
	s := status.Trigger{Source: feed.Source, Paused: p.Paused[feed.Name], Resyncs: progress.Resyncs[feed.Name], Notices: progress.Notices, Resync: p.gapOf(feed)}
	n := p.Nodes[feed.Script]
	if n == nil {
		return s
	}
	if n.Held != nil {
		s.BlockedBy = new(*n.Held)
	}
	for _, w := range n.Inbox {
		if b := w.batch(); b != nil && b.Trigger == feed.Name {
			s.Batches, s.Records, s.Bytes = s.Batches+1, s.Records+b.Records-b.From, s.Bytes+b.Bytes
		}
	}
	s.Full = s.Bytes >= feed.InboxBytes || s.Batches >= inboxBatches
	return s
}

// callErrorHandler follows the failure of a trigger's run, with the arguments that Windmill gives its handlers.
func (p *Planner) callErrorHandler(r *run) {
	if feed := p.graph.feeds[r.TriggerFile()]; feed != nil && feed.OnError != nil && r.Status == jobs.StatusFailed {
		p.handle(feed.OnError, "error handler of the trigger "+feed.Name, r, map[string]any{
			"error": errorOf(r), "started_at": r.StartedAt, "trigger_path": feed.Name,
		})
	}
}
