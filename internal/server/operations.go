package server

import (
	"bytes"
	"context"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/servetls"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// signaller is who reloads by a signal, which only the server's own account or root can send.
var signaller = control.Principal{Team: control.DefaultTeam, Name: "SIGHUP", Role: control.Admin}

// fileWatcher is who reloads in a cluster.
var fileWatcher = control.Principal{Team: control.DefaultTeam, Name: "policy-file", Role: control.Admin}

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

// reloadOn reloads the policy at each signal, until ctx ends.
func (c *core) reloadOn(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			_, _ = c.control.ReloadPolicy(signaller) // it is logged and recorded
		}
	}
}

func (c *core) tellSystemd(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		c.options.Log.Warn("could not tell systemd", "state", state, "error", err)
	}
}

// followPolicyFile reloads the policy when its file changes, as Kubernetes has that of a ConfigMap do, until ctx ends.
func (c *core) followPolicyFile(ctx context.Context) {
	file := c.options.Policy.File
	var last, seen []byte
	for ticks := time.Tick(time.Second); file != ""; {
		now, err := os.ReadFile(file)
		// Half of a file that is being written in place can be a valid policy, with fewer limits.
		isSteady := seen != nil && bytes.Equal(now, seen)
		if seen = now; err == nil && isSteady && (last == nil || !bytes.Equal(now, last)) {
			// The first look is against what was loaded, which may be older.
			if loaded, _ := policy.Load(file); last != nil || loaded == nil || loaded.Digest != c.options.Policy.Digest {
				_, err = c.control.ReloadPolicy(fileWatcher) // it is logged and recorded
			}
			if !fault.Is(err, fault.Unavailable) {
				last = now
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
