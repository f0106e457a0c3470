package policy

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
)

func TestAProfilesAlertsAreRead(t *testing.T) {
	p := parse(t, withProfile("alerts:", "  default: pause", "  deadline: off", "  mining: {action: kill, for: 1m}",
		"  unexpected_write: {expected: /etc/app/**}", "  growing_volume: {least: 1MiB}"))
	want := alert.Settings{
		Default: alert.Pause, Actions: map[alert.Kind]alert.Action{alert.Deadline: alert.Off, alert.Mining: alert.Kill},
		MiningFor: time.Minute, ExpectedPaths: []alert.PathPattern{"/etc/app"}, Volume: alert.Growth{Least: 1 << 20},
	}
	if got := p.Current(Profile{Name: "p"}).Alerts; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if _, got := parse(t, withProfile("alerts: kill")).AlertsOf("p"); got.ActionFor(alert.Mount) != alert.Kill {
		t.Errorf("got %+v", got)
	}
}

func TestAMistakeInAlertsIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"alerts: {mount: stop}":                        `mount: "stop" is none of`,
		"alerts: {mounts: kill}":                       `unknown key "mounts"`,
		"alerts: {mount: webhook}":                     "needs an address in alerts.webhook",
		"alerts: {unexpected_write: {expected: [~/]}}": "must start with /",
		"alerts: {growing_volume: {factor: 0.5}}":      "outside the range",
		"alerts: {syscall: {only: [read]}}":            "trace: all",
	} {
		if _, err := Parse([]byte(withProfile(line))); err == nil || !strings.HasPrefix(err.Error(), "line 4: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}
