package admin

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
)

// metricsHandler takes no key, so it shows totals alone: nothing of any one sandbox.
func metricsHandler(c *control.Control) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) { collect(c.Stats(), metrics) }))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func collect(stats node.Stats, metrics chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value int64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("caisson_"+name, help, nil, nil), kind, float64(value))
	}
	emit(prometheus.GaugeValue, "sandboxes_running", "Sandboxes that are running.", int64(stats.Running))
	emit(prometheus.GaugeValue, "sandboxes_hibernating", "Running sandboxes that are on disk until their next call.", int64(stats.Hibernating))
	emit(prometheus.GaugeValue, "sandboxes_capacity", "Sandboxes that may run at once.", int64(stats.Capacity))
	emit(prometheus.GaugeValue, "creates_queued", "Callers that are waiting for a sandbox.", int64(stats.Queued))
	emit(prometheus.GaugeValue, "pool_machines", "Unused machines in all pools.", int64(stats.Pooled))
	emit(prometheus.CounterValue, "pool_hits_total", "Creates that found a machine in its pool.", stats.PoolHits)
	emit(prometheus.CounterValue, "pool_misses_total", "Creates that had to wait for a machine.", stats.PoolMisses)
}
