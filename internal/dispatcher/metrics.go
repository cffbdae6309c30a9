package dispatcher

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/pkg/jobs"
)

// Metrics are a dispatcher's Prometheus series. A nil *Metrics records nothing.
type Metrics struct {
	leading prometheus.Gauge
	runs    *prometheus.CounterVec
}

// NewMetrics registers the series.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	m := &Metrics{
		leading: prometheus.NewGauge(prometheus.GaugeOpts{Name: "millrace_dispatcher_leading", Help: "1 while this dispatcher leads its workspace."}),
		runs:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "millrace_runs_total", Help: "Runs that have ended, by status."}, []string{"status"}),
	}
	registry.MustRegister(m.leading, m.runs)
	return m
}

func (m *Metrics) setLeading(leading bool) {
	switch {
	case m == nil:
	case leading:
		m.leading.Set(1)
	default:
		m.leading.Set(0)
	}
}

func (m *Metrics) countRun(status jobs.Status) {
	if m != nil {
		m.runs.WithLabelValues(string(status)).Inc()
	}
}
