package dispatcher

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// describeLakes answers `pipeline status` and `ducklake verify`.
func (t *term) describeLakes(ctx context.Context) (lakes map[string]status.Lake, err error) {
	t.awaitComparison(ctx)
	lakes = map[string]status.Lake{}
	err = t.read(func() {
		for _, name := range t.Lakes.Names() {
			status := t.planner.LakeStatus(name)
			status.Fault = t.comparisons.fault(name)
			lakes[name] = status
		}
	})
	return lakes, err
}

// describeNodes blocks the writers of a lake that has a fault.
func (t *term) describeNodes(ctx context.Context, scripts []string) (statuses map[string]status.Node, err error) {
	t.awaitComparison(ctx)
	err = t.read(func() {
		statuses = t.planner.Statuses(scripts, time.Now())
		for _, planned := range t.planner.Plan.Nodes {
			if node, asked := statuses[planned.Path]; asked {
				node.Unreadable = t.objectFaults(planned.Triggers)
				statuses[planned.Path] = node
			}
		}
		for script, node := range statuses {
			if len(node.Running) > 0 && !t.mode().Start {
				node.Stale = append(node.Stale, "its run was cut short, and nothing is running the pipeline")
				statuses[script] = node
			}
		}
		for _, name := range t.Lakes.Names() {
			fault := diagnostic.OneLine(t.comparisons.fault(name))
			if fault == "" {
				continue
			}
			for _, script := range t.planner.WritersOf(name) {
				if node, asked := statuses[script]; asked {
					node.Blocked = append(node.Blocked, fault)
					statuses[script] = node
				}
			}
		}
	})
	return statuses, err
}

func (t *term) describeTriggers(ctx context.Context) (reply leader.Reply, err error) {
	slots, err := t.sources.Slots(ctx)
	if err != nil {
		return reply, err
	}
	described := &leader.Triggers{Sources: t.sources.States(), Slots: slots, Mode: t.mode()}
	err = t.read(func() {
		described.Deployment, described.Files, described.Positions = t.planner.Deployment(), t.planner.Triggers(), sources.Positions(t.planner)
	})
	return leader.Reply{Triggers: described}, err
}

func (t *term) describeFleet() (leader.Reply, error) {
	var loads map[string]status.Load
	if err := t.read(func() { loads = t.planner.LoadByTag() }); err != nil {
		return leader.Reply{}, err
	}
	fleet := &leader.Fleet{Workers: t.workers.present()}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(t.publisher.knownTags(), maps.Keys(loads))))) {
		tag := leader.Tag{Name: name, Load: loads[name]}
		for _, w := range fleet.Workers {
			if serves(w, name) {
				tag.Workers, tag.Slots = tag.Workers+1, tag.Slots+w.Slots
			}
		}
		fleet.Tags = append(fleet.Tags, tag)
	}
	return leader.Reply{Fleet: fleet}, nil
}

// find reads history for workers, which have no connection to it.
func (t *term) find(ctx context.Context, f leader.Find) (reply leader.Reply, err error) {
	if err := t.recorder.flush(ctx); err != nil {
		return reply, err
	}
	switch {
	case f.Request != "":
		reply.Runs, err = t.History.Changed(ctx, f.Request, 0)
	case f.RunningOf != "":
		reply.Runs, err = t.History.List(ctx, history.Filter{Script: f.RunningOf, Status: jobs.StatusRunning})
	default:
		var run jobs.Run
		if run, err = t.History.Find(ctx, f.Run); errors.Is(err, history.ErrNoRun) {
			return reply, nil
		} else if run.ID == f.Run {
			reply.Runs = []jobs.Run{run}
		}
	}
	return reply, err
}
