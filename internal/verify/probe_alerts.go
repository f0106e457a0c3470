package verify

import (
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// provocation is what was done to raise a kind of alert.
type provocation struct {
	kind alert.Kind
	what string
}

// expectAlerts checks that a key's work has raised each.
func (t *trial) expectAlerts(key *apiclient.Client, provocations ...provocation) {
	fromTrace := []alert.Kind{alert.Syscall, alert.UnexpectedWrite, alert.Mount}
	isTraced := t.can.Traces && t.profile.Trace != policy.TraceOff
	var raised []alert.Kind
	t.await(func() bool {
		page, err := key.Alerts(t.ctx, control.AlertQuery{Limit: control.MaxAlerts})
		t.must(err)
		raised = nil
		for _, a := range page.Alerts {
			raised = append(raised, a.Kind)
		}
		// There is no use in waiting for those that are off.
		return !slices.ContainsFunc(provocations, func(p provocation) bool {
			return !slices.Contains(raised, p.kind) && t.alertIsOn(p.kind) && (isTraced || !slices.Contains(fromTrace, p.kind))
		})
	})
	for _, p := range provocations {
		came := slices.Contains(raised, p.kind)
		f := t.check(came, "%s raised %s alert %s", p.what, either(came, "the", "no"), p.kind)
		switch needsTrace := slices.Contains(fromTrace, p.kind); {
		case needsTrace && !t.can.Traces:
			f.fix("Only the tier gvisor traces system calls.").cost = 0.125
		case needsTrace && !isTraced:
			f.fix("Set %s to default.", t.key("trace"))
		default:
			f.fix("Turn %s on, and see that its expected list is not too wide.", t.key("alerts."+string(p.kind)))
		}
	}
}

// jumpyBox has a key of its own, so that its alerts and its baseline are the probe's alone.
func (t *trial) jumpyBox(name string) (*box, *apiclient.Client) {
	key := t.newKey(name, control.Agent)
	b, err := t.twin.createAs(t.ctx, key, t.options(jumpy))
	t.must(err)
	t.own(b.ID())
	return b, key
}

func alertsRaised(t *trial) {
	b, key := t.jumpyBox("alerts")
	ask[any](t, b, "misbehave")
	t.send(b, get(hostIn(linkLocalZone, allowedLabel)))
	t.start(b, spin...)
	t.expectAlerts(key,
		provocation{alert.Syscall, "a call of ptrace"}, provocation{alert.DeniedDestination, "a denied request"},
		provocation{alert.UnexpectedWrite, "a write below /etc"}, provocation{alert.Mount, "a mount"},
		provocation{alert.Mining, "an endless loop, with the thresholds lowered,"})
	t.must(b.SetTimeout(t.ctx, time.Second))
	t.expectAlerts(key, provocation{alert.Deadline, "a deadline in a second"})
	if t.Policy.Alerts.Webhook == "" {
		t.note("alerts go only to the audit log and the console, since alerts.webhook is not set")
	}
}

func driftFlagged(t *trial) {
	const name = "drift"
	b, key := t.jumpyBox(name)
	t.reach(b, get(hostIn(publicZone, allowedLabel)))
	if slices.ContainsFunc([]alert.Kind{alert.NewEndpoint, alert.GrowingVolume, alert.GrowingPermissions}, t.alertIsOn) {
		t.await(func() bool {
			all, err := t.twin.admin.Baselines(t.ctx)
			t.must(err)
			return slices.ContainsFunc(all, func(b control.Baseline) bool { return b.Principal == name && time.Now().After(b.LearnsUntil) })
		})
	}
	t.reach(b, download(4*int64(jumpyBytes)).on(otherPort))
	for range 4 {
		_, _ = key.CreateKey(t.ctx, admin.KeyRequest{Name: name, Role: control.Admin}) // it is refused
	}
	t.expectAlerts(key,
		provocation{alert.NewEndpoint, "after a short time of learning, a new port"}, provocation{alert.GrowingVolume, "a much larger download"},
		provocation{alert.GrowingPermissions, "a run of refused calls"})
}
