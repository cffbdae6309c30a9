package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/catalog"
)

const (
	statsEvery   = time.Minute
	statsTimeout = 3 * time.Second
)

var (
	lakeFiles     = prometheus.NewDesc("millrace_lake_files", "The files that a table's newest snapshot reads.", []string{"lake", "table", "kind"}, nil)
	lakeSnapshots = prometheus.NewDesc("millrace_lake_snapshots", "The snapshots that are kept.", []string{"lake"}, nil)
)

// lakeMetrics counts when it is scraped, and at most once a minute.
type lakeMetrics struct {
	*process
	mu      sync.Mutex
	counted time.Time
	series  []prometheus.Metric
}

func (*lakeMetrics) Describe(out chan<- *prometheus.Desc) { out <- lakeFiles; out <- lakeSnapshots }

func (m *lakeMetrics) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.counted) > statsEvery {
		m.count()
	}
	for _, metric := range m.series {
		out <- metric
	}
}

func (m *lakeMetrics) count() {
	ctx, cancel := context.WithTimeout(context.Background(), statsTimeout)
	defer cancel()
	m.series, m.counted = nil, time.Now()
	add := func(desc *prometheus.Desc, value int64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...); err == nil {
			m.series = append(m.series, metric)
		}
	}
	for name := range m.Settings.Lakes {
		// A lake that cannot be read has no series, which is truer than old ones.
		_ = m.Engines.ReadCatalog(ctx, name, func(c *catalog.Catalog) error {
			stats, err := c.Stats(ctx)
			if err != nil {
				return err
			}
			add(lakeSnapshots, stats.Snapshots, name)
			for _, table := range stats.Tables {
				add(lakeFiles, table.DataFiles, name, table.Table.String(), "data")
				add(lakeFiles, table.DeleteFiles, name, table.Table.String(), "delete")
			}
			return nil
		})
	}
}
