package telemetry

import (
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/caisson-sandbox/caisson/internal/audit"
)

// Metrics are a server's counters. Most are counted from its audit events, so the two agree.
type Metrics struct {
	*prometheus.Registry

	requests *prometheus.CounterVec
	latency  *prometheus.HistogramVec
	inFlight prometheus.Gauge

	events, ends, egressBytes, approvals, alerts, findings, reloads *prometheus.CounterVec
	denials                                                         prometheus.Counter
	reloadFailing                                                   prometheus.Gauge
	// byAction has the counters that an event only adds one to.
	byAction map[string]prometheus.Counter
}

// NewMetrics starts them at zero.
func NewMetrics() *Metrics {
	m := &Metrics{Registry: prometheus.NewRegistry()}
	m.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	register := promauto.With(prometheus.WrapRegistererWithPrefix("caisson_", m.Registry))
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return register.NewCounterVec(prometheus.CounterOpts{Name: name + "_total", Help: help}, labels)
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }

	m.requests = counters("http_requests", "Requests that have ended.", "method", "route", "code")
	m.latency = register.NewHistogramVec(prometheus.HistogramOpts{
		Name: "http_request_duration_seconds", Help: "The time to the end of an answer, which for a command or a cell is its whole run.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120},
	}, []string{"method", "route"})
	m.inFlight = register.NewGauge(prometheus.GaugeOpts{Name: "http_requests_in_flight", Help: "Requests that are being answered."})
	m.events = counters("audit_events", "Events given to the audit log, by action.", "action")
	m.ends = counters("sandbox_ends", "Sandboxes that have ended, by cause.", "cause")
	m.egressBytes = counters("egress_bytes", "Bytes that sandboxes' connections carried, counted as each closes.", "direction")
	m.denials = counter("egress_denials", "Lookups, connections and requests of sandboxes that were refused.")
	m.approvals = counters("approvals", "Held actions that no longer wait, by outcome.", "outcome")
	m.alerts = counters("alerts", "Alerts that were raised, less repeats.", "kind", "action")
	m.findings = counters("guard_findings", "What the guard has found.", "kind", "action")
	m.reloads = counters("policy_reloads", "Reloads of the policy, by result.", "result")
	m.reloadFailing = register.NewGauge(prometheus.GaugeOpts{Name: "policy_reload_failing", Help: "1 if the last reload failed."})
	m.byAction = map[string]prometheus.Counter{
		"sandbox.create":       counter("creates", "Creates and forks that were admitted."),
		"sandbox.failed":       counter("creates_failed", "Those of them that gave no sandbox."),
		"sandbox.refused":      counter("creates_refused", "Creates that were not admitted."),
		"egress.connect":       counter("egress_connections", "Connections of sandboxes that were allowed."),
		"egress.request":       counter("egress_requests", "HTTP requests of sandboxes that were read and allowed."),
		"access.denied":        counter("access_denials", "Calls that a key's role did not allow."),
		"approval.expire":      m.approvals.WithLabelValues("expired"),
		"approval.withdraw":    m.approvals.WithLabelValues("withdrawn"),
		"policy.reload":        m.reloads.WithLabelValues("ok"),
		"policy.reload_failed": m.reloads.WithLabelValues("error"),
	}
	// So that a rate sees the first of each.
	m.approvals.WithLabelValues("approved")
	m.approvals.WithLabelValues("denied")
	for _, cause := range []string{"killed", "time", "memory", "crashed", "lost"} {
		m.ends.WithLabelValues(cause)
	}
	return m
}

func (m *Metrics) countRequest(method, route string, status int, took time.Duration) {
	code := strconv.Itoa(status)
	if route == portRoute && status != statusAbandoned {
		code = code[:1] + "xx" // a guest chooses it
	}
	m.requests.WithLabelValues(method, route, code).Inc()
	if status != http.StatusSwitchingProtocols {
		m.latency.WithLabelValues(method, route).Observe(took.Seconds())
	}
}

// Count takes an audit event. Its labels are only words of Caisson's own: an action, a cause or a kind.
func (m *Metrics) Count(event audit.Event) {
	m.events.WithLabelValues(event.Action).Inc()
	if counter := m.byAction[event.Action]; counter != nil {
		counter.Inc()
	}
	word := func(key string) string { return fmt.Sprint(event.Details[key]) }
	switch details := event.Details; event.Action {
	case "sandbox.end":
		class, _, _ := strings.Cut(word("cause"), ":")
		m.ends.WithLabelValues(class).Inc()
	case "egress.close":
		m.egressBytes.WithLabelValues("sent").Add(amount(details["sent"]))
		m.egressBytes.WithLabelValues("received").Add(amount(details["received"]))
	case "egress.denied":
		m.denials.Inc()
	case "egress.flood":
		m.denials.Add(amount(details["denialsNotLogged"]))
	case "approval.answer":
		m.approvals.WithLabelValues(map[bool]string{true: "approved", false: "denied"}[details["approve"] == true]).Inc()
	case "alert.raised":
		m.alerts.WithLabelValues(word("kind"), word("action")).Inc()
	case "guard.finding":
		m.findings.WithLabelValues(word("kind"), word("action")).Add(max(1, amount(details["count"])))
	case "policy.reload":
		m.reloadFailing.Set(0)
	case "policy.reload_failed":
		m.reloadFailing.Set(1)
	}
}

// amount is never negative, which would make a counter panic.
func amount(detail any) float64 {
	if value := reflect.ValueOf(detail); value.CanInt() {
		return float64(max(0, value.Int()))
	}
	return 0
}
