package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// maxMCPSessions is for each principal.
const maxMCPSessions = 256

// mcpState is what the gateway's sessions share.
type mcpState struct {
	dirs home.Dirs

	mu       sync.Mutex // guards the fields below
	sessions map[*gateway.Session]mcpOwner
	// spooled is how much each team's archives take.
	spooled map[string]int64
	closed  bool
}

type mcpOwner struct {
	Principal
	sandbox string
}

// MCPRequest names the servers for a session, or for an inspection.
type MCPRequest struct {
	// Plans are the caller's own servers, and are control's to close. With none, they are the operator's, or Only those.
	Plans launch.Plans `json:"servers,omitempty"`
	Only  []string     `json:"only,omitempty"`
	// Lock yields to the operator's.
	Lock *lockfile.Lock `json:"lock,omitempty"`
	// AllowPrivate names private hosts that remote servers may be. Only the operator may set it.
	AllowPrivate []string `json:"allowPrivate,omitempty"`
	// Client says for the audit log whom the caller has let in.
	Client string `json:"client,omitempty"`

	// Scan has an inspection give the servers no network, secret or volume, and look further. Update has it install anew.
	Scan   bool `json:"scan,omitempty"`
	Update bool `json:"update,omitempty"`

	// Version is Caisson's. Tell, if set, receives lines for the caller's log.
	Version string       `json:"-"`
	Tell    func(string) `json:"-"`

	// sandbox, if set, is the one that the session ends with.
	sandbox string
}

func (c *Control) mcpCache() string { return filepath.Join(c.mcp.dirs.Cache, "mcp") }

func (c *Control) operatorsServers(by Principal, only []string) ([]config.Server, error) {
	if !by.IsOperator() && !c.policy().MCP.Teams.Has(by.Team) {
		return nil, fault.New(fault.Forbidden, "the operator's MCP servers are not for team %s: name a file of your own, or have it added to mcp.teams in the policy", by.Team)
	}
	if c.policy().MCP.Config == "" {
		return nil, fault.New(fault.NotFound, "no MCP servers are configured: an operator names a file of them in mcp.config of the policy")
	}
	file, err := config.Load(c.policy().MCP.Config)
	if err != nil {
		c.log.Error("mcp.config cannot be read", "error", err)
		return nil, fault.New(fault.Unavailable, "the file that the policy names in mcp.config cannot be read; the server's log says why")
	}
	servers, err := file.Only(only)
	if err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	return servers, nil
}

// operatorsLock returns the lock file that a request must use, or "". Only that of mcp.lock must exist.
func (c *Control) operatorsLock(request MCPRequest) string {
	if settings := c.policy().MCP; settings.Lock != "" || request.Plans != nil {
		return settings.Lock
	}
	return lockfile.PathFor(c.policy().MCP.Config)
}

// hostsFor takes every decision on a request, and completes it.
func (c *Control) hostsFor(by Principal, request *MCPRequest) (hosts []*mcpHost, _ error) {
	if err := c.require(by, Agent, "using MCP servers"); err != nil {
		return nil, err
	}
	switch {
	case c.node == nil:
		return nil, fault.New(fault.Unavailable, "this process runs no sandboxes")
	case len(request.AllowPrivate) > 0 && !by.IsOperator():
		return nil, fault.New(fault.Forbidden, "private hosts take an admin key, or a rule with private: true in mcp.servers.NAME.egress of the policy")
	case len(request.Plans) > config.MaxServers || len(request.Client) > 512:
		return nil, fault.New(fault.TooLarge, "a request has at most %d servers, and a client's name 512 bytes", config.MaxServers)
	}
	if request.Tell == nil {
		request.Tell = func(line string) { c.log.Debug("mcp", "line", line) }
	}
	lock, configured := c.operatorsLock(*request), request.Plans == nil
	if configured {
		servers, err := c.operatorsServers(by, request.Only)
		if err != nil {
			return nil, err
		}
		request.Plans = launch.All(servers, launch.Options{
			Spool: c.mcpCache(), Withheld: []string{c.mcp.dirs.Data, c.mcp.dirs.Cache, c.policy().MCP.Config, lock},
		})
		for i := range request.Plans {
			if err := c.mcp.reserve(by.Team, &request.Plans[i]); err != nil {
				return nil, err
			}
		}
	}
	if len(request.Plans) == 0 {
		return nil, fault.New(fault.Invalid, "the file has no MCP server that is enabled")
	}
	if lock != "" {
		var err error
		if request.Lock, err = lockfile.Load(lock); errors.Is(err, fs.ErrNotExist) && c.policy().MCP.Lock != "" {
			request.Lock = new(lockfile.Lock)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.log.Error("the MCP lock file cannot be read", "error", err)
			return nil, fault.New(fault.Unavailable, "the operator's MCP lock file cannot be read; the server's log says why")
		}
	}
	for i := range request.Plans {
		h := &mcpHost{control: c, by: by, plan: &request.Plans[i], request: request, trusted: configured || by.IsOperator()}
		if configured && !by.IsOperator() && h.plan.Error != "" {
			c.log.Error("an MCP server of mcp.config cannot be started", "server", h.plan.Name, "error", h.plan.Error)
			h.plan.Error = "its entry in mcp.config cannot be used; the server's log says why"
		}
		if configured && !by.IsOperator() {
			h.plan.Notices = nil
		}
		if slices.ContainsFunc(hosts, func(other *mcpHost) bool { return other.plan.Name == h.plan.Name }) || len(h.plan.Name) > 200 || h.plan.Name == "" {
			return nil, fault.New(fault.Invalid, "a server's name has 1 to 200 bytes, and stands once")
		}
		if err := h.admit(); err != nil {
			return nil, err
		}
		hosts = append(hosts, h)
	}
	return hosts, nil
}

// OpenMCP starts a session of the gateway, which lasts until it is closed.
func (c *Control) OpenMCP(_ context.Context, by Principal, request MCPRequest) (_ *gateway.Session, err error) {
	watched := c.operatorsLock(request)
	defer func() {
		if err != nil {
			request.Plans.Close()
		}
	}()
	request.Scan, request.Update = false, false
	hosts, err := c.hostsFor(by, &request)
	if err != nil {
		return nil, err
	}
	options := gateway.Options{Lock: request.Lock, Wait: c.policy().MCP.Wait, Version: request.Version, Tell: request.Tell}
	var names, problems []string
	for _, h := range hosts {
		options.Servers, names = append(options.Servers, h.server()), append(names, h.plan.Name)
		if h.plan.Error != "" {
			problems = append(problems, h.plan.Name+": "+h.plan.Error)
		}
	}
	if len(problems) == len(hosts) {
		c.note(by.event("mcp.refused", audit.Details{"servers": names, "reason": audit.Text(strings.Join(problems, "\n"))}))
		return nil, fault.New(fault.Invalid, "%s", strings.Join(problems, "\n"))
	}
	if err := c.record(by.event("mcp.open", audit.Details{"servers": names, "pinned": request.Lock != nil, "client": request.Client})); err != nil {
		return nil, err
	}
	options.Stray = func(name, arguments string) {
		c.note(by.event("mcp.denied", audit.Details{"method": "tools/call", "name": audit.Text(name), "arguments": audit.Text(arguments), "reason": "there is no such tool"}))
		c.alert(by, hosts[0].profile.Name, "", alert.Alert{Kind: alert.UnexpectedTool, Summary: "a client called an MCP tool that does not exist", Subject: name})
	}
	return c.keepSession(by, request, options, watched)
}

func (c *Control) keepSession(by Principal, request MCPRequest, options gateway.Options, lock string) (session *gateway.Session, _ error) {
	c.mcp.mu.Lock()
	defer c.mcp.mu.Unlock()
	count := 0
	for _, other := range c.mcp.sessions {
		if other.Team == by.Team && other.Name == by.Name {
			count++
		}
	}
	if c.mcp.closed || count >= maxMCPSessions {
		return nil, fault.New(fault.Busy, "this key has %d sessions of the MCP gateway, which is the limit, or Caisson is stopping", maxMCPSessions)
	}
	watching, stopWatching := context.WithCancel(context.Background())
	options.Closed = func() {
		stopWatching()
		request.Plans.Close()
		c.note(by.event("mcp.close", audit.Details{"client": request.Client}))
		c.mcp.mu.Lock()
		defer c.mcp.mu.Unlock()
		delete(c.mcp.sessions, session)
	}
	options.OwnLock = lock == ""
	session = gateway.Open(options)
	go func() {
		select {
		case <-by.Until().Done():
			session.Close()
		case <-watching.Done():
		}
	}()
	if c.mcp.sessions == nil {
		c.mcp.sessions = map[*gateway.Session]mcpOwner{}
	}
	if c.mcp.sessions[session] = (mcpOwner{by, request.sandbox}); lock != "" {
		go lockfile.Watch(watching, lock, func(changed *lockfile.Lock, err error) {
			if err == nil {
				session.SetLock(changed)
			} else {
				c.log.Error("the MCP lock file cannot be read, so the last one holds", "error", err)
			}
		})
	}
	return session, nil
}

// closeMCP comes before the node's close, so that no server is started again.
func (c *Control) closeMCP() {
	c.mcp.mu.Lock()
	c.mcp.closed = true
	var closing sync.WaitGroup
	for session := range c.mcp.sessions {
		closing.Go(func() { session.Close() })
	}
	c.mcp.mu.Unlock()
	closing.Wait()
}

// MCPInspections is what servers showed when each was started by itself.
type MCPInspections struct {
	Servers []MCPInspection `json:"servers"`
	// LockFile is the operator's, if the request had to use that. Only the operator is told.
	LockFile string `json:"lockFile,omitempty"`
}

// MCPInspection is one server's.
type MCPInspection struct {
	gateway.Inspection
	// Sandbox is the one that it ran in, and Installer the one that fetched its packages, unless they were cached.
	Sandbox   string `json:"sandbox,omitempty"`
	Installer string `json:"installer,omitempty"`
	// The rest is for a scan. Anonymous is set if a remote server listed its tools with no credential.
	Anonymous bool `json:"anonymous,omitempty"`
	mcpActivity
}

// InspectMCP starts servers, and returns their packages and what they offer.
func (c *Control) InspectMCP(ctx context.Context, by Principal, request MCPRequest) (all MCPInspections, _ error) {
	defer func() { request.Plans.Close() }()
	if by.IsOperator() {
		all.LockFile = c.operatorsLock(request)
	} else if request.Plans == nil {
		// They would start with their secrets whatever the pins say, and their entries and lists pass no guard.
		return all, fault.New(fault.Forbidden, "scanning or pinning the servers of mcp.config takes the operator's admin key: name a file of your own")
	}
	hosts, err := c.hostsFor(by, &request)
	if err == nil {
		err = c.record(by.event("mcp.inspect", audit.Details{"servers": len(hosts), "scan": request.Scan}))
	}
	if err != nil {
		return all, err
	}
	all.Servers = make([]MCPInspection, len(hosts))
	var inspecting sync.WaitGroup
	turns := make(chan struct{}, 4)
	for i, h := range hosts {
		turns <- struct{}{}
		inspecting.Go(func() {
			defer func() { <-turns }()
			all.Servers[i] = h.inspect(ctx)
		})
	}
	inspecting.Wait()
	return all, nil
}

func (h *mcpHost) inspect(ctx context.Context) (found MCPInspection) {
	var pin *lockfile.Server
	if lock := h.request.Lock; lock != nil && !h.request.Update {
		if pinned, has := lock.Servers[h.plan.Name]; has {
			pin = &pinned
		}
	}
	look := func() gateway.Inspection {
		return gateway.Inspect(ctx, h.server(), pin, h.request.Version, h.request.Scan, func() { found.Listening = h.listening(ctx) })
	}
	if h.request.Scan && h.plan.URL != "" {
		h.anonymous = true
		found.Inspection = look()
		found.Anonymous, h.anonymous = found.Error == "", false
	}
	if !found.Anonymous || len(h.plan.Credentials) > 0 {
		found.Inspection = look()
	}
	found.Config, found.Sandbox, found.Installer = h.plan.Config, h.ranIn, h.installedIn
	if h.request.Scan {
		if err := h.readActivity(ctx, &found.mcpActivity); err != nil {
			found.Error = "what it did cannot be read back: " + err.Error()
		}
	}
	return found
}

// admit decides on one server. Its error is for what no server of the request can do without.
func (h *mcpHost) admit() (err error) {
	c, plan := h.control, h.plan
	h.rules, err = h.Rules()
	switch {
	case h.request.Scan && h.by.IsOperator() && err != nil: // a server is scanned before it is listed
		h.rules, _ = policy.MCP{}.Server(plan.Name)
	case err != nil:
		plan.Error = outcomeOf(err)
	case plan.Error == "" && plan.URL == "" && len(plan.Argv) == 0:
		plan.Error = "it has no command and no URL"
	}
	if h.profile, err = c.resolveFor(h.by, policy.Request{Profile: h.rules.Profile}); err != nil {
		return err
	}
	if h.trusted {
		h.profile.Egress = h.rules.Egress(h.profile.Egress)
	}
	if h.request.Scan && plan.URL == "" {
		h.profile.Egress, h.rules.Volumes = policy.Egress{Caps: h.profile.Egress.Caps, Place: h.rules.Key("egress")}, nil
	}
	h.prepare()
	if plan.URL != "" && plan.Error == "" {
		if _, err := h.networkFor(plan.URL); err != nil {
			plan.Error = outcomeOf(err)
		}
	}
	return nil
}

func (h *mcpHost) server() gateway.Server {
	s := gateway.Server{
		Name: h.plan.Name, Rules: h.rules, Code: lockfile.Code{Config: h.plan.Config, Program: h.plan.Program},
		Problem: h.plan.Error, Host: h,
	}
	copies := slices.DeleteFunc(slices.Clone(h.plan.Copies), func(path string) bool { return h.rules.Volumes[path] != "" })
	if len(copies) > 0 {
		s.Note = fmt.Sprintf("It works on a copy of %s. What it changes there does not reach the user's own files, and is lost when the session ends.", strings.Join(copies, ", "))
	}
	return s
}
