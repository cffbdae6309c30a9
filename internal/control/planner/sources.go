package planner

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
)

// slotSource matches <kind>:<resource>:<slot>, the name of a CDC source. Any other source is named by a path.
var slotSource = regexp.MustCompile(`^\w+:.+:`)

// sourceState is what the log holds of a source beside its progress.
type sourceState struct {
	// ResyncsNeeded is keyed by trigger file.
	ResyncsNeeded map[string]events.ResyncNeeded `json:"gaps,omitempty"`
	// Staged is the prefix of the parts that have been stored and not delivered.
	Staged string `json:"staged,omitempty"`
	// LastDeployment is the last deployment with a trigger on the replication slot. The slot's resource may have been removed with the trigger.
	LastDeployment string `json:"last_deployment,omitempty"`
	// Released is the sequence of the progress at which the slot was released.
	Released uint64 `json:"released,omitempty"`
}

func (p *Planner) updateSource(source string, change func(*sourceState)) {
	s := p.SourceStates[source]
	change(&s)
	ensureMap(&p.SourceStates)
	p.SourceStates[source] = s
}

func (p *Planner) resyncNeeded(e *events.ResyncNeeded) {
	p.updateSource(e.Source, func(s *sourceState) {
		ensureMap(&s.ResyncsNeeded)
		if s.ResyncsNeeded[e.Trigger] = *e; e.Detail == "" {
			delete(s.ResyncsNeeded, e.Trigger)
		}
	})
}

func (p *Planner) staged(source, prefix string) {
	if p.SourceStates[source].Staged != prefix {
		p.updateSource(source, func(s *sourceState) { s.Staged = prefix })
	}
}

func (p *Planner) slotReleased(e *events.SlotReleased) {
	p.updateSource(e.Source, func(s *sourceState) { s.Released = e.Sequence })
}

// noteRemovedSlots records the replication slots that the next plan no longer reads. It must be called before the plan is replaced.
func (p *Planner) noteRemovedSlots(next events.Plan) {
	for _, file := range p.Plan.TriggerFiles {
		if slotSource.MatchString(file.Source) && !slices.ContainsFunc(next.TriggerFiles, func(f events.TriggerFile) bool { return f.Source == file.Source }) {
			p.updateSource(file.Source, func(s *sourceState) { s.LastDeployment = p.Plan.Deployment })
		}
	}
}

// ResyncsNeeded returns those of a source's trigger files that need a resync.
func (p *Planner) ResyncsNeeded(source string) map[string]events.ResyncNeeded {
	return maps.Clone(p.SourceStates[source].ResyncsNeeded)
}

// Staged gives the prefix of the parts that a source has stored and not delivered, if the log knows of any.
func (p *Planner) Staged(source string) string { return p.SourceStates[source].Staged }

func (p *Planner) resyncOf(file *events.TriggerFile) *status.Resync {
	found, has := p.SourceStates[file.Source].ResyncsNeeded[file.Name]
	if !has {
		return nil
	}
	return &status.Resync{Detail: found.Detail, Requested: p.Sources[file.Source].Resyncs[file.Name] > found.Resyncs}
}

// ResyncReasons says, by script, which of its triggers need a resync.
func (p *Planner) ResyncReasons() map[string][]string {
	reasons := map[string][]string{}
	for _, file := range p.Plan.TriggerFiles {
		switch resync := p.resyncOf(&file); {
		case resync == nil:
		case resync.Requested:
			reasons[file.Script] = append(reasons[file.Script],
				fmt.Sprintf("the resync of the trigger %s has not ended; a fleet or `millrace pipeline dev` carries it out", file.Name))
		default:
			reasons[file.Script] = append(reasons[file.Script], fmt.Sprintf("the trigger %s needs a resync: %s", file.Name, resync.Detail))
		}
	}
	return reasons
}

// SlotDeployments gives each source whose slot has not been released, and the deployments that may have its resource, latest first.
func (p *Planner) SlotDeployments() map[string][]string {
	slots := map[string][]string{}
	for source, progress := range p.Sources {
		if s := p.SourceStates[source]; slotSource.MatchString(source) && s.Released != progress.Sequence {
			if slots[source] = []string{p.Plan.Deployment}; s.LastDeployment != "" {
				slots[source] = append(slots[source], s.LastDeployment)
			}
		}
	}
	return slots
}

// SlotConditionChanges is ConditionChanges for the replication slots that no trigger reads. Their alerts name the source in place of a script.
func (p *Planner) SlotConditionChanges(details map[string]string) (changes []events.Event) {
	for _, source := range sortedKeys(p.Sources) {
		if slotSource.MatchString(source) && p.HasCondition(source, events.Blocked) != (details[source] != "") {
			changes = append(changes, events.Event{ConditionChanged: &events.ConditionChanged{Script: source, Condition: events.Blocked, Detail: details[source]}})
		}
	}
	return changes
}
