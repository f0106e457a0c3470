package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caisson-sandbox/caisson/internal/servetls"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// startTelemetry goes on without traces if their settings are wrong, as OpenTelemetry asks of any program.
func startTelemetry(options Options) (_ telemetry.Requests, stop func()) {
	tracer, stop, err := telemetry.StartTraces(options.Version, options.Log)
	if err != nil {
		options.Log.Error("traces are off", "error", err)
	}
	return telemetry.Requests{Metrics: telemetry.NewMetrics(), Tracer: tracer, Log: options.Log}, stop
}

func watchExpiry(metrics *telemetry.Metrics, listener string, c *servetls.Certificate) {
	if c != nil {
		metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "caisson_certificate_expiry_timestamp_seconds", Help: "When a listener's certificate expires.",
			ConstLabels: prometheus.Labels{"listener": listener},
		}, func() float64 { return float64(c.Current().Leaf.NotAfter.Unix()) }))
	}
}
