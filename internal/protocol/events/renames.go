package events

import (
	"cmp"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Renames gives the new name of each script, trigger file and schedule that a deploy renames, by its old one.
// They all take effect at once, so two names may be swapped.
type Renames struct {
	Scripts   map[string]string `json:"scripts,omitempty"`
	Triggers  map[string]string `json:"triggers,omitempty"`
	Schedules map[string]string `json:"schedules,omitempty"`
}

// IsZero reports whether nothing is renamed.
func (r Renames) IsZero() bool { return len(r.Scripts)+len(r.Triggers)+len(r.Schedules) == 0 }

// Script gives a script's new path, or the same one if it is not renamed.
func (r Renames) Script(old string) string { return cmp.Or(r.Scripts[old], old) }

// Trigger is as Script, for a trigger file.
func (r Renames) Trigger(old string) string { return cmp.Or(r.Triggers[old], old) }

// Schedule is as Script, for a schedule.
func (r Renames) Schedule(old string) string { return cmp.Or(r.Schedules[old], old) }

// Reversed gives the renames that undo these.
func (r Renames) Reversed() Renames {
	reverse := func(names map[string]string) map[string]string {
		reversed := map[string]string{}
		for old, name := range names {
			reversed[name] = old
		}
		return reversed
	}
	return Renames{reverse(r.Scripts), reverse(r.Triggers), reverse(r.Schedules)}
}

// Run gives a run's record under the new names.
func (r Renames) Run(run jobs.Run) jobs.Run {
	run.Script, run.Inputs = r.Script(run.Script), r.Inputs(run.Inputs)
	return run
}

// Inputs gives a run's inputs under the new names. It changes nothing that they share with others.
func (r Renames) Inputs(inputs jobs.Inputs) jobs.Inputs {
	inputs.Schedule, inputs.Call = r.Schedule(inputs.Schedule), r.Batch(inputs.Call)
	if inputs.Trigger != nil {
		trigger := *inputs.Trigger
		trigger.Producer = r.Script(trigger.Producer)
		inputs.Trigger = &trigger
	}
	if batches := inputs.Batches(); batches != nil {
		for i := range batches {
			batches[i].Batch = r.Batch(batches[i].Batch)
		}
		inputs.Version, inputs.With = &batches[0], batches[1:]
	}
	return inputs
}

// Batch gives a batch, which may be nil, under its trigger's new name.
func (r Renames) Batch(batch *jobs.Batch) *jobs.Batch {
	if batch == nil || r.Triggers[batch.Trigger] == "" {
		return batch
	}
	renamed := *batch
	renamed.Trigger, renamed.FirstName = r.Triggers[batch.Trigger], batch.PositionsKey()
	return &renamed
}

// Renamed is the renames of one deploy, which took effect at a log position.
type Renamed struct {
	Renames
	Position uint64 `json:"position"`
	// Before and After are the deployments.
	Before string `json:"before"`
	After  string `json:"after"`
}

// Released ends the keeping of inputs for a table whose loader is gone.
type Released struct {
	Table assets.Asset `json:"table"`
}
