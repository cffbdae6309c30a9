package planner

import "github.com/millrace/millrace/internal/protocol/events"

// outsideWriter stands for another program, in the place of the run that made a change.
func (p *Planner) outsideWriter(watching events.Watching) *run {
	return &run{Root: p.Position, Interrupted: !watching.Starts, startsOnly: watching.Prefix}
}

func (p *Planner) tablesObserved(e *events.TablesObserved) {
	p.Observed[e.Lake] = e.Through
	for _, intervention := range e.Interventions {
		p.intervened(intervention)
	}
	writer := p.outsideWriter(e.Watching)
	for _, output := range e.Written {
		// The subscribers have heard of any later commit, and so read this one too.
		if output.Snapshot > p.Snapshots[output.Asset] {
			p.noteProduced(writer, output.Asset)
			p.notifySubscribers(writer, output)
		}
	}
}
