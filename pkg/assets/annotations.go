package assets

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
)

// Annotations is what the comment lines at the top of a script declare. Only valid lines are in it.
// Every Line counts from 1, and a field named ...Line is 0 when the script has no such line.
type Annotations struct {
	Pipeline bool `json:"pipeline,omitempty"`
	// On holds the `on <uri>` lines, and Events the `on <kind>` lines.
	On      []Input `json:"on,omitempty"`
	Events  []Event `json:"events,omitempty"`
	Mute    []Input `json:"mute,omitempty"`
	MuteAll bool    `json:"mute_all,omitempty"`
	// TriggerAll is set by `trigger all`.
	TriggerAll  bool `json:"trigger_all,omitempty"`
	TriggerLine int  `json:"trigger_line,omitempty"`

	Debounce    Duration     `json:"debounce,omitzero"`
	Freshness   Duration     `json:"freshness,omitzero"`
	Timeout     Duration     `json:"timeout,omitzero"`
	Tag         string       `json:"tag,omitempty"`
	Retry       *Retry       `json:"retry,omitempty"`
	Partitioned *Partitioned `json:"partitioned,omitempty"`

	Materialize *Materialize `json:"materialize,omitempty"`
	DataTests   []DataTest   `json:"data_tests,omitempty"`
	Columns     []Lineage    `json:"columns,omitempty"`
	Measures    []Metric     `json:"measures,omitempty"`
	Dimensions  []Metric     `json:"dimensions,omitempty"`

	// RenamedFrom is the path that the script had before.
	RenamedFrom string `json:"renamed_from,omitempty"`

	MacrosLine int     `json:"macros_line,omitempty"`
	Uses       []Use   `json:"uses,omitempty"`
	Volumes    []Mount `json:"volumes,omitempty"`
}

// Input is an asset named by an `on` or `mute` line.
type Input struct {
	Asset    Asset    `json:"asset"`
	Debounce Duration `json:"debounce,omitzero"`
	Line     int      `json:"line"`
}

// Event is an `on <kind>` line: something other than an asset starts the script.
type Event struct {
	// Kind is one of the On constants.
	Kind string `json:"kind"`
	Line int    `json:"line"`
}

// The kinds of event.
const (
	OnSchedule = "schedule"
	OnWebhook  = "webhook"
	OnUpload   = "data_upload"
	OnEmail    = "email"
	OnKafka    = "kafka"
	OnMQTT     = "mqtt"
	OnAMQP     = "amqp"
	OnNATS     = "nats"
	OnPostgres = "postgres"
	OnMySQL    = "mysql"
	OnSQS      = "sqs"
	OnGCP      = "gcp"
)

// TriggerKinds lists the kinds of event that a .<kind>_trigger.yaml file sets up.
func TriggerKinds() []string {
	return []string{OnEmail, OnKafka, OnMQTT, OnAMQP, OnNATS, OnPostgres, OnMySQL, OnSQS, OnGCP}
}

// Retry says how often a failed run is tried again, and how long it waits first.
type Retry struct {
	// Count is the number of attempts after the first.
	Count int `json:"count"`
	// Delay is the first wait. Each later one is Backoff times as long, up to Max.
	Delay   time.Duration `json:"delay"`
	Backoff float64       `json:"backoff"`
	Max     time.Duration `json:"max"`

	// DelayText, BackoffText and MaxText are as written, and empty where a default applies.
	DelayText   string `json:"delay_text,omitempty"`
	BackoffText string `json:"backoff_text,omitempty"`
	MaxText     string `json:"max_text,omitempty"`
}

// NewRetry returns a policy whose wait starts at delay and doubles up to ten minutes,
// or stays at delay if that is longer.
func NewRetry(count int, delay time.Duration) *Retry {
	return &Retry{Count: count, Delay: delay, Backoff: 2, Max: max(10*time.Minute, delay)}
}

// Partitioned is a `partitioned` line.
type Partitioned struct {
	// Kind is hourly, daily, weekly, monthly or dynamic.
	Kind     string `json:"kind"`
	Timezone string `json:"tz,omitempty"`
	Format   string `json:"format,omitempty"`
	Start    string `json:"start,omitempty"`
	Lookback int    `json:"lookback,omitempty"`
	// Deletes says what becomes of a past partition whose input only lost rows: apply runs it, ignore keeps it, and by default it is stale.
	Deletes string `json:"deletes,omitempty"`
	// Key finds a dynamic partition in the run's arguments.
	Key  string `json:"key,omitempty"`
	Line int    `json:"line"`
}

// Materialize is a `materialize` line.
type Materialize struct {
	Target Asset `json:"target"`
	// Manual is set when the script writes the target itself.
	Manual   bool     `json:"manual,omitempty"`
	Strategy Strategy `json:"strategy"`
	// Keys is set for Merge and History only. A target with {table} has none, since each table has its own.
	Keys    []string `json:"keys,omitempty"`
	OrderBy string   `json:"order_by,omitempty"`
	// Track and CloseDeletes refine History.
	Track        []string `json:"track,omitempty"`
	CloseDeletes bool     `json:"close_deletes,omitempty"`
	// OnSchemaChange is warn, fail, sync, add or ignore, or empty when not given.
	OnSchemaChange string `json:"on_schema_change,omitempty"`
	// Refresh is auto, full or incremental, or empty when not given.
	Refresh string `json:"refresh,omitempty"`
	// Quarantine is the limit of the bad rows that a run sets aside.
	Quarantine Quarantine `json:"quarantine,omitzero"`
	Line       int        `json:"line"`
}

// DataTest is a `data_test` line.
type DataTest struct {
	// Type is unique, not_null, accepted_values, relationships, min_rows or custom.
	Type string `json:"type"`
	// Columns has several entries only for unique.
	Columns []string `json:"columns,omitempty"`
	Values  []string `json:"values,omitempty"`
	To      Column   `json:"to,omitzero"`
	MinRows int      `json:"min_rows,omitempty"`
	// Script is the path of a custom test.
	Script string `json:"script,omitempty"`
	// Warn is set when a violation should not fail the run.
	Warn bool `json:"warn,omitempty"`
	Line int  `json:"line"`
}

// Column is a column of an asset.
type Column struct {
	Asset Asset  `json:"asset"`
	Name  string `json:"name"`
}

// Lineage is a `column` line: the columns that an output column comes from.
type Lineage struct {
	Name string   `json:"name"`
	From []Column `json:"from"`
	Line int      `json:"line"`
}

// Metric is a `measure` or `dimension` line.
type Metric struct {
	Name       string `json:"name"`
	Expression string `json:"expression"`
	// Where is a measure's filter.
	Where string `json:"where,omitempty"`
	Line  int    `json:"line"`
}

// Use is a `use` line, which names a macro library.
type Use struct {
	Script string `json:"script"`
	Line   int    `json:"line"`
}

// Mount is a `volume:` line.
type Mount struct {
	Name     string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
	Line     int    `json:"line"`
}

var (
	durationSyntax = regexp.MustCompile(`^\+?(\d+)([smhd]?)$`)
	durationUnits  = map[string]time.Duration{"": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
)

// ParseDuration reads a positive whole number with an optional unit: s (the default), m, h or d.
func ParseDuration(text string) (time.Duration, error) {
	parts := durationSyntax.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is not a duration, which is a whole number and one of s, m, h and d, such as 90s", text)
	}
	unit := durationUnits[parts[2]]
	count, err := strconv.ParseInt(parts[1], 10, 32)
	if err != nil || count == 0 || count*int64(unit/time.Second) > math.MaxInt32 {
		return 0, fmt.Errorf("the duration %s is out of range: it must be between 1 second and 68 years", text)
	}
	return time.Duration(count) * unit, nil
}

// Duration is a length of time from an annotation. The zero value means that there was none.
type Duration struct {
	Value time.Duration `json:"value"`
	// Text is as written.
	Text string `json:"text"`
	Line int    `json:"line"`
}
