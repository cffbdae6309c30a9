package deploy

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/pkg/assets"
)

// checkWiring finds lines about when a script runs that cannot do what they say.
func (c *compiler) checkWiring(u *unit) {
	a := u.Annotations
	if !u.Node {
		return
	}
	if a.TriggerAll && len(u.Triggers) < 2 {
		c.warn(u, a.TriggerLine, "trigger all has no effect, because the script has fewer than two inputs", "add an on line for each input, or remove the line")
	}
	if a.Debounce.Line > 0 && len(u.Triggers) == 0 {
		c.warn(u, a.Debounce.Line, "debounce has no effect, because no asset triggers the script", "add an on line, or remove the line")
	}
	p := a.Partitioned
	if a.Freshness.Line > 0 && (u.NeedsEvent || p != nil && p.IsDynamic()) {
		c.warn(u, a.Freshness.Line, "this script cannot be run again without an event or a partition, so freshness only shows in `pipeline status`",
			"keep the line if that is enough")
	}
	for _, schedule := range c.Schedules {
		if schedule.Script != u.Path || p == nil {
			continue
		}
		if _, err := p.KeyIn(schedule.Args); err != nil && (p.IsDynamic() || !errors.Is(err, assets.ErrNoKey)) {
			c.fail(u, p.Line, fmt.Sprintf("the schedule %s: %v", schedule.Path, err), "name a partition of this script in the schedule's args")
		}
	}
}
