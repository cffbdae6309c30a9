package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// arguments are the run's, with references resolved and the trigger described as Windmill does.
func (a *attempt) arguments(ctx context.Context) (jobs.Args, error) {
	args := jobs.Args{}
	maps.Copy(args, a.Args)
	for name, value := range args {
		if !a.isFromSchedule(name, value) {
			continue
		}
		resolved, err := a.session.Values.Resolve(ctx, value)
		if err != nil {
			return nil, fmt.Errorf("argument %s: %w", name, err)
		}
		args[name] = resolved
	}
	partition, err := a.partitionArgument()
	if err != nil {
		return nil, err
	}
	if partition != nil && (a.script.Annotations.Partitioned != nil || args["partition"] == nil) {
		args["partition"] = partition
	}
	if t := a.Trigger; t != nil && args["trigger"] == nil {
		trigger, err := json.Marshal(map[string]any{
			"kind": "asset", "asset_kind": t.Asset.Kind, "asset_path": t.Asset.Path,
			"producer_path": t.Producer, "producer_job_id": t.Run, "chain": strings.Fields(t.Producer), "partition": partition,
		})
		if err != nil {
			return nil, err
		}
		args["trigger"] = trigger
	}
	return args, nil
}

// partitionArgument is nil if the run has no partition, which a partitioned script cannot do without.
func (a *attempt) partitionArgument() (json.RawMessage, error) {
	if p := a.script.Annotations.Partitioned; p != nil {
		err := assets.ErrNoKey
		if a.Partition != "" {
			err = p.CheckKey(a.Partition)
		}
		if err != nil {
			return nil, diagnostic.ScriptError.New(err.Error()).WithFile(a.script.File).WithLine(p.Line).WithFix("run it with --partition, or have a partitioned script trigger it").WithoutRetry()
		}
	}
	if a.Partition == "" {
		return nil, nil
	}
	return json.Marshal(a.Partition)
}

// isFromSchedule reports whether a schedule of the script holds this very argument. Any
// other may have come from outside, and must not be able to name a secret.
func (a *attempt) isFromSchedule(name string, value json.RawMessage) bool {
	holds := func(script string, args jobs.Args) bool {
		var authored, given any
		return script == a.Script && json.Unmarshal(args[name], &authored) == nil && json.Unmarshal(value, &given) == nil && reflect.DeepEqual(authored, given)
	}
	for _, schedule := range a.deployment.Schedules {
		if holds(schedule.Script, schedule.Args) || slices.ContainsFunc(schedule.Handlers(), func(h *events.Handler) bool { return holds(h.Script, h.Args) }) {
			return true
		}
	}
	return false
}

// environment holds the variables that the Windmill clients and users' code read.
func (a *attempt) environment() map[string]string {
	scheduledFor := a.ScheduledFor
	if scheduledFor.IsZero() {
		scheduledFor = a.QueuedAt
	}
	base := "http://" + a.API.Address()
	env := map[string]string{
		"BASE_INTERNAL_URL": base, "WM_BASE_URL": base, "WM_TOKEN": a.session.Token,
		"WM_WORKSPACE": a.Storage.Settings.Workspace, "WM_ROOT_WORKSPACE": a.Storage.Settings.Workspace,
		"WM_JOB_ID": a.Run, "WM_ROOT_JOB_ID": a.Run, "WM_JOB_PATH": a.Script, "WM_STATE_PATH": a.session.StatePath,
		"WM_SCHEDULED_FOR": scheduledFor.UTC().Format(time.RFC3339), "WM_SCHEDULE_PATH": a.Schedule,
		"WM_USERNAME": "millrace", "WM_PERMISSIONED_AS": "u/millrace", "WM_WORKER_GROUP": a.script.Tag,
		"WM_PIPELINE": strconv.FormatBool(a.script.Node),
	}
	for _, unused := range []string{
		"WM_EMAIL", "WM_END_USER_EMAIL", "WM_FLOW_JOB_ID", "WM_ROOT_FLOW_JOB_ID", "WM_FLOW_PATH", "WM_FLOW_STEP_ID",
		"WM_OBJECT_PATH", "WM_RUNNABLE_ID", "WM_TESTED_RUNNABLE",
	} {
		env[unused] = ""
	}
	return env
}
