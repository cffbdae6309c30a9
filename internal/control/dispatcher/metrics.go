package dispatcher

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// Metrics are a dispatcher's Prometheus series. Only the leader has those of the workspace's state. A nil *Metrics records nothing.
type Metrics struct {
	term                   atomic.Pointer[term]
	runs, quarantined      *prometheus.CounterVec
	runTime, wait, commits *prometheus.HistogramVec
}

// NewMetrics registers the series.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.005, 2.5, 16)}, labels)
	}
	m := &Metrics{
		runs:        prometheus.NewCounterVec(prometheus.CounterOpts{Name: "millrace_runs_total", Help: "Runs that have ended, by status."}, []string{"status"}),
		quarantined: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "millrace_quarantined_rows_total", Help: "Bad rows that runs have set aside."}, []string{"script"}),
		runTime:     histogram("millrace_run_duration_seconds", "From a run's first start to its end.", "tag"),
		wait:        histogram("millrace_queue_wait_seconds", "From a run's queueing to its first start.", "tag"),
		commits:     histogram("millrace_commit_duration_seconds", "A managed write's transaction, with its waits and tries."),
	}
	for _, status := range slices.DeleteFunc(jobs.Statuses(), func(s jobs.Status) bool { return !s.Final() }) {
		m.runs.WithLabelValues(string(status))
	}
	registry.MustRegister(m, m.runs, m.quarantined, m.runTime, m.wait, m.commits)
	return m
}

// setTerm takes nil when the dispatcher stops leading.
func (m *Metrics) setTerm(t *term) {
	if m != nil {
		m.term.Store(t)
	}
}

func (m *Metrics) countRun(r jobs.Run) {
	if m == nil {
		return
	}
	if r.Rows.Quarantined > 0 {
		m.quarantined.WithLabelValues(r.Script).Add(float64(r.Rows.Quarantined - r.Rows.AlreadyQuarantined))
	}
	if m.runs.WithLabelValues(string(r.Status)).Inc(); !r.StartedAt.IsZero() {
		m.runTime.WithLabelValues(r.Tag).Observe(r.FinishedAt.Sub(r.StartedAt).Seconds())
		m.wait.WithLabelValues(r.Tag).Observe(r.StartedAt.Sub(r.QueuedAt).Seconds())
	}
}

func (m *Metrics) countCommit(f *events.Finished) {
	if m != nil && f != nil && f.CommitTime > 0 {
		m.commits.WithLabelValues().Observe(f.CommitTime.Seconds())
	}
}

// Describe implements prometheus.Collector. The series come and go, so it names none.
func (*Metrics) Describe(chan<- *prometheus.Desc) {}

// gauges takes labels as pairs of a name and a value.
type gauges func(name, help string, value float64, labels ...string)

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels ...string) {
		var names, values []string
		for pair := range slices.Chunk(labels, 2) {
			names, values = append(names, pair[0]), append(values, pair[1])
		}
		if metric, err := prometheus.NewConstMetric(prometheus.NewDesc("millrace_"+name, help, names, nil), prometheus.GaugeValue, value, values...); err == nil {
			out <- metric
		}
	}
	t := m.term.Load()
	if gauge("dispatcher_leading", "1 while this dispatcher leads its workspace.", oneIf(t != nil)); t != nil {
		t.gaugeTags(gauge)
		t.gaugeTriggers(gauge)
		t.gaugeScripts(gauge)
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (t *term) gaugeTags(gauge gauges) {
	reply, err := t.describeFleet()
	if err != nil {
		return
	}
	for _, tag := range reply.Fleet.Tags {
		for state, count := range map[string]int{"queued": tag.Queued, "running": tag.Running, "retrying": tag.Retrying} {
			gauge("jobs", "Unfinished runs.", float64(count), "tag", tag.Name, "state", state)
		}
		age := 0.0
		if tag.Queued > 0 {
			age = time.Since(tag.OldestQueued).Seconds()
		}
		gauge("oldest_queued_seconds", "How long the oldest queued attempt has waited.", age, "tag", tag.Name)
		gauge("workers", "Workers that take the tag's jobs.", float64(tag.Workers), "tag", tag.Name)
		gauge("slots", "The slots of those workers.", float64(tag.Slots), "tag", tag.Name)
	}
}

func (t *term) gaugeTriggers(gauge gauges) {
	reply, err := t.describeTriggers(context.Background())
	if err != nil {
		return
	}
	retained := func(name string, status triggers.Status) {
		if status.RetainedBytes != nil {
			gauge("trigger_retained_bytes", "WAL that the source database keeps for the trigger.", float64(*status.RetainedBytes), "trigger", name)
		}
	}
	var deployed []string
	for name, file := range reply.Triggers.Files {
		deployed = append(deployed, file.Source)
		gauge("trigger_waiting_records", "Records in the script's inbox.", float64(file.Records), "trigger", name)
		source, runs := reply.Triggers.Source(file.Source)
		if runs {
			gauge("trigger_up", "1 while a source that should run is connected.", oneIf(source.Connected && source.Faults[name] == nil), "trigger", name)
		}
		if source.Lag != nil {
			gauge("trigger_lag_records", "Records that the source has yet to send.", float64(*source.Lag), "trigger", name)
		}
		if source.LagBytes != nil {
			gauge("trigger_lag_bytes", "Bytes that the source has yet to send.", float64(*source.LagBytes), "trigger", name)
		}
		retained(name, source.Status)
	}
	for _, slot := range sources.FilterRemoved(reply.Triggers.Slots, deployed) {
		retained(slot.Source, slot.Status)
	}
}

func (t *term) gaugeScripts(gauge gauges) {
	var all map[string]planner.ScriptHealth
	if t.read(func() { all = t.planner.ScriptHealth() }) != nil {
		return
	}
	for script, health := range all {
		for _, c := range []events.Condition{events.Failed, events.Blocked, events.Stale} {
			gauge("script_"+string(c), "1 while the script is "+string(c)+".", oneIf(slices.Contains(health.Conditions, c)), "script", script)
		}
		if !health.Succeeded.IsZero() {
			gauge("script_last_success_timestamp_seconds", "When the script last succeeded.", float64(health.Succeeded.UnixMilli())/1000, "script", script)
		}
	}
}
