package policy

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestAToolsPatternMatchesAsARegularExpressionWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, name := rapid.StringMatching(`[ab*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab]{0,6}`).Draw(t, "name")
		if want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(name); matchesWildcards(pattern, name) != want {
			t.Fatalf("%q on %q should give %v", pattern, name, want)
		}
	})
}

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
