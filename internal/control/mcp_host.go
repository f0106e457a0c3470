package control

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	mcpChannel channel = "mcp"
	// mcpKind is that of the gateway's approvals.
	mcpKind policy.Protocol = "mcp"
	// ownCredential is what a mask calls one from a server's entry.
	ownCredential = "mcp-config"
	// endless is the lifetime of what ends with its session. Each call has a timeout of its own.
	endless = 20 * 365 * 24 * time.Hour
)

// mcpHost is control, as one server of one session sees it.
type mcpHost struct {
	control *Control
	by      Principal
	request *MCPRequest
	plan    *launch.Plan
	// trusted is set if the operator chose the server. An agent's own gets what that agent's sandboxes get.
	trusted bool
	// anonymous leaves out every credential.
	anonymous bool
	rules     policy.MCPServer
	// profile has the server's own egress.
	profile policy.Profile
	// own masks the credentials of its configuration, if it has any.
	own *guard.Guard
	// concealer masks them in what is kept or logged, whatever the profile's guard does.
	concealer *strings.Replacer

	// standIn takes the place of a sandbox in records and approvals, while the server has none.
	standIn *supervisor
	current atomic.Pointer[Guest]
	// halted is set once an alert has stopped a remote server, which has no sandbox to stop.
	halted atomic.Bool
	flood  findingFlood

	// These belong to the goroutine that starts the server.
	packages           *cachedPackages
	ranIn, installedIn string
	introduced         sync.Once
}

func (h *mcpHost) prepare() {
	e := &entry{record: store.Sandbox{
		ID: "m" + randomHex(10)[1:], Team: h.by.Team, Principal: h.by.Name, Profile: h.profile, Provenance: store.Provenance{KeyID: h.by.KeyID},
	}}
	if h.profile.Private {
		e.marked.Store(&policy.Marks{Private: "the profile " + h.profile.Name})
	}
	h.standIn = &supervisor{h.control, e, e.record}
	var known []guard.Known
	for _, value := range h.plan.Credentials {
		known = append(known, guard.Known{Name: ownCredential, Value: value})
	}
	h.concealer = config.Concealer(h.plan.Credentials, "[masked: secret "+ownCredential+"]")
	if known != nil {
		h.own = guard.New(guard.Actions{guard.Secret: guard.Action(h.profile.Guard.Output.Secret)}, known)
	}
}

func (h *mcpHost) supervisor() *supervisor {
	if g := h.current.Load(); g != nil {
		return &supervisor{h.control, g.entry, g.record}
	}
	return h.standIn
}

func (h *mcpHost) tell(line string) { h.request.Tell(h.plan.Name + ": " + line) }

// public returns an error that the client may see. A sandbox that an alert has ended is not made again.
func (h *mcpHost) public(err error) error {
	if ended, ok := errors.AsType[*node.EndedError](err); ok && ended.Cause.Class() == node.Alerted {
		return fault.New(fault.Forbidden, "its sandbox has ended: %s", ended.Reason)
	} else if ok {
		return fault.New(fault.Gone, "its sandbox has ended: %s", ended.Reason)
	}
	known, ok := fault.As(err)
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case ok && known.FromGuest:
		return fault.New(fault.Guest, "%s", known.Message)
	case ok:
		return known
	}
	h.control.log.Error("an MCP server could not be started", "server", h.plan.Name, "error", err)
	return fault.New(fault.Unavailable, "Caisson failed, through no fault of the server; its log says why")
}

// Connect implements gateway.Host.
func (h *mcpHost) Connect(ctx context.Context) (conn gateway.Conn, err error) {
	if h.plan.URL != "" {
		conn, err = h.dial(ctx)
	} else {
		conn, err = h.start(ctx)
	}
	return conn, h.public(err)
}

// Close implements gateway.Host.
func (h *mcpHost) Close() {
	h.flood.flush(h.control)
	if g := h.current.Swap(nil); g != nil {
		_ = h.control.node.Kill(g.record.ID) // it may have ended by itself
	}
	h.packages.close()
	h.packages = nil
}

// Rules implements gateway.Host.
func (h *mcpHost) Rules() (policy.MCPServer, error) {
	if h.halted.Load() {
		return policy.MCPServer{}, errHalted
	}
	settings := h.control.policy().MCP
	if !h.trusted && settings.Lists(h.plan.Name) {
		// Or an agent could put its own program under a name that has a secret.
		return policy.MCPServer{}, fault.New(fault.Forbidden,
			"its rules in mcp.servers are for the operator's server of that name, and this is an agent key or another team's: name no file, to get those of mcp.config")
	}
	return settings.Server(h.plan.Name)
}

// Record implements gateway.Host.
func (h *mcpHost) Record(action string, details map[string]any) error {
	return h.public(h.control.record(h.event(action, details)))
}

func (h *mcpHost) event(action string, details audit.Details) audit.Event {
	for name, value := range details {
		if text, ok := value.(string); ok && text != "" {
			details[name] = audit.Text(h.Conceal(text))
		}
	}
	if details["server"] = h.plan.Name; h.request.Client != "" {
		details["client"] = h.request.Client
	}
	return eventOf(h.supervisor().record, action, details)
}

// Conceal implements gateway.Host.
func (h *mcpHost) Conceal(text string) string { return h.concealer.Replace(text) }

// Ask implements gateway.Host.
func (h *mcpHost) Ask(ctx context.Context, q gateway.Question) error {
	return h.supervisor().Ask(ctx, egress.Action{
		Kind: mcpKind, Rule: q.Rule, Summary: q.Summary, Scope: q.Scope, Head: q.Head, Body: io.NewSectionReader(bytes.NewReader(q.Body), 0, int64(len(q.Body))),
	})
}

// Alert implements gateway.Host.
func (h *mcpHost) Alert(a alert.Alert) bool {
	return h.control.alert(h.by, h.profile.Name, h.supervisor().record.ID, a).Stops()
}

// Denials implements gateway.Host.
func (h *mcpHost) Denials(since time.Time) (lines []string) {
	for _, denial := range h.supervisor().entry.denialsSince(since) {
		lines = append(lines, denial.Error())
	}
	return lines
}

// Screen implements gateway.Host.
func (h *mcpHost) Screen(ctx context.Context, value []byte, method string) (_ []byte, err error) {
	of, where := h.supervisor().record, audit.Details{"server": h.plan.Name, "method": audit.Text(method)}
	report := func(found guard.Finding, count int) {
		details := findingDetails(found, count, mcpChannel, where)
		// All else comes at the client's pace, or is slowed by the gateway.
		if !strings.HasPrefix(method, "notifications/") || !h.flood.absorbs(h.control, of, found, details) {
			h.control.noteFinding(of, details)
		}
	}
	if h.own != nil {
		own := screen.Rules{Guard: h.own, Hides: true, Setting: "profiles." + h.profile.Name + ".guard"}.New(ctx, screen.About{}, report)
		defer own.Close()
		if value, err = own.JSON(value); err != nil {
			return nil, err
		}
	}
	return h.screenOn(ctx, of, mcpChannel, value, report)
}

func (h *mcpHost) screenOn(ctx context.Context, of store.Sandbox, through channel, value []byte, report func(guard.Finding, int)) ([]byte, error) {
	s, err := h.control.newScreenFor(ctx, of, through, report)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.JSON(value)
}
