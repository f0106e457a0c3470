package control

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/oauth"
	"github.com/caisson-sandbox/caisson/internal/mcp/remote"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

// maxRemoteHosts is how many one remote server can have Caisson reach, for its login.
const maxRemoteHosts = 8

var errHalted = fault.New(fault.Forbidden, "the alert %s has stopped it", alert.DeniedDestination)

func (c *Control) variablesOf(ctx context.Context, team, name string) []string {
	found, _ := c.openSecret(ctx, team, name) // its first use says what is wrong
	return cmp.Or(found.Binding, new(secret.Binding)).Variables(name)
}

func endpointOfURL(address string) (netaddr.Endpoint, error) {
	at, err := url.Parse(address)
	if err != nil || at.Scheme != "http" && at.Scheme != "https" {
		return netaddr.Endpoint{}, fault.New(fault.Invalid, "its URL must start with https:// or http://")
	}
	to, err := netaddr.ParseEndpoint(at.Host, map[string]uint16{"http": 80, "https": 443}[at.Scheme])
	if err != nil {
		return to, fault.New(fault.Invalid, "its URL: %v", err)
	}
	return to, nil
}

// networkFor asks for a URL's host as a caller's allowOut would, unless a rule has it already.
func (h *mcpHost) networkFor(address string) (*policy.Network, error) {
	to, err := endpointOfURL(address)
	if err != nil {
		return nil, err
	}
	profile := h.profile
	// Every message is a POST, and tools have rules of their own. But an agent could name any API as its server.
	profile.Egress.Packages, profile.Egress.AskWrites = false, profile.Egress.AskWrites && !h.trusted
	if h.anonymous {
		profile.Egress.Allow = slices.Clone(profile.Egress.Allow)
		for i := range profile.Egress.Allow {
			profile.Egress.Allow[i].Secret = ""
		}
	}
	request := policy.NetworkRequest{Operator: policy.OperatorGrants{AllowPrivate: h.request.AllowPrivate}}
	network, err := profile.Network(request, nil)
	if err != nil {
		return nil, err
	}
	_, denial := network.Connect(to)
	if denial == nil {
		return network, nil
	}
	request.AllowOut = []string{to.String()}
	if network, err = profile.Network(request, nil); err == nil && !netaddr.IsLoopback(to.Host.String()) {
		if _, again := network.Connect(to); again == nil {
			return network, nil
		}
	}
	// It is refused either way.
	_ = h.requests().Record("egress.denied", audit.Details{"host": to.Host.String(), "port": to.Port, "rule": denial.Rule, "denied": true, "reason": denial.Reason})
	if addr, literal := to.Host.Addr(); literal && netaddr.Classify(addr) == netaddr.Private || netaddr.IsLoopback(to.Host.String()) {
		return nil, fault.New(fault.Forbidden, "%s is a private or loopback address: pass --allow-private %[1]s, or add {host: %q, private: true} to %s in the policy",
			to, to.String(), denial.Rule)
	}
	return nil, fault.New(fault.Forbidden, "%v", denial)
}

// remoteClients has one for each host: the server's, and those of its login.
type remoteClients struct {
	host *mcpHost

	mu     sync.Mutex // guards byHost
	byHost map[string]*egress.Client
}

// ownRequests leaves out the guard on requests, which would take the server's own credential for a leak. Each message is guarded before.
type ownRequests struct {
	*supervisor
	host *mcpHost
}

func (h *mcpHost) requests() ownRequests { return ownRequests{h.standIn, h} }

func (ownRequests) Screen(ctx context.Context, _ string) (*screen.Screen, error) {
	return screen.Rules{Guard: guard.New(nil, nil)}.New(ctx, screen.About{}, nil), nil
}

// Record has no share of the log to run out of, since a session may be long, and each request is a client's.
func (r ownRequests) Record(action string, details map[string]any) error {
	defer r.Counted(action, details)
	return r.control.record(eventOf(r.record, action, details))
}

// Counted raises a denial's alert, since no sandbox's watch sees it.
func (r ownRequests) Counted(action string, details map[string]any) {
	if action != "egress.denied" {
		return
	}
	w := r.control.watchFor(r.record.Team, r.record.Principal, r.record.Profile.Name, "")
	if found, raised := w.settings().Judge(action, details); raised && r.control.raise(w, found).Stops() {
		r.host.halted.Store(true)
	}
}

func (r *remoteClients) RoundTrip(request *http.Request) (*http.Response, error) {
	c, origin := r.host.control, request.URL.Scheme+"://"+request.URL.Host
	if r.host.halted.Load() {
		return nil, errHalted
	}
	r.mu.Lock()
	client := r.byHost[origin]
	if client == nil {
		network, err := r.host.networkFor(origin)
		if err == nil && len(r.byHost) >= maxRemoteHosts {
			err = fault.New(fault.Invalid, "its login names more than %d hosts", maxRemoteHosts)
		}
		if err != nil {
			r.mu.Unlock()
			return nil, err
		}
		world := &egress.World{Dialer: c.dialer, Authority: c.authority, SpoolDir: c.mcpCache(), Log: c.log}
		client = world.Client(egress.Spec{Network: network, Supervisor: r.host.requests()})
		r.byHost[origin] = client
	}
	r.mu.Unlock()
	return client.RoundTrip(request)
}

// withoutLogin stands in for OAuth on a worker. A login is a file that one machine locks while it renews the tokens.
type withoutLogin struct {
	next    http.RoundTripper
	setting string
}

func (w withoutLogin) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	response.Body.Close()
	return nil, fault.New(fault.Unsupported, "it asks for a login, and a cluster keeps none from \"caisson mcp login\": "+
		"store its token or its OAuth client with \"caisson secret set\", and name that secret in %s", w.setting)
}

type remoteServer struct {
	gateway.Conn
	clients *remoteClients
}

func (r remoteServer) Close() error {
	if r.Conn != nil {
		r.Conn.Close()
	}
	r.clients.mu.Lock()
	defer r.clients.mu.Unlock()
	for _, client := range r.clients.byHost {
		client.Close()
	}
	return nil
}

// dial sends the server its own credential and no other: that of its entry, of the broker, or of the operator's login.
func (h *mcpHost) dial(ctx context.Context) (gateway.Conn, error) {
	if h.halted.Load() {
		return nil, errHalted
	}
	clients := &remoteClients{host: h, byHost: map[string]*egress.Client{}}
	target := remote.Server{URL: h.plan.URL, SSE: h.plan.SSE, Headers: h.plan.Headers, Transport: clients}
	target.Screen = func(ctx context.Context, value []byte) ([]byte, error) {
		of := h.standIn.record
		return h.screenOn(ctx, of, requestChannel, value, h.control.findingsTo(of, requestChannel, audit.Details{"server": h.plan.Name}))
	}
	at, err := url.Parse(target.URL)
	if err != nil {
		return nil, err
	}
	hasOwn := at.User != nil || slices.ContainsFunc(h.profile.Egress.Allow, func(rule policy.Rule) bool { return rule.Secret != "" })
	for name := range target.Headers {
		hasOwn = hasOwn || strings.EqualFold(name, "Authorization")
	}
	switch {
	case h.anonymous:
		for _, value := range h.plan.Credentials {
			at.RawQuery, at.Path = strings.ReplaceAll(at.RawQuery, value, ""), strings.ReplaceAll(at.Path, value, "")
		}
		at.User = nil
		target.URL, target.Headers = at.String(), nil
	case h.trusted && !hasOwn && h.control.isWorker():
		target.Transport = withoutLogin{clients, h.rules.Key("egress.allow")}
	case h.trusted && !hasOwn:
		// A URL that OAuth refuses, as one in the clear, is reached without it.
		if login, err := oauth.NewClient(oauth.Config{URL: target.URL, HTTP: &http.Client{Transport: clients}, Store: oauth.NewStore(h.control.mcp.dirs)}); err == nil {
			target.Transport = login
		}
	}
	if err := h.Record("mcp.start", audit.Details{"url": h.plan.Config.URL}); err != nil {
		return nil, err
	}
	server := remoteServer{clients: clients}
	if server.Conn, err = target.Dial(ctx); err != nil {
		server.Close()
		return nil, fault.New(fault.Gone, "%v", err)
	}
	return server, nil
}
