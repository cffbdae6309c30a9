package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
)

// slotSource starts the name of a source that reads a replication slot.
const slotSource = "postgres:"

// sourceFacts is what the log holds of a source beside its progress.
type sourceFacts struct {
	// Gaps holds the feeds that need a resync.
	Gaps map[string]events.ResyncNeeded `json:"gaps,omitempty"`
	// Staged is the prefix of the parts that have been stored and not delivered.
	Staged string `json:"staged,omitempty"`
	// LastDeployment is the last that had a trigger on the slot. It is kept, since the slot's resource may have gone with the trigger.
	LastDeployment string `json:"last_deployment,omitempty"`
	// Released is the sequence of the progress at which the slot was released.
	Released uint64 `json:"released,omitempty"`
}

func (p *Planner) changeFacts(source string, change func(*sourceFacts)) {
	facts := p.SourceFacts[source]
	change(&facts)
	fill(&p.SourceFacts)
	p.SourceFacts[source] = facts
}

func (p *Planner) gapped(e *events.ResyncNeeded) {
	p.changeFacts(e.Source, func(facts *sourceFacts) {
		fill(&facts.Gaps)
		if facts.Gaps[e.Trigger] = *e; e.Detail == "" {
			delete(facts.Gaps, e.Trigger)
		}
	})
}

func (p *Planner) staged(source, prefix string) {
	if p.SourceFacts[source].Staged != prefix {
		p.changeFacts(source, func(facts *sourceFacts) { facts.Staged = prefix })
	}
}

func (p *Planner) slotReleased(e *events.SlotReleased) {
	p.changeFacts(e.Source, func(facts *sourceFacts) { facts.Released = e.Sequence })
}

// noteRemovedSlots comes before the next plan takes the place of the current one.
func (p *Planner) noteRemovedSlots(next events.Plan) {
	for _, feed := range p.Plan.TriggerFiles {
		if strings.HasPrefix(feed.Source, slotSource) && !slices.ContainsFunc(next.TriggerFiles, func(f events.TriggerFile) bool { return f.Source == feed.Source }) {
			p.changeFacts(feed.Source, func(facts *sourceFacts) { facts.LastDeployment = p.Plan.Deployment })
		}
	}
}

// Gaps gives the feeds of a source that need a resync.
func (p *Planner) Gaps(source string) map[string]events.ResyncNeeded {
	return maps.Clone(p.SourceFacts[source].Gaps)
}

// Staged gives the prefix of the parts that a source has stored and not delivered, if the log knows of any.
func (p *Planner) Staged(source string) string { return p.SourceFacts[source].Staged }

func (p *Planner) gapOf(feed *events.TriggerFile) *status.Resync {
	found, has := p.SourceFacts[feed.Source].Gaps[feed.Name]
	if !has {
		return nil
	}
	return &status.Resync{Detail: found.Detail, Requested: p.Sources[feed.Source].Resyncs[feed.Name] > found.Resyncs}
}

// Unsynced says, by script, which of its triggers need a resync.
func (p *Planner) Unsynced() map[string][]string {
	reasons := map[string][]string{}
	for _, feed := range p.Plan.TriggerFiles {
		switch gap := p.gapOf(&feed); {
		case gap == nil:
		case gap.Requested:
			reasons[feed.Script] = append(reasons[feed.Script],
				fmt.Sprintf("the resync of the trigger %s has not ended; a fleet or `millrace pipeline dev` carries it out", feed.Name))
		default:
			reasons[feed.Script] = append(reasons[feed.Script], fmt.Sprintf("the trigger %s needs a resync: %s", feed.Name, gap.Detail))
		}
	}
	return reasons
}

// SlotDeployments gives each source whose slot has not been released, and the deployments that may have its resource, latest first.
func (p *Planner) SlotDeployments() map[string][]string {
	slots := map[string][]string{}
	for source, progress := range p.Sources {
		if facts := p.SourceFacts[source]; strings.HasPrefix(source, slotSource) && facts.Released != progress.Sequence {
			if slots[source] = []string{p.Plan.Deployment}; facts.LastDeployment != "" {
				slots[source] = append(slots[source], facts.LastDeployment)
			}
		}
	}
	return slots
}

// ObserveSlots is Observe for the slots that no trigger reads. Each source stands in the place of a script.
func (p *Planner) ObserveSlots(details map[string]string) (changes []events.Event) {
	for _, source := range sortedKeys(p.Sources) {
		if strings.HasPrefix(source, slotSource) && p.Has(source, events.Blocked) != (details[source] != "") {
			changes = append(changes, events.Event{ConditionChanged: &events.ConditionChanged{Script: source, Condition: events.Blocked, Detail: details[source]}})
		}
	}
	return changes
}
