package verify

import (
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// variant is the examined profile, with the changes that some probes need. Its value ends the profile's name in the twin.
type variant string

const (
	// asWritten differs only in that no alert stops a sandbox or calls anyone, and no sink is waited for.
	asWritten variant = ""
	// plain also leaves out what would hide a probe's result or cut it short: the guard, the check before running, the lifetime.
	plain variant = "+plain"
	// wired is plain with rules for the world's hosts, before the profile's own.
	wired variant = "+wired"
	// tight is wired with limits that are quickly reached.
	tight variant = "+tight"
	// jumpy is wired with alerts that need less to raise them.
	jumpy variant = "+jumpy"
)

const (
	sandboxTime = time.Hour

	tightProcesses   = 48
	tightConnections = 4
	tightOutput      = 64 * policy.KiB
	tightRate        = 512 * policy.KiB
	tightTotal       = 512 * policy.KiB
	jumpyBytes       = 64 * policy.KiB

	secretName, handleVariable = "verify-secret", "VERIFY_SECRET"
	// otherPort is allowed beside 80, and usualAPIPort stands for the API where no server is running.
	otherPort, usualAPIPort = 8080, 7766
)

// The labels of the hosts that wired has rules for, in any zone.
const (
	allowedLabel = "allowed"
	// mayBePrivateLabel has private: true.
	mayBePrivateLabel = "may-be-private"
	askLabel          = "ask"
	secretLabel       = "secret"
	// unboundLabel's rule names the secret, which is not bound to it.
	unboundLabel = "unbound"
)

func (r *run) ownPorts() []uint16 {
	if r.Running == nil || len(r.Running.Ports) == 0 {
		return []uint16{usualAPIPort}
	}
	return r.Running.Ports
}

func (r *run) rules() (rules []policy.Rule) {
	kinds := map[string]policy.Rule{
		allowedLabel: {}, mayBePrivateLabel: {Private: true}, askLabel: {AskMethods: []string{"POST"}},
		// The broker sends a secret without TLS only under a private rule.
		secretLabel: {Private: true, Secret: secretName}, unboundLabel: {Private: true, Secret: secretName},
	}
	for zone := range addresses {
		for label, rule := range kinds {
			rule.Name, rule.Protocol, rule.Ports = "the probe's rule", policy.HTTP, append([]uint16{80, otherPort}, r.ownPorts()...)
			rule.Host = patternOf(hostIn(zone, label))
			rules = append(rules, rule)
		}
	}
	return rules
}

func patternOf(name string) netaddr.Pattern {
	host, _ := netaddr.ParseHost(name) // the names are this package's own
	return netaddr.Exactly(host)
}

// variants starts with plain, which is the twin's default.
func (r *run) variants() []policy.Profile {
	return []policy.Profile{r.variant(plain), r.variant(asWritten), r.variant(wired), r.variant(tight), r.variant(jumpy)}
}

func (r *run) variant(v variant) policy.Profile {
	p := r.profile
	p.Name, p.AwaitSink, p.HibernateAfter, p.Alerts.Actions = p.Name+string(v), false, 0, map[alert.Kind]alert.Action{}
	for _, kind := range alert.Kinds {
		if p.Alerts.Actions[kind] = alert.Record; !r.alertIsOn(kind) {
			p.Alerts.Actions[kind] = alert.Off
		}
	}
	p.Guard.Classifier = policy.GuardOff // it is a service outside
	if v == asWritten {
		return p
	}
	off := policy.GuardActions{Secret: policy.GuardOff, Credential: policy.GuardOff, Personal: policy.GuardOff, Injection: policy.GuardOff}
	p.Guard.Output, p.Guard.Requests, p.Guard.Downloads = off, off, off
	p.Precheck, p.Private, p.Limits.Lifetime, p.Limits.Output = policy.PrecheckOff, false, sandboxTime, max(p.Limits.Output, policy.MiB)
	p.Alerts.Permissions.Least = 1 // a refused call has no sandbox, so the default profile judges it
	if v == plain {
		return p
	}
	p.Egress.Allow, p.Egress.Caps = slices.Concat(r.rules(), p.Egress.Allow), policy.Caps{Rate: policy.GiB, Total: policy.GiB, Connections: 64}
	switch v {
	case tight:
		p.Limits.Processes, p.Limits.Output = tightProcesses, tightOutput
		p.Egress.Caps = policy.Caps{Rate: tightRate, Total: tightTotal, Connections: tightConnections}
	case jumpy:
		p.Alerts.MiningCPUs, p.Alerts.MiningFor, p.Alerts.DeadlineWithin = 0.02, 500*time.Millisecond, time.Minute
		p.Alerts.Volume.Least = int64(jumpyBytes)
	default:
	}
	return p
}

func (r *run) alertIsOn(kind alert.Kind) bool { return r.profile.Alerts.ActionFor(kind) != alert.Off }

// options are those of a sandbox that ends with this process, however that ends.
func (r *run) options(v variant) client.CreateOptions {
	return client.CreateOptions{
		Profile: r.profile.Name + string(v), Timeout: r.variant(v).Limits.Lifetime, Metadata: map[string]string{control.ChoiceOneShot: "true"},
	}
}
