package control

import (
	"context"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// maxPortConnections leaves half of a sandbox's calls to its commands.
	maxPortConnections = wire.MaxStreams / 2
	// Anyone can send requests, so in each period only the first are recorded one by one.
	portPeriod        = time.Minute
	maxLoggedRequests = 60
	maxLoggedRefusals = 10
	maxLoggedText     = 256
)

// Ports lets requests in to the servers that sandboxes run.
type Ports struct {
	control      *Control
	requireToken bool

	mu      sync.Mutex // guards traffic, and all that is in it
	traffic map[string]*traffic
}

// traffic is one sandbox's, while it has had any in this period or has connections open.
type traffic struct {
	record store.Sandbox
	open   int
	period *time.Timer
	tally
}

type tally struct{ requests, refused, bytesIn, bytesOut int64 }

// PortRequest is one HTTP request to a port.
type PortRequest struct {
	Sandbox string
	Port    uint16
	Token   string
	// These are only recorded.
	Method, Path, From string
}

// PortConnection carries one request. Call Done when it is over.
type PortConnection struct {
	*wire.Tunnel
	Options policy.Inbound
	// Until ends with the key whose token let it in, if one did.
	Until context.Context
	// Stay is as a Guest's.
	Stay context.Context
	// Done closes it, and counts the bytes that went in to the guest and out of it.
	Done func(in, out int64)
}

// OpenPorts returns the way in. With requireToken, no sandbox's ports are public.
func (c *Control) OpenPorts(requireToken bool) *Ports {
	return &Ports{control: c, requireToken: requireToken, traffic: map[string]*traffic{}}
}

// Connect lets a request in, or says why not. Only one that is let in can wake or resume the sandbox.
func (p *Ports) Connect(ctx context.Context, request PortRequest) (*PortConnection, error) {
	c := p.control
	found, live := c.live.Load(request.Sandbox)
	if !live {
		return nil, c.unlessUnconfirmed(ctx, request.Sandbox, errGone)
	}
	e := found.(*entry)
	e.mu.Lock()
	record, options := e.record, e.asked.Network.Inbound
	e.mu.Unlock()

	until, refusal := context.Background(), p.checkPublic(record, options)
	if h, has := e.findHolder(func(h holder) bool { return h.has(TrafficToken, request.Token) }); has && refusal != nil {
		until, refusal = c.lasting(ctx, h.credential)
	}
	t, err := p.admit(record, request, refusal)
	if err != nil {
		return nil, err
	}
	var tunnel *wire.Tunnel
	if _, err = c.enter(ctx, e); err == nil {
		tunnel, err = c.node.Dial(ctx, record.ID, request.Port, options.ReachesLoopback())
	}
	if err != nil {
		p.leave(t, 0, 0)
		return nil, err
	}
	return &PortConnection{tunnel, options, until, e.stay.context(), func(in, out int64) {
		tunnel.Close()
		p.leave(t, in, out)
	}}, nil
}

// checkPublic says why a sandbox's ports take a token, if they do.
func (p *Ports) checkPublic(record store.Sandbox, options policy.Inbound) error {
	var because string
	switch {
	case !options.IsPublic():
		because = "it was created with allowPublicTraffic off"
	case p.requireToken:
		because = "the server runs with --ports-require-token"
	case isOneShot(record) || record.Profile.ByOperator:
		because = "it belongs to a caisson run, or has an operator's grants"
	default:
		return nil
	}
	return fault.New(fault.Forbidden, "the sandbox's traffic token is missing from the header E2B-Traffic-Access-Token, or wrong; it is needed since %s", because)
}

// admit records a request, and takes a connection for it unless it is refused.
func (p *Ports) admit(record store.Sandbox, request PortRequest, refusal error) (*traffic, error) {
	p.mu.Lock()
	t := p.traffic[record.ID]
	if t == nil {
		t = &traffic{record: record}
		t.period = time.AfterFunc(portPeriod, func() { p.endPeriod(t) })
		p.traffic[record.ID] = t
	}
	if refusal == nil && t.open >= maxPortConnections {
		refusal = fault.New(fault.Busy, "this sandbox's ports already have %d connections open", maxPortConnections)
	}
	if refusal == nil {
		t.open++
		t.requests++
	} else {
		t.refused++
	}
	counted := t.tally
	p.mu.Unlock()

	clip := func(text string) string {
		if len(text) > maxLoggedText {
			text = p.control.auditMask(record.Team)(text) // first, since the start of a secret is not found
		}
		return text[:min(len(text), maxLoggedText)]
	}
	details := audit.Details{"port": request.Port, "method": clip(request.Method), "path": clip(request.Path), "from": request.From}
	if refusal != nil {
		if details["reason"] = outcomeOf(refusal); counted.refused <= maxLoggedRefusals {
			p.control.note(eventOf(record, "port.denied", details))
		}
		return nil, refusal
	}
	if counted.requests <= maxLoggedRequests {
		if err := p.control.record(eventOf(record, "port.request", details)); err != nil {
			p.mu.Lock()
			t.requests-- // or enough tries would get past a log that cannot be written
			p.mu.Unlock()
			p.leave(t, 0, 0)
			return nil, err
		}
	}
	return t, nil
}

func (p *Ports) leave(t *traffic, in, out int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t.open--
	t.bytesIn, t.bytesOut = t.bytesIn+in, t.bytesOut+out
}

func (p *Ports) endPeriod(t *traffic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.traffic[t.record.ID] != t {
		return
	}
	p.summarise(t)
	if t.open > 0 {
		t.period.Reset(portPeriod)
	} else {
		delete(p.traffic, t.record.ID)
	}
}

func (p *Ports) summarise(t *traffic) {
	if t.tally != (tally{}) {
		p.control.note(eventOf(t.record, "port.traffic", audit.Details{
			"requests": t.requests, "refused": t.refused, "bytesIn": t.bytesIn, "bytesOut": t.bytesOut,
		}))
	}
	t.tally = tally{}
}

// Close records the periods that have not ended.
func (p *Ports) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.traffic {
		t.period.Stop()
		p.summarise(t)
	}
	clear(p.traffic)
}
