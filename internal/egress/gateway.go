// Package egress is the server's end of each sandbox's packet link: a
// user-space network with no route to the host's.
//
// A packet travels: link, TCP/IP stack, policy, approval, broker, dialer. Each
// sandbox has a Gateway with a stack and budgets of its own, so that one guest's
// flood costs the others nothing but the CPU that it is capped to.
package egress

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/authority"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

// Interface is the guest's end of the link. Every guest has the same addresses,
// since no two links meet. The MTU is large because each packet costs a system
// call at both ends.
var Interface = shim.Link{
	Address: netip.MustParsePrefix("10.200.0.2/24"),
	Gateway: netip.MustParseAddr("10.200.0.1"),
	MTU:     65000,
}

// These bound what one guest can make the server do and write to its log.
const (
	actionsPerSecond, actionBurst = 1000, 10_000
	denialsPerSecond, denialBurst = 20, 500
)

const unrecordable = "it cannot be recorded: the audit log cannot be written, or this sandbox has used its share of it"

// World is what a node's gateways share.
type World struct {
	Dialer    *dial.Dialer
	Authority func() (*authority.Authority, error)
	// SpoolDir holds the bodies of held requests, as nameless files.
	SpoolDir string
	Log      *slog.Logger
}

// Supervisor is control, as one sandbox's gateway sees it.
type Supervisor interface {
	// Record audits an action, which must not go ahead if that fails.
	Record(action string, details map[string]any) error
	// Counted shows an action that a flood keeps out of the log, since it may still raise an alert.
	Counted(action string, details map[string]any)
	// Denied passes a refusal on to the results of what is running.
	Denied(policy.Denial)
	// Ask returns nil once a person has approved, and else why none has.
	Ask(ctx context.Context, action Action) error
	// Secret returns a secret of the sandbox's team.
	Secret(ctx context.Context, name string) (secret.Secret, error)
	// Handle returns what stands for a secret in this sandbox, and in no other.
	Handle(name string) string
	// Screen returns the guard for one request to a host.
	Screen(ctx context.Context, host string) (*screen.Screen, error)
	// Marks returns the sandbox's. It never waits for long.
	Marks() policy.Marks
	// MarkUntrusted stores that the sandbox reads from a host that is not trusted.
	MarkUntrusted(host string) error
}

// Action is what a person is asked to approve.
type Action struct {
	// Kind is the protocol, and Summary one line.
	Kind    policy.Protocol
	Rule    string
	Summary string
	// Scope is the same for the actions that an approval for a time also covers.
	Scope string
	// Head and Body are all that would be sent, but for the broker's secrets.
	Head string
	Body *io.SectionReader
}

// Tape records or replays a sandbox's HTTP exchanges.
type Tape interface {
	// Exchange answers a request, by itself or through send.
	Exchange(request *http.Request, send func(*http.Request) *http.Response) (*http.Response, error)
	// Offline reports whether it replays, and if so whether it has the host.
	Offline(host netaddr.Host) (offline, known bool)
}

// Spec is one sandbox's network. The zero value refuses everything.
type Spec struct {
	Network    *policy.Network
	Supervisor Supervisor
	Tape       Tape
	// Spent is how much of its total the sandbox had used before this link.
	Spent int64
}

// Gateway is one sandbox's way out.
type Gateway struct {
	world      *World
	link       net.Conn
	supervisor Supervisor
	tape       Tape
	network    atomic.Pointer[policy.Network]

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	names            nameTable
	meter            meter
	actions, denials *rate.Limiter
	unlogged         atomic.Int64
	spooled          atomic.Int64
	requests         atomic.Int64
	sessions         atomic.Int64
	tokens           tokenCache

	// turn is taken for each packet from the guest.
	turn chan struct{}

	mu    sync.Mutex // guards the fields below
	flows map[*flow]bool
	web   *web
}

// Attach serves a link until Close.
func (w *World) Attach(link net.Conn, spec Spec) *Gateway {
	if spec.Network == nil {
		spec.Network, spec.Supervisor = new(policy.Network), nobody{}
	}
	g := &Gateway{
		world: w, link: link, supervisor: spec.Supervisor, tape: spec.Tape, flows: map[*flow]bool{}, turn: make(chan struct{}, 1),
		actions: rate.NewLimiter(actionsPerSecond, actionBurst), denials: rate.NewLimiter(denialsPerSecond, denialBurst),
	}
	g.network.Store(spec.Network)
	g.meter.init(spec.Network.Caps(), spec.Spent)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.work.Go(g.readPackets)
	return g
}

// Update changes the rules, and ends the connections that the new ones would
// not have opened in the same way.
func (g *Gateway) Update(network *policy.Network) {
	g.mu.Lock()
	defer g.mu.Unlock()
	rerouted := !reflect.DeepEqual(g.network.Swap(network).Proxy, network.Proxy)
	for f := range g.flows {
		if !f.stillAllowed(network) || rerouted && f.route.Rule.ByCaller {
			f.cancel()
		}
	}
	if g.cutUnheld(); g.web != nil {
		g.web.dropUpstreams()
	}
}

// Hold passes on nothing from the guest until release is called, or Close is.
func (g *Gateway) Hold() (release func()) {
	if !g.takeTurn() {
		return func() {}
	}
	return func() { <-g.turn }
}

func (g *Gateway) takeTurn() bool {
	select {
	case g.turn <- struct{}{}:
		return true
	case <-g.ctx.Done():
		return false
	}
}

// Spent returns how much of its total the sandbox has used.
func (g *Gateway) Spent() int64 { return g.meter.total - g.meter.left.Load() }

// InUse reports whether a connection is open.
func (g *Gateway) InUse() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.flows) > 0
}

// Close ends every connection, and returns when each has been recorded.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.link.Close()
	g.work.Wait()
	g.logUnlogged()
}

// begin counts work that Close waits for. Call g.work.Done after it.
func (g *Gateway) begin() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.work.Add(1)
	return true
}

// survive keeps a fault that a guest's bytes have found from ending the server.
func (g *Gateway) survive() {
	if cause := recover(); cause != nil {
		g.world.Log.Error("a gateway recovered from a fault", "cause", cause)
	}
}

func details(attempt policy.Attempt) map[string]any {
	all := map[string]any{"host": attempt.Host, "rule": attempt.Rule}
	if attempt.Port != 0 {
		all["port"] = attempt.Port
	}
	if attempt.Method != "" {
		all["method"], all["path"] = clip(attempt.Method, 32), clip(attempt.Path, 2048)
	}
	return all
}

func attemptOn(to netaddr.Endpoint, rule string) policy.Attempt {
	return policy.Attempt{Host: to.Host.String(), Port: to.Port, Rule: rule}
}

func clip(text string, most int) string { return text[:min(len(text), most)] }

// deny reports a refusal before the guest learns of it. A flood is counted, not logged.
func (g *Gateway) deny(attempt policy.Attempt, denial *policy.Denial) {
	g.supervisor.Denied(*denial)
	attempt.Rule = denial.Rule
	record := details(attempt)
	record["denied"], record["reason"] = true, denial.Reason
	if !g.denials.Allow() {
		g.unlogged.Add(1)
		g.supervisor.Counted("egress.denied", record)
		return
	}
	g.logUnlogged()
	_ = g.supervisor.Record("egress.denied", record) // it is refused either way
}

func (g *Gateway) logUnlogged() {
	if count := g.unlogged.Swap(0); count > 0 {
		_ = g.supervisor.Record("egress.flood", map[string]any{"denialsNotLogged": count})
	}
}

func byCaisson(target, reason string) *policy.Denial {
	return &policy.Denial{Target: target, Rule: "Caisson itself", Reason: reason}
}

func (g *Gateway) offline(host netaddr.Host) (offline, known bool) {
	if g.tape == nil {
		return false, false
	}
	return g.tape.Offline(host)
}

// nobody supervises a machine that is no sandbox yet. It is only ever told of denials.
type nobody struct{ Supervisor }

func (nobody) Record(string, map[string]any) error { return nil }
func (nobody) Counted(string, map[string]any)      {}
func (nobody) Marks() policy.Marks                 { return policy.Marks{} }
func (nobody) Denied(policy.Denial)                {}
