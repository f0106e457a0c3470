package admin

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// Metrics returns the handler of /metrics alone.
func Metrics(shared httpio.Door, version string) http.Handler {
	return door{shared, version}.metricsHandler()
}

// metricsHandler takes no key, so it shows totals alone: nothing of any one team or sandbox.
func (d door) metricsHandler() http.Handler {
	state := prometheus.NewRegistry()
	state.MustRegister(prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) { collect(d.Control.Health(), d.version, metrics) }))
	all := prometheus.Gatherers{state}
	if d.Metrics != nil {
		all = append(all, d.Metrics)
	}
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{})
}

func collect(h control.Health, version string, metrics chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("caisson_"+name, help, nil, labels), kind, value)
	}
	gauge := func(name, help string, value int) { emit(prometheus.GaugeValue, name, help, float64(value), nil) }
	counter := func(name, help string, value int64) { emit(prometheus.CounterValue, name, help, float64(value), nil) }
	one := map[bool]int{true: 1}

	emit(prometheus.GaugeValue, "build_info", "The version, as a label.", 1, prometheus.Labels{"version": version})
	gauge("ready", "1 if /readyz answers 200.", one[h.Ready && !h.Draining])
	gauge("draining", "1 while new work is refused.", one[h.Draining])
	// Every front has the same load to tell, so it does that under names which a sum over fronts and workers does not take in.
	scope := ""
	if h.Cluster != nil {
		scope = "cluster_"
		for _, state := range control.WorkerStates {
			emit(prometheus.GaugeValue, "cluster_workers", "Workers, by state.", float64(h.Cluster.Workers[state]), prometheus.Labels{"state": string(state)})
		}
	} else {
		counter("pool_hits_total", "Creates that found a machine in its pool.", h.PoolHits)
		counter("pool_misses_total", "Creates that had to wait for a machine.", h.PoolMisses)
		gauge("approvals_pending", "Actions that wait for a person.", h.Approvals)
	}
	gauge(scope+"sandboxes_running", "Sandboxes that are running.", h.Running)
	gauge(scope+"sandboxes_hibernating", "Running sandboxes that are on disk until their next call.", h.Hibernating)
	gauge(scope+"sandboxes_capacity", "Sandboxes that may run at once.", h.Capacity)
	gauge(scope+"creates_queued", "Callers that are waiting for a sandbox.", h.Queued)
	gauge(scope+"pool_machines", "Unused machines in all pools.", h.Pooled)
	gauge(scope+"pools_full", "1 if the default pools are full.", one[h.Warm])
	if h.Occupancy != nil {
		emit(prometheus.GaugeValue, "sandboxes_utilization", "The share of a worker's places that are taken. It is above 1 while callers wait for one.", *h.Occupancy, nil)
	} else { // most of a cluster's are on no worker
		gauge(scope+"sandboxes_paused", "Sandboxes that are paused.", h.Paused)
	}
	gauge("builds_running", "Builds of templates that run or wait.", h.Builds)
	gauge("audit_failing", "1 if the audit log cannot be written or sealed.", one[h.AuditFailing])
	emit(prometheus.GaugeValue, "audit_lag_seconds", "How long the oldest unsealed record has waited.", h.AuditLag.Seconds(), nil)
	for i, sink := range h.Sinks {
		labels := prometheus.Labels{"sink": strconv.Itoa(i + 1), "kind": sink.Kind}
		emit(prometheus.GaugeValue, "audit_sink_lag_records", "Sealed records that a sink lacks.", float64(max(0, h.AuditRecords-sink.Delivered)), labels)
		emit(prometheus.GaugeValue, "audit_sink_failing", "1 if the last try at a sink failed.", float64(one[sink.Error != ""]), labels)
	}
}
