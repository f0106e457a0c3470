package policy

import (
	"testing"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestAServersOwnRuleAndThenTheMostExactDecidesOnATool(t *testing.T) {
	p, err := Parse([]byte(`version: 1
mcp:
  servers: {a: {tools: {"get_*": allow, "*_key": deny, get_user: ask}}}
  defaults: {tools: {get_file: deny, "*": ask}}
`))
	testmain.Must(t, err)
	rules, err := p.MCP.Server("a")
	testmain.Must(t, err)
	for tool, want := range map[string]MCPVerdict{"get_file": MCPAllow, "get_user": MCPAsk, "get_key": MCPDeny, "other": MCPAsk} {
		if got := rules.Tool(tool); got.Verdict != want {
			t.Errorf("%s got %v", tool, got)
		}
	}
}
