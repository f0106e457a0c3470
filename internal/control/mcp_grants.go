package control

import (
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// SecretsOfMCP returns the names of those that a request's servers can use. It decides nothing: the worker refuses a request that is wrong.
func (c *Control) SecretsOfMCP(by Principal, request MCPRequest) (names []string, _ error) {
	if by.Role == Approver || len(request.Plans) > config.MaxServers {
		return nil, nil
	}
	for _, plan := range request.Plans {
		names = append(names, c.secretsOfServer(by, plan.Name, by.IsOperator())...)
	}
	if request.Plans != nil {
		return names, nil
	}
	servers, err := c.operatorsServers(by, request.Only)
	if fault.Is(err, fault.Unavailable) {
		return nil, err
	}
	for _, server := range servers {
		names = append(names, c.secretsOfServer(by, server.Name, true)...)
	}
	return names, nil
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
