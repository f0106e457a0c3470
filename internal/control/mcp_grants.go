package control

import (
	"context"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// NeedOfMCP is NeedOf for the servers of a session or an inspection.
func (c *Control) NeedOfMCP(ctx context.Context, by Principal, request MCPRequest) (need Need, err error) {
	if by.Role == Approver || len(request.Plans) > config.MaxServers {
		return need, nil
	}
	var names []string
	for _, plan := range request.Plans {
		names = append(names, plan.Name)
	}
	if request.Plans == nil {
		servers, err := c.operatorsServers(by, request.Only)
		if fault.Is(err, fault.Unavailable) {
			return need, err
		}
		for _, server := range servers {
			names = append(names, server.Name)
		}
	}
	var templates []string
	for _, name := range names {
		need.Secrets = append(need.Secrets, c.secretsOfServer(by, name, request.Plans == nil || by.IsOperator())...)
		rules, _ := c.policy().MCP.Server(name) // one that is denied has none
		if rules.Template != "" {
			templates = append(templates, rules.Template)
		}
	}
	slices.Sort(templates)
	need.Sources, err = c.SourcesOf(ctx, by, slices.Compact(templates)...)
	return need, err
}

// SourcesOfOption returns those of the servers that a stored sandbox has chosen with the option mcp.
func (c *Control) SourcesOfOption(ctx context.Context, record store.Sandbox) ([]string, error) {
	a, err := c.openAsked(record)
	if err != nil || len(a.MCP.Servers) == 0 {
		return nil, err
	}
	need, err := c.NeedOfMCP(ctx, Principal{Team: record.Team, Name: record.Principal, Role: Agent}, MCPRequest{Only: a.MCP.Servers})
	return need.Sources, err
}

// secretsOfServer follows mcpHost.admit: a server that the operator chose has its own rules, and any other those of a profile.
func (c *Control) secretsOfServer(by Principal, name string, trusted bool) (names []string) {
	settings := c.policy().MCP
	rules, err := settings.Server(name)
	if err != nil || !trusted && settings.Lists(name) {
		return nil
	}
	egress := rules.Egress(policy.Egress{})
	if !trusted {
		profile, _ := c.resolveFor(by, policy.Request{Profile: rules.Profile}) // one that is refused has no rules
		egress = profile.Egress
	}
	for _, rule := range egress.Allow {
		if rule.Secret != "" {
			names = append(names, rule.Secret)
		}
	}
	return names
}
