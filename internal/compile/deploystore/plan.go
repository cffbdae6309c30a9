package deploystore

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Plan is what the planner needs of a deployment. Broken nodes are in it, so
// that a cascade that reaches one fails visibly and keeps its input.
func Plan(d *deploy.Deployment) events.Plan {
	plan := schedulesOf(d)
	for _, path := range slices.Sorted(maps.Keys(d.Scripts)) {
		plan.Nodes = append(plan.Nodes, node(d, d.Scripts[path]))
	}
	plan.Maintenance = !d.Maintenance.Manual
	plan.Nodes = append(plan.Nodes, events.Node{Path: events.MaintenanceScript, Hash: "1", Tag: cmp.Or(d.Maintenance.Tag, jobs.DefaultTag), Stateful: true})
	for _, t := range d.Triggers {
		plan.TriggerFiles = append(plan.TriggerFiles, t.TriggerFile)
	}
	return plan
}

func schedulesOf(d *deploy.Deployment) events.Plan {
	plan := events.Plan{Deployment: d.ID}
	for _, s := range d.Schedules {
		if s.Enabled {
			plan.Schedules = append(plan.Schedules, s.Schedule)
		} else {
			plan.DisabledSchedules = append(plan.DisabledSchedules, s.Schedule)
		}
	}
	return plan
}

// WithDefaults adds a script's default arguments to those that are given.
func WithDefaults(d *deploy.Deployment, script string, given jobs.Args) jobs.Args {
	args := maps.Clone(schedulesOf(d).DefaultArgs(script))
	if len(args) == 0 {
		return given
	}
	maps.Copy(args, given)
	return args
}

func node(d *deploy.Deployment, s *deploy.Script) events.Node {
	a := s.Annotations
	n := events.Node{
		Path: s.Path, Hash: s.Hash, Tag: s.Tag, Retry: a.Retry, Broken: len(s.Errors) > 0,
		Partitioned: a.Partitioned, Limit: s.Limit, Stateful: KeepsState(d, s), NeedsEvent: s.NeedsEvent, ReadsBatches: s.ReadsBatches(),
		Versioned: !s.Unversioned, Streamed: d.IsStreamed(s), RunsTests: s.TestsOf != "", GroupsWebhooks: d.GroupsWebhooks(s),
	}
	n.Text, n.ReadsNoState = d.TextHash(s), !mentions(d, s, stateRead)
	n.LoadsOnlyGlobs = len(s.Errors) == 0 && d.LoadsOnlyGlobs(s)
	n.RenamedFrom, _ = workspace.CutScriptSuffix(a.RenamedFrom)
	if a.Materialize != nil {
		n.Target = a.Materialize.Target
	}
	if s.Node {
		n.Triggers, n.Reads, n.Writes = s.Triggers, slices.Clip(s.Reads), s.Writes
		n.Scans = s.ScannedTables()
		n.JoinsAll, n.Freshness, n.Debounce = a.TriggerAll, a.Freshness.Value, debounces(s)
	}
	for _, test := range d.TestsInWrite(s) {
		if test.To.Name != "" {
			n.Reads = append(n.Reads, test.To.Asset)
		}
	}
	if m := s.Managed(); m != nil {
		n.Managed, n.Replaces, n.MirrorsSource = true, s.Recomputes(), d.IsMirror(s)
		n.Merges, n.Mirrors, n.LastInputWins = m.Strategy.Properties().Upserts, m.Strategy.Properties().Keyed, s.LastInputWins()
		if !n.Broken {
			n.Likeness = d.Provenance(s, "", nil).Likeness()
		}
	}
	return n
}

func debounces(s *deploy.Script) map[assets.Asset]time.Duration {
	windows := map[assets.Asset]time.Duration{}
	for _, trigger := range s.Triggers {
		windows[trigger] = s.Annotations.Debounce.Value
	}
	for _, input := range s.Annotations.On {
		windows[input.Asset] = cmp.Or(input.Debounce.Value, windows[input.Asset])
	}
	maps.DeleteFunc(windows, func(_ assets.Asset, window time.Duration) bool { return window == 0 })
	return windows
}

var (
	stateCall = regexp.MustCompile(`\b(set_state|setState)\b`)
	stateRead = regexp.MustCompile(`\b(get_state|getState|WM_STATE_PATH)`)
)

// KeepsState reports whether a script may set its state. It errs on the side of yes. The planner also knows who has a cursor.
func KeepsState(d *deploy.Deployment, s *deploy.Script) bool { return mentions(d, s, stateCall) }

func mentions(d *deploy.Deployment, s *deploy.Script, call *regexp.Regexp) bool {
	return slices.ContainsFunc(append([]string{s.File}, s.Imports...), func(file string) bool { return call.Match(d.Files[file]) })
}
