package events

import (
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Plan is the part of a deployment that decides when scripts run.
type Plan struct {
	Deployment   string        `json:"deployment"`
	Nodes        []Node        `json:"nodes"`
	Schedules    []Schedule    `json:"schedules,omitempty"`
	TriggerFiles []TriggerFile `json:"feeds,omitempty"`
	// DisabledSchedules start nothing, and count only for DefaultArgs.
	DisabledSchedules []Schedule `json:"disabled_schedules,omitempty"`
	// Maintenance has the planner start MaintenanceScript whenever it is due.
	Maintenance bool `json:"upkeep,omitempty"`
}

// DefaultArgs are the arguments of a run that no schedule started: those of the script's first schedule, an enabled one if there is one.
func (p Plan) DefaultArgs(script string) jobs.Args {
	for _, schedule := range slices.Concat(p.Schedules, p.DisabledSchedules) {
		if schedule.Script == script {
			return schedule.Args
		}
	}
	return nil
}

// Writes lists what the nodes are known to write.
func (p Plan) Writes() (writes []assets.Asset) {
	for _, n := range p.Nodes {
		writes = append(writes, n.Writes...)
	}
	return writes
}

// Node is a script as the planner sees it.
type Node struct {
	Path  string        `json:"path"`
	Hash  string        `json:"hash"`
	Tag   string        `json:"tag"`
	Retry *assets.Retry `json:"retry,omitempty"`
	// Text is a hash of the script's own text, Target the table of its materialize line, and RenamedFrom the path in that line.
	Text        string       `json:"text,omitempty"`
	Target      assets.Asset `json:"target,omitzero"`
	RenamedFrom string       `json:"renamed_from,omitempty"`
	// Triggers make the node due. Reads only order it after their producers.
	Triggers    []assets.Asset      `json:"triggers,omitempty"`
	Reads       []assets.Asset      `json:"reads,omitempty"`
	Writes      []assets.Asset      `json:"writes,omitempty"`
	Partitioned *assets.Partitioned `json:"partitioned,omitempty"`
	// Scans are the tables whose changed rows decide which partitions are out of date.
	Scans []assets.Asset `json:"scans,omitempty"`
	// JoinsAll holds the node back until every trigger exists.
	JoinsAll bool `json:"joins_all,omitempty"`
	// Debounce is how long each trigger must go without a change before the node runs.
	Debounce map[assets.Asset]time.Duration `json:"debounce,omitempty"`
	// Freshness is the age of its last success at which the node runs again.
	Freshness time.Duration `json:"freshness,omitempty"`
	Limit     Limit         `json:"limit,omitzero"`
	// Stateful scripts never overlap themselves, and Managed ones never on one partition.
	Stateful bool `json:"stateful,omitempty"`
	Managed  bool `json:"managed,omitempty"`
	// LoadsOnlyGlobs is set for a loader of globs whose rows come from no key that it follows.
	LoadsOnlyGlobs bool `json:"loads_only_globs,omitempty"`
	// ReadsNoState is set for a script that is not seen to read its state, so that clearing that may not make it start again.
	ReadsNoState bool `json:"reads_no_state,omitempty"`
	// NeedsEvent is set when the script cannot run without an event's arguments.
	NeedsEvent bool `json:"needs_event,omitempty"`
	// Streamed is set when a trigger or a webhook feeds the script.
	Streamed bool `json:"streamed,omitempty"`
	// Versioned is set when all that the script reads has a version, so that a later run can give what an earlier one did.
	Versioned bool `json:"versioned,omitempty"`
	// Broken is set when the script has errors, so its inferred reads and writes may be wrong.
	Broken bool `json:"broken,omitempty"`
	// Replaces is set when each run rebuilds the whole table, so that a later
	// version of an object supersedes an earlier one that failed.
	Replaces bool `json:"replaces,omitempty"`
	// Merges is set when the script upserts by key=. Mirrors is also set for SCD type 2: the table then follows its source, so a full copy supersedes earlier batches.
	Merges  bool `json:"merges,omitempty"`
	Mirrors bool `json:"mirrors,omitempty"`
	// LastInputWins is set when an old input would overwrite the rows of a newer one, and loading that again mends them.
	LastInputWins bool `json:"last_input_wins,omitempty"`
	// MirrorsSource is set if the script Mirrors, and a CDC trigger feeds it.
	MirrorsSource bool `json:"mirrors_source,omitempty"`
	// RunsTests is set for a node of deferred tests, which any run of its inputs' scripts makes due.
	RunsTests bool `json:"runs_tests,omitempty"`
	// ReadsBatches is set when one run can take several batches of a trigger.
	ReadsBatches bool `json:"reads_batches,omitempty"`
	// GroupsWebhooks is set when one run can load several webhooks, if the query proves to allow that.
	GroupsWebhooks bool `json:"groups_webhooks,omitempty"`
	// Likeness is that of the script's provenance, by which it is recognised with another path and target.
	Likeness [2]string `json:"likeness,omitzero"`
}

// Limit allows Count runs at once among all scripts with the same Key. A run counts until Window after its end.
type Limit struct {
	// Key may hold $args[name].
	Key    string        `json:"key"`
	Count  int           `json:"count"`
	Window time.Duration `json:"window,omitempty"`
}

// Schedule starts a script at the times of a cron line.
type Schedule struct {
	Path        string    `json:"path"`
	Script      string    `json:"script"`
	Cron        string    `json:"cron"`
	Timezone    string    `json:"timezone"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
	Args        jobs.Args `json:"args,omitempty"`
	// Tag and Retry, when set, replace the script's.
	Tag   string        `json:"tag,omitempty"`
	Retry *assets.Retry `json:"retry,omitempty"`
	// NoOverlap drops a tick that comes while the schedule's last run goes on.
	NoOverlap  bool     `json:"no_overlap,omitempty"`
	OnFailure  *Handler `json:"on_failure,omitempty"`
	OnRecovery *Handler `json:"on_recovery,omitempty"`
	OnSuccess  *Handler `json:"on_success,omitempty"`
}

// Handler is a script that is told how a schedule's runs end.
type Handler struct {
	Script string    `json:"script"`
	Args   jobs.Args `json:"args,omitempty"`
	// Times is how many runs in a row must have ended that way. With Exact, more do not count.
	Times int  `json:"times"`
	Exact bool `json:"exact,omitempty"`
}

// MaintenanceScript is the path of the runs that maintain the lakes. No file can have it.
const MaintenanceScript = "millrace/upkeep"

// The arguments of such a run.
const (
	MaintenanceLake  = "lake"
	MaintenanceDepth = "depth"
)

// The depths. A quick run only compacts, and removes the files that earlier runs scheduled for deletion.
const (
	MaintenanceQuick    = "quick"
	MaintenanceFull     = "full"
	MaintenanceThorough = "thorough"
)

// MaintenanceDue starts a run of MaintenanceScript.
type MaintenanceDue struct {
	Full bool `json:"full,omitempty"`
}
