package sources

import (
	"context"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// healthyAfter is how long a connection must last before a gap counts as gone with no resync. A broker may find it again only at its first read.
const healthyAfter = 3 * time.Second

// describeGap gives one line, which names the trigger in the command.
func describeGap(trigger, text string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(diagnostic.OneLine(text), "<trigger>", trigger)), " ")
}

// logGaps keeps in the log which triggers need a resync, so that it shows while no source runs.
// A write that fails is made again with the next status.
func (s *source) logGaps(status triggers.Status) {
	var logged map[string]events.ResyncNeeded
	if _, err := s.set.log.Read(func(p *planner.Planner) { logged = p.ResyncsNeeded(s.name) }); err != nil {
		return
	}
	for _, t := range s.spec.Triggers {
		now, before, fault := events.ResyncNeeded{Source: s.name, Trigger: t.Name, Resyncs: s.resyncs[t.Name]}, logged[t.Name], status.Faults[t.Name]
		switch {
		case fault != nil && fault.Code == diagnostic.NeedsResync:
			now.Detail = s.mask.Text(describeGap(t.Name, fault.Error()))
		case status.Gaps[t.Name] != "":
			now.Detail = s.mask.Text(describeGap(t.Name, status.Gaps[t.Name]))
		case before.Detail == "", fault != nil, status.Activity != "":
			// A copy that is under way has fixed nothing yet.
			continue
		case now.Resyncs == before.Resyncs && time.Since(s.connectedAt) < healthyAfter:
			continue
		}
		// A cause may hold a position that moves, which is no reason to log it again.
		if (now.Detail == "") != (before.Detail == "") || now.Resyncs != before.Resyncs {
			_ = s.set.log.Submit(context.Background(), events.Event{ResyncNeeded: &now})
		}
	}
}
