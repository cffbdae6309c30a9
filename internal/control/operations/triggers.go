package operations

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// pauseTimeout is how long a pause waits for its source to store what it has read.
	pauseTimeout = 15 * time.Second
	pausePoll    = 20 * time.Millisecond
)

// Triggers gives the state of each trigger, and of each slot that a removed one has left.
func (s *Service) Triggers(ctx context.Context) (api.Triggers, error) {
	return s.describeTriggers(ctx, nil)
}

// describeTriggers gives the chosen triggers, or with no choice all of them and the slots of removed ones.
func (s *Service) describeTriggers(ctx context.Context, chosen func(deploy.Trigger) bool) (api.Triggers, error) {
	list := api.Triggers{Triggers: []api.Trigger{}}
	reply, err := s.call(ctx, leader.Call{Triggers: true})
	if err != nil || reply.Triggers.Deployment == "" {
		return list, err
	}
	d, err := s.Deployments.Load(ctx, reply.Triggers.Deployment)
	if err != nil {
		return list, err
	}
	for _, t := range d.Triggers {
		if chosen == nil || chosen(t) {
			list.Triggers = append(list.Triggers, describeTrigger(d, t, reply.Triggers))
		}
	}
	if chosen == nil {
		for _, slot := range removedSlots(d, reply.Triggers) {
			list.Triggers = append(list.Triggers, describeRemovedSlot(slot))
		}
	}
	return list, nil
}

func describeTrigger(d *deploy.Deployment, t deploy.Trigger, known *leader.Triggers) api.Trigger {
	source, _ := known.Source(t.Source)
	file, source := known.Files[t.Name], source.For(t.Name)
	described := api.Trigger{
		Path: t.Path, Kind: t.Kind, Script: t.Script, Waiting: file.Records, Warnings: append([]string{}, source.Warnings...),
		Position: source.Position, Lag: source.Lag, LagBytes: source.LagBytes, RetainedBytes: source.RetainedBytes,
	}
	_, _, described.Slot = kinds.SlotOf(t.Source)
	described.State, described.Reason = stateOf(d, t, known)
	described.Tables = describeTables(d, t, file)
	switch described.State {
	case api.TriggerNeedsResync:
		described.Actions = []diagnostic.Action{diagnostic.Resync.On(t.Name)}
	case api.TriggerBlocked:
		if described.Actions = []diagnostic.Action{diagnostic.Retry.On(file.BlockedBy.ID), diagnostic.Skip.On(file.BlockedBy.ID)}; awaitsCopy(file.BlockedBy) {
			described.Actions = []diagnostic.Action{file.BlockedBy.Failure.Action}
		} else if file.BlockedBy.NoSkip {
			described.Actions = described.Actions[:1]
		}
	}
	if source.Error != "" {
		described.LastError, described.LastErrorAt = source.Error, &source.ErrorAt
	}
	if blocking := file.BlockedBy; blocking != nil {
		if described.BlockedBy = blocking.ID; blocking.Failure != nil && (source.Connected || source.Error == "") {
			described.LastError, described.LastErrorAt = blocking.Failure.Error(), &blocking.FinishedAt
		}
	}
	for _, notice := range file.Notices {
		described.Warnings = append(described.Warnings, notice.At.Format(time.RFC3339)+" "+notice.Text)
	}
	if warning := whileStopped(t); warning != nil && (described.State == api.TriggerPaused || described.State == api.TriggerDisabled) {
		described.Warnings = append(described.Warnings, warning.Error())
	}
	return described
}

func stateOf(d *deploy.Deployment, t deploy.Trigger, known *leader.Triggers) (api.TriggerState, string) {
	file := known.Files[t.Name]
	source, runs := known.Sources[t.Source]
	source = source.For(t.Name)
	pausedBy := slices.IndexFunc(d.Triggers, func(other deploy.Trigger) bool {
		return other.Enabled && other.Source == t.Source && known.Files[other.Name].Paused
	})
	switch {
	case !t.Enabled:
		return api.TriggerDisabled, t.File + " disables it"
	case pausedBy >= 0 && runs:
		return api.TriggerPausing, "it is storing what it has read"
	case file.Paused:
		return api.TriggerPaused, ""
	case pausedBy >= 0:
		return api.TriggerPaused, "it shares its connection with " + d.Triggers[pausedBy].Path + ", which is paused"
	case source.NeedsResync:
		return api.TriggerNeedsResync, "run " + diagnostic.Resync.On(t.Path).String()
	case file.Resync != nil && !file.Resync.Requested && !runs:
		return api.TriggerNeedsResync, file.Resync.Detail
	case awaitsCopy(file.BlockedBy):
		return api.TriggerBlocked, "run " + file.BlockedBy.Failure.Action.String()
	case file.BlockedBy != nil && file.BlockedBy.NoSkip:
		return api.TriggerBlocked, fmt.Sprintf("correct the row in the source, fix the script, or run %s", diagnostic.Retry.On(fmt.Sprintf("%.8s", file.BlockedBy.ID)))
	case file.BlockedBy != nil:
		run := fmt.Sprintf("%.8s", file.BlockedBy.ID)
		return api.TriggerBlocked, fmt.Sprintf("fix the script, or run %s or %s", diagnostic.Retry.On(run), diagnostic.Skip.On(run))
	case !known.Mode.Schedules || !runs && !strings.HasPrefix(t.Script, known.Mode.Prefix):
		return api.TriggerStopped, "`millrace pipeline dev` runs it"
	case source.RemoteHost != "":
		return api.TriggerStopped, source.RemoteHost + " is not on this machine; `millrace pipeline dev --live` reads from it"
	case !source.Connected && source.Error != "":
		return api.TriggerFailing, "it keeps trying to connect"
	case file.Full:
		return api.TriggerBackpressure, "it waits for its script to catch up"
	case !source.Connected && kinds.All[t.Kind].Open != nil:
		return api.TriggerConnecting, ""
	}
	return api.TriggerRunning, source.Activity
}

// awaitsCopy reports whether a run, which may be nil, blocks a mirror with a failure that only a resync mends.
func awaitsCopy(blocking *jobs.Run) bool {
	return blocking != nil && blocking.NoSkip && blocking.Failure != nil && blocking.Failure.Action.Kind == diagnostic.Resync
}

func whileStopped(t deploy.Trigger) *diagnostic.Diagnostic {
	if kind, _, slot := kinds.SlotOf(t.Source); kind != "" {
		return kinds.All[kind].Slots.WhileStopped(slot)
	}
	return nil
}

// abandonedSources warns of each source that a deploy stops, and for which its system goes on keeping data.
func abandonedSources(before, after *deploy.Deployment, renames events.Renames) (warnings []diagnostic.Diagnostic) {
	for _, t := range before.Triggers {
		goesOn := slices.ContainsFunc(after.Triggers, func(next deploy.Trigger) bool {
			_, _, slot := kinds.SlotOf(t.Source)
			return next.Enabled && (next.Source == t.Source || next.Name == renames.Trigger(t.Name) && strings.HasSuffix(next.Source, ":"+slot))
		})
		if warning := whileStopped(t); t.Enabled && !goesOn && warning != nil {
			warning.File, warning.Severity, warning.Message = t.File, diagnostic.Warning, "the trigger is stopped: "+warning.Message
			warnings = append(warnings, *warning)
		}
	}
	return warnings
}

// ControlTrigger pauses, resumes or resyncs a trigger, and returns those that this affects.
func (s *Service) ControlTrigger(ctx context.Context, request api.TriggerActionRequest) (api.Triggers, error) {
	d, err := s.Current(ctx)
	if err != nil {
		return api.Triggers{}, err
	}
	found, err := d.FindTriggers(request.Trigger)
	if err != nil {
		return api.Triggers{}, diagnostic.NotFound.Wrap(err)
	}
	for _, t := range found {
		if request.Action == events.ResyncFromStart && !kinds.All[t.Kind].CanReplay(t.Spec) {
			return api.Triggers{}, diagnostic.Conflict.Errorf("%s cannot be read from the start, as only Kafka and JetStream can", t.Name).WithFix("leave out --from-start")
		}
	}
	if request.Table != "" {
		if found, request.Table, err = s.findTableToResync(ctx, d, found, request); err != nil {
			return api.Triggers{}, err
		}
	}
	if request.Action == events.Resync {
		// A drop that was noticed after the copy would look as if it came after it.
		_ = s.observe(ctx) // A resync needs no catalog.
	}
	id := cmp.Or(request.ID, uuid.NewString())
	for _, t := range found {
		if err := s.submit(ctx, events.Event{TriggerAction: &events.TriggerAction{ID: id + ":" + t.Name, Trigger: t.Name, Action: request.Action, Table: request.Table}}); err != nil {
			return api.Triggers{}, err
		}
	}
	affected := func(t deploy.Trigger) bool {
		return slices.ContainsFunc(found, func(one deploy.Trigger) bool {
			return one.Name == t.Name || one.Source == t.Source && request.Action != events.Resync
		})
	}
	for deadline := time.Now().Add(pauseTimeout); ; time.Sleep(pausePoll) {
		list, err := s.describeTriggers(ctx, affected)
		if err != nil || time.Now().After(deadline) || !slices.ContainsFunc(list.Triggers, func(t api.Trigger) bool { return t.State == api.TriggerPausing }) {
			return list, err
		}
	}
}
