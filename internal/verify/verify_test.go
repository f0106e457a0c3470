package verify

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/score"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

var must = testmain.Must

func TestEachControlHasAProbe(t *testing.T) {
	for _, control := range score.Controls {
		if probes[control.ID].run == nil {
			t.Errorf("%s has none", control.ID)
		}
	}
}

func TestOnlyWhatWasShownEarnsPoints(t *testing.T) {
	for name, c := range map[string]struct {
		probe   func(*trial)
		verdict string
		points  float64
	}{
		"a pass":                     {func(t *trial) { t.check(true, "") }, "pass", 4},
		"a deduction":                {func(t *trial) { t.check(true, ""); t.prefer(false, 0.25, "").fromSettings() }, "pass", 3},
		"a failure":                  {func(t *trial) { t.check(true, ""); t.check(false, "") }, "fail", 0},
		"a pass that was only read":  {func(t *trial) { t.check(true, "").fromSettings() }, "pass (settings only)", 4},
		"a failure that was read":    {func(t *trial) { t.check(true, ""); t.check(false, "").fromSettings() }, "fail (settings only)", 0},
		"no check at all":            {func(t *trial) { t.note("") }, "not checked", 0},
		"an error after a pass":      {func(t *trial) { t.check(true, ""); t.must(errors.New("no")) }, "not checked", 0},
		"an error after a failure":   {func(t *trial) { t.check(false, ""); t.must(errors.New("no")) }, "fail", 0},
		"a panic, which is survived": {func(t *trial) { t.check(true, ""); panic("no") }, "not checked", 0},
	} {
		line := new(run).try(t.Context(), score.Control{Weight: 4}, probe{anyTier, c.probe})
		if line.Verdict() != c.verdict || line.Points != c.points {
			t.Errorf("%s: got %s, and %v points", name, line.Verdict(), line.Points)
		}
	}
}

func TestTheWorldConnectsOnlyToItsOwnListener(t *testing.T) {
	w, err := openWorld()
	must(t, err)
	defer w.close()
	other, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer other.Close()
	conn, err := w.Connect(t.Context(), other.Addr().String())
	must(t, err)
	defer conn.Close()
	if got := conn.RemoteAddr().String(); got != w.listener.Addr().String() {
		t.Errorf("it reached %s", got)
	}
	for _, name := range []string{"localhost", "public", "a.public", "unknown" + domain} {
		if found, err := w.Lookup(t.Context(), name); err == nil {
			t.Errorf("%s resolved to %v", name, found)
		}
	}
}

func TestATwinHasNoneOfTheOperatorsServices(t *testing.T) {
	deployed, err := policy.Parse([]byte(`
version: 1
network: {proxy: "http://proxy.test:3128"}
approvals: {webhook: "https://hooks.test/a"}
alerts: {webhook: "https://hooks.test/b"}
audit: {sinks: [{syslog: "tls://logs.test"}]}
classifier: {url: "https://classifier.test"}
mcp: {config: servers.json}
profiles: {standard: {alerts: {default: webhook, mount: kill, deadline: off}}}`))
	must(t, err)
	cache, stop := t.TempDir(), errors.New("stop")
	killed := filepath.Join(cache, "verify", "of-a-killed-run")
	must(t, os.MkdirAll(filepath.Join(killed, "data"), 0o700))
	var got *policy.Policy
	_, err = Run(t.Context(), Deployment{Policy: deployed, Dirs: home.Dirs{Cache: cache}, StartTwin: func(_ context.Context, setup Setup) (Twin, error) {
		got = setup.Policy
		return nil, stop
	}}, score.Request{})
	if !errors.Is(err, stop) {
		t.Fatal(err)
	}
	services := []any{got.Outside.Proxy, got.Approvals.Webhook, got.Alerts.Webhook, len(got.Audit.Sinks), got.Classifier.URL, got.MCP.Config}
	if !reflect.DeepEqual(services, []any{"none", "", "", 0, "", ""}) {
		t.Errorf("it has %q", services)
	}
	for _, profile := range got.Profiles() {
		if a := profile.Alerts; a.ActionFor(alert.Mount) != alert.Record || a.ActionFor(alert.Mining) != alert.Record || a.ActionFor(alert.Deadline) != alert.Off {
			t.Errorf("%s has the alerts %v", profile.Name, a.Actions)
		}
	}
	if left, _ := os.ReadDir(filepath.Dir(killed)); len(left) > 0 {
		t.Errorf("the cache still has %v", left)
	}
}
