package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	alertsKept  = 500
	detailLimit = 600
	// longestGrace is how long the run that a freshness starts may take before its script counts as stale.
	longestGrace = 10 * time.Minute
)

// health is each script's conditions, and the latest changes to them.
type health struct {
	Incidents map[string]incident `json:"troubles,omitempty"`
	Alerts    []events.Alert      `json:"alerts,omitempty"`
	// Sent holds the number of the last alert that each receiver was sent.
	Sent map[string]uint64 `json:"sent,omitempty"`
}

// incident lasts from a script's first condition until it has none.
type incident struct {
	Active []events.Condition `json:"now"`
	// All also holds the conditions that have ended.
	All []events.Condition `json:"ever"`
}

func (p *Planner) noteHealth(r *run) {
	switch {
	case r.Status == jobs.StatusSucceeded:
		p.changeHealth(r.Script, r.ID, "", nil, events.Failed, events.Stale)
	case r.Status == jobs.StatusFailed && r.Blocking:
		p.changeHealth(r.Script, r.ID, r.Failure.Error(), []events.Condition{events.Failed, events.Blocked})
	case r.Status == jobs.StatusFailed:
		p.changeHealth(r.Script, r.ID, r.Failure.Error(), []events.Condition{events.Failed})
	}
}

func (p *Planner) conditionChanged(e *events.ConditionChanged) {
	if e.Detail == "" {
		p.changeHealth(e.Script, "", "", nil, e.Condition)
	} else {
		p.changeHealth(e.Script, "", e.Detail, []events.Condition{e.Condition})
	}
}

func (p *Planner) changeHealth(script, run, detail string, begun []events.Condition, ended ...events.Condition) {
	h := &p.Health
	t, hadIncident := h.Incidents[script]
	// A condition that comes back within one incident raises no second alert.
	alert := events.Alert{At: p.now, Script: script, Run: run, Detail: strings.ToValidUTF8(detail[:min(len(detail), detailLimit)], "")}
	t.Active = slices.DeleteFunc(t.Active, func(c events.Condition) bool { return slices.Contains(ended, c) || slices.Contains(begun, c) })
	for _, c := range begun {
		if t.Active = append(t.Active, c); !slices.Contains(t.All, c) {
			t.All, alert.Conditions = append(t.All, c), append(alert.Conditions, c)
		}
	}
	switch {
	case len(t.Active) > 0:
		ensureMap(&h.Incidents)
		h.Incidents[script] = t
	case hadIncident:
		delete(h.Incidents, script)
		alert.Conditions, alert.Ended = []events.Condition{events.Recovered}, t.All
	}
	if len(alert.Conditions) > 0 {
		alert.Number = p.Position
		h.Alerts = append(slices.Clip(h.Alerts[max(0, len(h.Alerts)+1-alertsKept):]), alert)
	}
}

func (p *Planner) alerted(e *events.Alerted) {
	ensureMap(&p.Health.Sent)
	p.Health.Sent[e.Receiver] = max(p.Health.Sent[e.Receiver], e.Through)
}

// UnsentAlerts lists the kept alerts that a receiver has not been sent. known is false for one that has never been noted.
func (p *Planner) UnsentAlerts(receiver string) (alerts []events.Alert, known bool) {
	through, known := p.Health.Sent[receiver]
	all := p.Health.Alerts
	first := len(all)
	for first > 0 && all[first-1].Number > through {
		first--
	}
	return slices.Clone(all[first:]), known
}

// HasCondition reports whether a script has a condition.
func (p *Planner) HasCondition(script string, c events.Condition) bool {
	return slices.Contains(p.Health.Incidents[script].Active, c)
}

// ScriptHealth is what the metrics say of a script.
type ScriptHealth struct {
	Conditions []events.Condition
	Succeeded  time.Time
}

// ScriptHealth describes each deployed script that has run, or has a condition.
func (p *Planner) ScriptHealth() map[string]ScriptHealth {
	all := map[string]ScriptHealth{}
	for script := range p.graph.vertices {
		v := ScriptHealth{Conditions: slices.Clone(p.Health.Incidents[script].Active)}
		if n := p.Nodes[script]; n != nil {
			v.Succeeded = n.Succeeded
		}
		if len(v.Conditions) > 0 || !v.Succeeded.IsZero() {
			all[script] = v
		}
	}
	return all
}

// ConditionChanges returns the events that would bring the conditions up to date. blocked says, by script, what blocks it that the log does not know of.
func (p *Planner) ConditionChanges(now time.Time, mode status.Mode, blocked map[string]string) (changes []events.Event) {
	tables := p.blockedTables()
	for _, v := range p.graph.ranked {
		n, details := p.Nodes[v.Path], map[events.Condition]string{events.Blocked: cmp.Or(blocked[v.Path], tables[v.Path], strings.Join(p.lossesOf(v), "; "))}
		if e := p.behind(v); e != nil {
			details[events.Blocked] = fmt.Sprintf("%s is incomplete: %s", e.Table, e)
		}
		if n != nil && n.blocker() != nil {
			details[events.Blocked] = n.describeBlock()
		}
		if n != nil && v.Freshness > 0 && n.RanHash != "" && now.Sub(n.Succeeded) > v.Freshness+min(v.Freshness, longestGrace) {
			details[events.Stale] = fmt.Sprintf("its last success was at %s, and its freshness is %s", n.Succeeded.Format(time.RFC3339), v.Freshness)
		}
		for _, c := range []events.Condition{events.Blocked, events.Stale} {
			// No run is started for freshness while schedules are off, so no alert is raised for it either.
			if p.HasCondition(v.Path, c) != (details[c] != "") && (c != events.Stale || mode.AllowsSchedules(v.Path)) {
				changes = append(changes, events.Event{ConditionChanged: &events.ConditionChanged{Script: v.Path, Condition: c, Detail: details[c]}})
			}
		}
	}
	return append(changes, p.tableConditionChanges(tables)...)
}
