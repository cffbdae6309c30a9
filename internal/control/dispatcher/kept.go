package dispatcher

import (
	"context"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
)

// preview says what a deploy of the plan would rename, orphan and hand to a loader. An empty plan stands for the current one.
func (t *term) preview(ctx context.Context, plan events.Plan) (p status.Preview, err error) {
	if err := t.releaseDropped(ctx); err != nil {
		t.Logger.Info("dropped tables cannot be looked for", zap.Error(err))
	}
	err = t.read(func() {
		if len(plan.Nodes) == 0 {
			p.Kept = t.planner.KeptInputs(t.planner.Plan, events.Renames{})
			return
		}
		p.Renames = *t.planner.RenamesOf(plan)
		p.Orphans, p.Kept = t.planner.Orphans(plan, p.Renames), t.planner.KeptInputs(plan, p.Renames)
	})
	return p, err
}

// releaseDropped ends the keeping of inputs for each table that has been dropped since it began. A table that has
// never been made still gets its inputs, unless its loader has taken up another target.
func (t *term) releaseDropped(ctx context.Context) error {
	var all []status.Kept
	if err := t.read(func() { all = t.planner.KeptInputs(t.planner.Plan, events.Renames{}) }); err != nil || len(all) == 0 || t.Lakes == nil {
		return err
	}
	reading, cancel := context.WithTimeout(ctx, compareTimeout)
	defer cancel()
	var tables []assets.Asset
	for _, k := range all {
		tables = append(tables, k.Table)
	}
	absent, err := observer.Absent(reading, t.Lakes, tables)
	for _, k := range all {
		if dropped, isAbsent := absent[k.Table]; err == nil && isAbsent && (dropped > k.Snapshot || k.Retargeted) {
			err = t.logEvent(ctx, events.Event{Released: &events.Released{Table: k.Table}})
		}
	}
	return err
}
