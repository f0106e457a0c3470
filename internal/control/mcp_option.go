package control

import (
	"context"
	"crypto/hmac"
	"io"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// E2B's SDKs carry out the option mcp by running a program in the sandbox, with a token and the caller's credentials.
// Control stands in for that program, its file and its port, so that neither enters the sandbox.
const (
	// MCPPort is where the SDKs expect the servers.
	MCPPort = 50005

	mcpProgram       = "mcp-gateway"
	mcpTokenFile     = "/etc/mcp-gateway/.token"
	mcpTokenVariable = "GATEWAY_ACCESS_TOKEN"

	// mcpToken is that of a holder for whom no SDK has chosen one.
	mcpToken TokenKind = "mcp"
)

// mcpOption is a sandbox's choice among the operator's servers.
type mcpOption struct {
	Servers []string `json:"servers"`
	// Token is the SDK's, for the sandbox and the credential in TokenOf, and so not for a fork or another key.
	Token   string `json:"token,omitempty"`
	TokenOf string `json:"tokenOf,omitempty"`
}

// chooseMCP returns none where the operator has configured no servers, and the template's own program then runs.
func (c *Control) chooseMCP(by Principal, names []string) (mcpOption, error) {
	if len(names) == 0 || c.policy().MCP.Config == "" {
		return mcpOption{}, nil
	}
	_, err := c.operatorsServers(by, names)
	return mcpOption{Servers: names}, err
}

// mcpTemplate is what the SDKs' default for the option stands for, unless the team has a template of that name.
func (c *Control) mcpTemplate(by Principal, request CreateRequest) (template.Template, error) {
	if len(request.MCP) == 0 {
		return template.Template{}, fault.New(fault.Invalid, "the template %s needs the option mcp, with at least one server", mcpProgram)
	}
	_, err := c.operatorsServers(by, request.MCP)
	return template.Template{Name: template.CodeInterpreter}, err
}

func (e *entry) mcpChoice() mcpOption {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.asked.MCP
}

// mcpTokenOf gives each holder its own, which ends with its credential.
func (c *Control) mcpTokenOf(option mcpOption, sandbox store.Sandbox, credential string) string {
	if subject := sandbox.ID + "/" + credential; subject != option.TokenOf {
		return c.sandboxToken(sandbox, mcpToken, subject)
	}
	return option.Token
}

func (g *Guest) startsMCP(command wire.Command) bool {
	isCall := func(arg string) bool { return strings.HasPrefix(arg, mcpProgram+" --config ") }
	if _, hasToken := command.Env[mcpTokenVariable]; !hasToken || !slices.ContainsFunc(command.Argv, isCall) {
		return false
	}
	return g.entry.mcpChoice().Servers != nil
}

// keepMCPToken takes the place of the program. Its arguments are not read: the servers were chosen at the create.
func (g *Guest) keepMCPToken(ctx context.Context, token string, watcher node.Watcher) (wire.Exit, error) {
	if len(token) < 16 || len(token) > 512 {
		return wire.Exit{}, fault.New(fault.Invalid, "%s has 16 to 512 characters", mcpTokenVariable)
	}
	c, e := g.control, g.entry
	e.mu.Lock()
	next := e.asked
	next.MCP.Token, next.MCP.TokenOf = token, e.record.ID+"/"+g.credential
	err := g.audit("mcp.token", audit.Details{"servers": next.MCP.Servers})
	if err == nil {
		err = c.replaceAsked(ctx, e, next)
	}
	e.mu.Unlock()
	if err != nil {
		return wire.Exit{}, err
	}
	const noProcess = 1<<22 + 1 // above any PID, so that a signal for it finds none
	return wire.Exit{}, watcher.Started(noProcess)
}

// readMCPToken reports whether the path is that of the token, which it has then given.
func (g *Guest) readMCPToken(path wire.Path, open func(wire.Entry) io.Writer) (isToken bool, _ error) {
	if path.Path != mcpTokenFile {
		return false, nil
	}
	option := g.entry.mcpChoice()
	if option.Servers == nil {
		return false, nil
	}
	token := g.control.mcpTokenOf(option, g.record, g.credential)
	err := g.audit("file.read", audit.Details{"path": path.Path})
	if err == nil {
		_, err = io.WriteString(open(wire.Entry{Size: int64(len(token)), Sized: true}), token)
	}
	return true, err
}

// MCPVisit is a request that has been let in to the servers that a sandbox has chosen.
type MCPVisit struct {
	// Credential says whose token it had.
	Credential string
	// Done is to be called when it is over.
	Done func()
}

// EnterMCP lets a request in by its token. With no visit and no error, the port is the guest's own.
func (p *Ports) EnterMCP(ctx context.Context, request PortRequest) (*MCPVisit, error) {
	c := p.control
	found, live := c.live.Load(request.Sandbox)
	if !live {
		return nil, nil
	}
	e := found.(*entry)
	option := e.mcpChoice()
	if option.Servers == nil {
		return nil, nil
	}
	refusal := fault.New(fault.Unauthenticated, "the sandbox's MCP token is missing or wrong: send it as Authorization: Bearer TOKEN")
	h, shown := e.findHolder(func(h holder) bool {
		return hmac.Equal([]byte(request.Token), []byte(c.mcpTokenOf(option, e.read(), h.credential)))
	})
	if shown {
		_, refusal = c.lasting(ctx, h.credential)
	}
	t, err := p.admit(e.read(), request, refusal)
	if err != nil {
		return nil, err
	}
	if _, err := c.enter(ctx, e); err != nil {
		p.leave(t, 0, 0)
		return nil, err
	}
	return &MCPVisit{h.credential, func() { p.leave(t, 0, 0) }}, nil
}

// OpenMCP starts a session for a visit. It has no more than an agent's powers, and ends with the sandbox or the credential.
func (p *Ports) OpenMCP(ctx context.Context, sandbox, credential, version string) (_ *gateway.Session, err error) {
	c := p.control
	found, live := c.live.Load(sandbox)
	if !live || found.(*entry).mcpChoice().Servers == nil {
		return nil, errGone
	}
	e := found.(*entry)
	record := e.read()
	// Of a person's session nothing is kept but that it may use this sandbox's profile.
	by := Principal{Team: record.Team, Name: record.Principal, Profiles: []string{record.Profile.Name}, Credential: credential}
	if credential == "" || strings.HasPrefix(credential, sessionPrefix) {
		by.until, err = c.lasting(ctx, credential)
	} else {
		by, err = c.Reauthenticate(ctx, credential)
	}
	if err != nil {
		return nil, err
	}
	by.Role = Agent
	session, err := c.OpenMCP(ctx, by, MCPRequest{Only: e.mcpChoice().Servers, Client: "sandbox:" + sandbox, Version: version, sandbox: sandbox})
	if err == nil && e.read().State == store.Ended {
		session.Close()
		return nil, errGone
	}
	return session, err
}

// endMCPOf ends the sessions of a sandbox that has ended.
func (c *Control) endMCPOf(sandbox string) {
	c.mcp.mu.Lock()
	defer c.mcp.mu.Unlock()
	for session, owner := range c.mcp.sessions {
		if owner.sandbox == sandbox {
			go session.Close()
		}
	}
}
