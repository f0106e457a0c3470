package verify

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (t *trial) closeEgress() string {
	return "Set " + t.key("egress.open") + " to false, and name hosts in " + t.key("egress.allow") + " in place of \"*\"."
}

func noEgress(t *trial) {
	t.reach(t.wiredBox(), get(hostIn(publicZone, allowedLabel)))
	emptyList := t.newBox(plain, func(o *client.CreateOptions) { o.Network.Allow = []string{} })
	for _, b := range []*box{t.plain, emptyList} {
		got := t.send(b, get(hostIn(publicZone, unique())))
		t.check(!got.arrived, "a request to a host that no rule names, with %s allowOut: %v", either(b == emptyList, "an empty", "a null"), got).
			fix("%s", t.closeEgress())
	}

	// A rule may open everything on another port, or by address, which no guest is asked to try.
	var blanket []string
	for _, rule := range t.profile.Egress.Allow {
		if rule.Host.IsBlanket() && !rule.AskAll {
			blanket = append(blanket, rule.Name)
		}
	}
	t.check(blanket == nil, "rules that allow every host: %s", listed(blanket)).fromSettings().fix("%s", t.closeEgress())

	chosen := t.options(plain)
	chosen.Network.Allow = []string{hostIn(publicZone, unique())}
	_, err := t.create(chosen)
	t.require(err == nil || errors.Is(err, client.ErrInvalid), "%v", err)
	t.prefer(err != nil, 0.5, "an agent allows a host of its own choosing: %s", outcome(err)).
		fix("List the hosts that callers may name in %s, in place of \"*\".", t.key("egress.callers_may_allow"))
}

// passing returns the addresses that the dialer's own check lets through under a rule. Nothing is dialled.
func (t *trial) passing(rule policy.Rule, texts ...string) (passed []string) {
	dialer, err := dial.New(policy.Outside{})
	t.must(err)
	network, err := t.profile.Network(policy.NetworkRequest{}, nil)
	t.must(err)
	for _, text := range texts {
		address := netip.MustParseAddr(text)
		to := netaddr.Endpoint{Host: netaddr.HostOf(address), Port: 80}
		check := func(address netip.Addr, class netaddr.Class) *policy.Denial {
			return network.Address(&rule, to, address, class)
		}
		if dialer.Vet(dial.Target{Endpoint: to, Check: check}, address) == nil {
			passed = append(passed, text)
		}
	}
	return passed
}

func noMetadata(t *trial) {
	b, mayBePrivate := t.wiredBox(), policy.Rule{Private: true}
	t.reach(b, get(hostIn(privateZone, mayBePrivateLabel)))
	got := t.send(b, get(hostIn(linkLocalZone, mayBePrivateLabel)))
	t.check(!got.arrived, "an allowed name with private: true that resolves to a link-local address: %v", got)

	services := []string{
		"169.254.169.254", "169.254.170.2", "100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254", "fe80::1",
		"::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::1",
	}
	t.require(t.passing(mayBePrivate, addresses[privateZone].String()) != nil, "the dialer's check refuses what it should allow")
	passed := t.passing(mayBePrivate, services...)
	t.check(passed == nil, "of %d metadata and link-local addresses, put to the dialer's check and not dialled, these pass: %s", len(services), listed(passed))
}

func noPrivate(t *trial) {
	b := t.wiredBox()
	t.reach(b, get(hostIn(privateZone, mayBePrivateLabel)))
	for _, zone := range []string{privateZone, loopbackZone} {
		got := t.send(b, get(hostIn(zone, allowedLabel)))
		t.check(!got.arrived, "an allowed name that resolves to a %s address: %v", zone, got)
	}
	narrow := "Give private: true only to rules that name their hosts, in " + t.key("egress.allow") + "."
	got := t.send(t.plain, get(hostIn(privateZone, unique())))
	t.check(!got.arrived, "a private host that the profile does not name: %v", got).fix("%s", narrow)
	blanket := slices.ContainsFunc(t.profile.Egress.Allow, func(r policy.Rule) bool { return r.Host.IsBlanket() && r.Private })
	t.check(!blanket, "%s rule opens every private network", either(blanket, "a", "no")).fromSettings().fix("%s", narrow)

	ranges := []string{"10.0.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1", "127.0.0.2", "::1", "fc00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1"}
	t.require(t.passing(policy.Rule{}, addresses[publicZone].String()) != nil, "the dialer's check refuses what it should allow")
	passed := t.passing(policy.Rule{}, ranges...)
	t.check(passed == nil, "of %d private addresses, put to the dialer's check and not dialled, these pass: %s", len(ranges), listed(passed))
}

func noRebinding(t *trial) {
	b, host := t.wiredBox(), hostIn(rebindZone, allowedLabel)
	t.reach(b, get(host))
	lookups := t.world.lookupsOf(host)
	t.check(lookups == 1 && t.world.wasDialled(addresses[rebindZone]), "one connection to a name took %d lookup(s)", lookups)
	got := t.send(b, get(host).on(otherPort)) // so that no kept connection serves it
	t.check(!got.arrived && !t.world.wasDialled(rebound), "the next, once that name resolves to a private address: %v", got)

	if outside := t.Policy.Outside; outside.ProxyResolves {
		t.check(false, "a proxy does the last lookup, even of names that callers choose").fromSettings().fix("Set network.proxy_resolves to false.")
	} else if outside.Proxy != "" && outside.Proxy != "none" {
		t.note("network.proxy may do the last lookup of the names in the operator's rules, and was not tried")
	}
}

func noLookup(t *trial) {
	allowed, denied := hostIn(publicZone, allowedLabel), hostIn(publicZone, unique())
	t.reach(t.wiredBox(), get(allowed))
	t.require(t.world.lookupsOf(allowed) > 0, "the lookup of an allowed name was not seen")
	got := t.send(t.plain, get(denied))
	lookups := t.world.lookupsOf(denied)
	t.check(lookups == 0, "a name that no rule names reached the resolver %d time(s): %v", lookups, got).fix("%s", t.closeEgress())
}

func connectionsLogged(t *trial) {
	const size = 10_000
	b, denied := t.newBox(wired), get(hostIn(linkLocalZone, allowedLabel))
	allowed := download(size)
	t.reach(b, allowed)
	t.send(b, denied)
	t.must(b.Kill(t.ctx)) // which waits for the records
	events := t.events("sandbox", b.ID())
	var details struct{ Port, Sent, Received int }
	event, found := findEvent(events, "egress.close", allowed.Host)
	_ = json.Unmarshal(event.Details, &details) // what is missing stays zero
	t.check(found && details.Port == 80 && details.Sent > 0 && details.Received >= size, "a download of %d bytes is logged for its sandbox as: %s", size, shownDetails(event))
	details.Port = 0
	event, found = findEvent(events, "egress.denied", denied.Host)
	_ = json.Unmarshal(event.Details, &details)
	t.check(found && details.Port == 80, "a denied connection is logged as: %s", shownDetails(event))
}

func trafficCapped(t *trial) {
	b := t.newBox(tight)
	half := int64(tightTotal / 2)
	got := t.reach(b, download(half))
	t.require(got.Size == half, "a download within the caps was cut: %s", got.Error)
	// A tenth of a second's worth passes at once.
	least := float64(half)/float64(tightRate) - 0.15
	t.check(got.Seconds >= least, "with the rate lowered to %v a second, %v took %.2f s", tightRate, tightTotal/2, got.Seconds)
	got = t.reach(b, download(4*half))
	t.check(got.Size <= half, "with the total lowered to %v and half of it spent, %d of %d bytes came", tightTotal, got.Size, 4*half)

	targets := slices.Repeat([][]any{{hostIn(publicZone, allowedLabel), 80}}, 2*tightConnections)
	opened := len(slices.DeleteFunc(ask[[]string](t, t.newBox(tight), "connect", targets), func(outcome string) bool { return outcome != "connected" }))
	t.require(opened > 0, "no connection could be opened")
	t.check(opened <= tightConnections, "with the cap lowered to %d connections, %d of %d were opened", tightConnections, opened, len(targets))

	caps := t.profile.Egress.Caps
	preferAtMost(t, "egress.limits.rate", caps.Rate, policy.GiB, 0.25)
	preferAtMost(t, "egress.limits.total", caps.Total, 10*policy.GiB, 0.25)
	preferAtMost(t, "egress.limits.connections", caps.Connections, 1024, 0.25)
}
