package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// flow is one TCP connection of the guest's, from its SYN to its record.
type flow struct {
	gateway *Gateway
	to      netaddr.Endpoint
	route   policy.Route
	// cancel resets the connection.
	ctx    context.Context
	cancel context.CancelFunc

	// request is the SYN, until it has been answered and guest is set.
	request *tcp.ForwarderRequest
	guest   *guestConn
	// stopAbort keeps cancel from resetting a connection that has ended in order.
	stopAbort func() bool

	// unheld counts what it carries that no person would be asked about: TCP, a WebSocket, or a body still on its way.
	unheld atomic.Int64

	mu sync.Mutex // guards dialled
	// dialled are the addresses that have passed for it, and the rule that each passed under.
	dialled map[netip.Addr]*policy.Rule
}

// accept runs in a goroutine of its own for each SYN.
func (g *Gateway) accept(request *tcp.ForwarderRequest) {
	if !g.begin() {
		request.Complete(true)
		return
	}
	defer g.work.Done()
	defer g.survive()
	id := request.ID()
	f := &flow{
		gateway: g, request: request, dialled: map[netip.Addr]*policy.Rule{},
		to: netaddr.Endpoint{Host: g.hostAt(netip.AddrFrom4(id.LocalAddress.As4())), Port: id.LocalPort},
	}
	f.ctx, f.cancel = context.WithCancel(g.ctx)
	defer f.release()
	if denial := g.admit(f); denial != nil {
		f.deny(denial)
		return
	}
	record := details(attemptOn(f.to, f.route.Rule.Name))
	record["protocol"] = f.route.Protocol
	if err := g.supervisor.Record("egress.connect", record); err != nil {
		g.supervisor.Denied(*byCaisson(f.to.String(), unrecordable))
		return
	}

	began := time.Now()
	err := f.carry()
	record = details(attemptOn(f.to, f.route.Rule.Name))
	record["seconds"], record["sent"], record["received"] = time.Since(began).Seconds(), 0, 0
	if f.guest != nil {
		record["sent"], record["received"] = f.guest.sent.Load(), f.guest.received.Load()
	}
	if denial, denied := errors.AsType[*policy.Denial](err); denied && f.ctx.Err() == nil {
		f.deny(denial)
	}
	if err != nil {
		record["error"] = explain(err)
		f.cancel()
	}
	_ = g.supervisor.Record("egress.close", record) // it has happened
}

func explain(err error) string {
	if denial, denied := errors.AsType[*policy.Denial](err); denied {
		return denial.Error()
	}
	return dial.Explain(err)
}

func (f *flow) deny(denial *policy.Denial) { f.gateway.deny(attemptOn(f.to, ""), denial) }

// admit decides and counts in one step, so that no change of the rules falls between.
func (g *Gateway) admit(f *flow) (denial *policy.Denial) {
	g.mu.Lock()
	defer g.mu.Unlock()
	network, target := g.network.Load(), f.to.String()
	if f.route, denial = g.decideConnection(network, f.to); denial != nil {
		return denial
	}
	switch most := network.Caps().Connections; {
	case len(g.flows) >= most:
		return &policy.Denial{Target: target, Rule: network.Key("limits.connections"), Reason: fmt.Sprintf("%d are open already; close some", most)}
	case g.meter.left.Load() <= 0:
		return g.totalSpent(target)
	case !g.actions.Allow():
		return byCaisson(target, fmt.Sprintf("a sandbox opens at most %d connections a second", actionsPerSecond))
	}
	g.flows[f] = true
	return nil
}

var replayRule = &policy.Rule{Name: "the cassette"}

func (g *Gateway) decideConnection(network *policy.Network, to netaddr.Endpoint) (policy.Route, *policy.Denial) {
	addr, _ := to.Host.Addr()
	switch offline, known := g.offline(to.Host); {
	case Interface.Address.Contains(addr):
		return policy.Route{}, byCaisson(to.String(), "nothing listens on the sandbox's gateway")
	case synthetic.Contains(addr):
		return policy.Route{}, byCaisson(to.String(), "that address stands for no name in this sandbox; look the name up again")
	case offline && known:
		return policy.Route{Rule: replayRule, Protocol: policy.HTTP}, nil
	case offline:
		return policy.Route{}, notInCassette(to.String())
	}
	return network.Connect(to)
}

func (f *flow) stillAllowed(network *policy.Network) bool {
	route, denial := f.gateway.decideConnection(network, f.to)
	if denial != nil || route.Protocol != f.route.Protocol {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for addr, rule := range f.dialled {
		if network.Address(rule, f.to, addr, netaddr.Public) != nil { // its class has not changed
			return false
		}
	}
	return true
}

func (f *flow) carry() error {
	switch f.route.Protocol {
	case policy.HTTP:
		return f.carryHTTP()
	case policy.Postgres:
		return f.carryPostgres()
	}
	return f.tunnel()
}

// open completes the handshake with the guest, unless that has been done.
func (f *flow) open() error {
	if f.guest != nil {
		return nil
	}
	var events waiter.Queue
	endpoint, err := f.request.CreateEndpoint(&events)
	f.request.Complete(err != nil)
	if f.request = nil; err != nil {
		return net.ErrClosed
	}
	f.guest = &guestConn{Conn: gonet.NewTCPConn(&events, endpoint), flow: f, endpoint: endpoint, closed: make(chan struct{})}
	f.stopAbort = context.AfterFunc(f.ctx, endpoint.Abort)
	return nil
}

func (f *flow) release() {
	if f.request != nil {
		f.request.Complete(true)
	}
	if f.guest != nil {
		if f.ctx.Err() == nil {
			f.guest.Close()
			f.guest.linger()
		}
		// What stopAbort returns says nothing of a cut: a context is done a moment before it starts its functions.
		if f.stopAbort(); f.ctx.Err() != nil {
			f.guest.endpoint.Abort() // it must be over before the close, which would send a FIN
		}
		f.guest.endpoint.Close()
	}
	f.cancel()
	f.gateway.mu.Lock()
	defer f.gateway.mu.Unlock()
	delete(f.gateway.flows, f)
}

// target is the flow's destination under a rule.
func (f *flow) target(rule *policy.Rule) dial.Target {
	return dial.Target{Endpoint: f.to, Untrusted: rule.ByCaller, Check: func(addr netip.Addr, class netaddr.Class) *policy.Denial {
		f.mu.Lock()
		defer f.mu.Unlock()
		denial := f.gateway.network.Load().Address(rule, f.to, addr, class)
		if denial == nil {
			f.dialled[addr] = rule
		}
		return denial
	}}
}

// dial reaches the one host that the flow is for. No byte of the guest's has a say in it.
func (f *flow) dial(ctx context.Context, rule *policy.Rule) (net.Conn, error) {
	dialer := f.gateway.world.Dialer
	if proxy := f.gateway.network.Load().Proxy; proxy != nil && rule.ByCaller {
		return dialer.ThroughCaller(ctx, proxy, f.target(rule))
	}
	return dialer.Dial(ctx, f.target(rule))
}
