package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/match"
)

// MCPVerdict is what happens to a tool call, or to a server's request of the client.
type MCPVerdict string

// The verdicts.
const (
	MCPAllow MCPVerdict = "allow"
	MCPAsk   MCPVerdict = "ask"
	MCPDeny  MCPVerdict = "deny"
)

// MCP is the policy's mcp key. The zero value is the default.
type MCP struct {
	// Config and Lock are the operator's own files, if there are any.
	Config, Lock string
	// Teams may use the servers of Config.
	Teams Teams
	// Wait is how long a client's first request waits for servers that are starting.
	Wait time.Duration

	denyUnlisted bool
	defaults     *MCPServer
	servers      map[string]MCPServer
}

// MCPServer is the rules for one server.
type MCPServer struct {
	// Profile gives its sandbox's tier, limits, guard and alerts. Empty is the default profile.
	Profile, Template string
	// Install lets its packages be fetched from the mirrors, by a sandbox that ends before it starts.
	Install bool
	// Volumes are mounted, by path.
	Volumes map[string]string
	// Requests has the verdicts on sampling, elicitation and roots.
	Requests map[string]Ruling
	// Timeout is how long it may be silent about a call, and StartTimeout how long it has to answer at first.
	Timeout, StartTimeout time.Duration
	// AlertCalls, AlertBytes and MaxCalls count by the minute. Zero is no bound.
	AlertCalls, MaxCalls int
	AlertBytes           Size

	// place is its key in the file, whether or not the file has it.
	place  string
	tools  []toolRule
	egress *Egress
}

// Ruling is a verdict, and the place in the policy that gives it.
type Ruling struct {
	Verdict MCPVerdict
	Rule    string
}

type toolRule struct {
	pattern string
	Ruling
}

var (
	mcpTimeRange  = bounds[time.Duration]{100 * time.Millisecond, 24 * time.Hour}
	mcpCountRange = bounds[int]{1, 1_000_000_000}
)

func defaultMCPServer() MCPServer {
	return MCPServer{
		Install: true, Timeout: 2 * time.Minute, StartTimeout: time.Minute, AlertCalls: 300, AlertBytes: 64 * MiB,
		Requests: map[string]Ruling{
			"sampling": {MCPAsk, "mcp.defaults.sampling"}, "elicitation": {MCPAllow, "mcp.defaults.elicitation"}, "roots": {MCPDeny, "mcp.defaults.roots"},
		},
	}
}

// Lists reports whether the file has rules for a server of that name.
func (m MCP) Lists(name string) bool {
	_, listed := m.servers[name]
	return listed
}

// Names returns those of the servers that the file has rules for.
func (m MCP) Names() []string { return slices.Sorted(maps.Keys(m.servers)) }

// Server returns the rules for a server, or says that it may not run.
func (m MCP) Server(name string) (MCPServer, error) {
	server, listed := m.servers[name]
	if !listed && m.denyUnlisted {
		return server, fault.New(fault.Forbidden, "it is denied by mcp.unlisted: add %.100q to mcp.servers in the policy", name)
	}
	if !listed {
		server = m.unlisted()
	}
	server.place = "mcp.servers." + name
	return server, nil
}

func (m MCP) unlisted() MCPServer {
	if m.defaults != nil {
		return *m.defaults
	}
	return defaultMCPServer()
}

// Rules returns the egress rules of all servers.
func (m MCP) Rules() (rules []Rule) {
	for _, name := range m.Names() {
		if egress := m.servers[name].egress; egress != nil {
			rules = append(rules, egress.Allow...)
		}
	}
	return rules
}

// Key returns the place in the policy of one of the server's settings.
func (s MCPServer) Key(setting string) string { return s.place + "." + setting }

// Tool decides on a tool. The server's own rules come before the defaults, and within each the most exact pattern does.
func (s MCPServer) Tool(name string) Ruling {
	for _, rule := range s.tools {
		if match.Stars(strings.Split(rule.pattern, "*"), name) {
			return rule.Ruling
		}
	}
	return Ruling{MCPAllow, s.Key("tools")}
}

// Egress returns what a server may reach under a profile: its own rules alone, with the profile's caps unless it has others.
func (s MCPServer) Egress(profile Egress) Egress {
	own := Egress{CallersMayAllow: profile.CallersMayAllow}
	if s.egress != nil {
		own = *s.egress
	}
	caps := profile.Caps
	own.Caps = Caps{cmp.Or(own.Caps.Rate, caps.Rate), cmp.Or(own.Caps.Total, caps.Total), cmp.Or(own.Caps.Connections, caps.Connections)}
	own.Place = s.Key("egress")
	return own
}

func (m *MCP) reader() reader {
	return func(v value) error {
		var servers value
		err := fields(map[string]reader{
			"config":   scalar(&m.Config, text),
			"lock":     scalar(&m.Lock, text),
			"teams":    m.Teams.reader(),
			"wait":     scalar(&m.Wait, mcpTimeRange.parse(ParseDuration)),
			"unlisted": scalar(&m.denyUnlisted, either("allow", "deny")),
			"defaults": func(v value) error {
				m.defaults = new(defaultMCPServer())
				return fields(m.defaults.readers())(v)
			},
			"servers": func(v value) error {
				servers = v // read once the defaults are known
				return nil
			},
		})(v)
		if err != nil || servers.node == nil {
			return err
		}
		entries, err := servers.entries()
		m.servers = map[string]MCPServer{}
		for _, e := range entries {
			server := m.unlisted()
			if err := server.readOwn(e.value); err != nil {
				return err
			}
			m.servers[e.name] = server
		}
		return err
	}
}

// readOwn also takes the keys that grant something, which the defaults cannot have.
func (s *MCPServer) readOwn(v value) error {
	s.Requests = maps.Clone(s.Requests)
	readers := s.readers()
	readers["egress"] = func(v value) error {
		s.egress = new(Egress)
		return s.egress.reader()(v)
	}
	readers["volumes"] = func(v value) error {
		entries, err := v.entries()
		s.Volumes = map[string]string{}
		for _, e := range entries {
			var name string
			if err := scalar(&name, text)(e.value); err != nil {
				return err
			}
			if !path.IsAbs(e.name) {
				return e.key.errorf("%.100q is not an absolute path: write /PATH: VOLUME", e.name)
			}
			s.Volumes[path.Clean(e.name)] = name
		}
		return err
	}
	return fields(readers)(v)
}

func (s *MCPServer) readers() map[string]reader {
	readers := map[string]reader{
		"profile":       scalar(&s.Profile, text),
		"template":      scalar(&s.Template, text),
		"install":       scalar(&s.Install, boolean),
		"timeout":       scalar(&s.Timeout, mcpTimeRange.parse(ParseDuration)),
		"start_timeout": scalar(&s.StartTimeout, mcpTimeRange.parse(ParseDuration)),
		"tools":         s.readTools,
		"per_minute": fields(map[string]reader{
			"alert_calls": scalar(&s.AlertCalls, mcpCountRange.parse(parseCount)),
			"alert_bytes": scalar(&s.AlertBytes, outputRange.parse(ParseSize)),
			"max_calls":   scalar(&s.MaxCalls, mcpCountRange.parse(parseCount)),
		}),
	}
	for kind := range s.Requests {
		readers[kind] = func(v value) error {
			ruling := Ruling{Rule: v.path}
			err := scalar(&ruling.Verdict, parseMCPVerdict)(v)
			s.Requests[kind] = ruling
			return err
		}
	}
	return readers
}

func (s *MCPServer) readTools(v value) error {
	entries := []entry{{name: "*", value: v}}
	if v.isNull() || v.node.Value == "" {
		var err error
		if entries, err = v.entries(); err != nil {
			return v.errorf("expected a verdict, or names with verdicts, such as {write_file: ask}")
		}
	}
	own := make([]toolRule, len(entries))
	for i, e := range entries {
		own[i].pattern, own[i].Rule = e.name, e.value.path
		if err := scalar(&own[i].Verdict, parseMCPVerdict)(e.value); err != nil {
			return err
		}
	}
	// Among patterns that are as exact, the stricter verdict wins.
	exactness := func(r toolRule) int {
		return 2*len(strings.ReplaceAll(r.pattern, "*", "")) - min(1, strings.Count(r.pattern, "*"))
	}
	slices.SortStableFunc(own, func(a, b toolRule) int { return cmp.Or(exactness(b)-exactness(a), cmp.Compare(b.Verdict, a.Verdict)) })
	s.tools = append(own, s.tools...)
	return nil
}

func parseMCPVerdict(word string) (MCPVerdict, error) {
	if verdict := MCPVerdict(strings.ToLower(word)); verdict == MCPAllow || verdict == MCPAsk || verdict == MCPDeny {
		return verdict, nil
	}
	return "", fmt.Errorf("%.40q is none of allow, ask and deny", word)
}

// checkProfiles refuses a profile that the policy lacks.
func (m MCP) checkProfiles(p *Policy) error {
	for _, server := range append(slices.Collect(maps.Values(m.servers)), m.unlisted()) {
		if _, known := p.profiles[server.Profile]; !known && server.Profile != "" {
			return fmt.Errorf("mcp: there is no profile %q: the policy has %s", server.Profile, p.names())
		}
	}
	return nil
}
