package metrics

import (
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Table is a gauge whose series are replaced all together, so that a scrape never sees half of an update and the
// series of an object that is gone go with it.
type Table struct {
	desc *prometheus.Desc
	rows atomic.Pointer[Rows]
}

// Rows are the series of a Table, by their joined label values.
type Rows map[string]float64

const separator = "\x00"

// Add adds to the series that has these label values.
func (r Rows) Add(value float64, labels ...string) {
	r[strings.Join(labels, separator)] += value
}

func table(name, help string, labels ...string) *Table {
	return register(Definition{name, "gauge", help, labels}, &Table{desc: prometheus.NewDesc(name, help, labels, nil)})
}

// Replace makes these the only series. The caller must not change them afterwards.
func (t *Table) Replace(rows Rows) {
	t.rows.Store(&rows)
}

// Describe implements prometheus.Collector.
func (t *Table) Describe(out chan<- *prometheus.Desc) {
	out <- t.desc
}

// Collect implements prometheus.Collector.
func (t *Table) Collect(out chan<- prometheus.Metric) {
	rows := t.rows.Load()
	if rows == nil {
		return
	}
	for labels, value := range *rows {
		metric, err := prometheus.NewConstMetric(t.desc, prometheus.GaugeValue, value, strings.Split(labels, separator)...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(t.desc, err)
		}
		out <- metric
	}
}
