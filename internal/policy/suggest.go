package policy

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// pathsPerRule is how many paths a draft lists before it takes their folders.
const pathsPerRule = 12

// Attempt is something that a sandbox asked of the network. It has no port if
// it got no further than a lookup, and no method unless it was read as HTTP.
type Attempt struct {
	Host   string `json:"host"`
	Port   uint16 `json:"port,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Rule is the rule that allowed or refused it.
	Rule   string `json:"rule,omitempty"`
	Denied bool   `json:"denied,omitempty"`
}

// Suggest drafts the narrowest egress section that allows the attempts. They
// are a guest's words, so each is parsed again and quoted.
func Suggest(profile string, attempts []Attempt) string {
	packages := false
	// A nil set of methods stands for a connection that was not read.
	seen := map[netaddr.Endpoint]map[string][]string{}
	reached := map[netaddr.Host]bool{}
	for _, a := range attempts {
		host, err := netaddr.ParseHost(a.Host)
		if addr, literal := host.Addr(); err != nil || literal && netaddr.Classify(addr) == netaddr.Forbidden {
			continue
		}
		if strings.HasPrefix(a.Rule, PackagesRule) && !a.Denied {
			packages, reached[host] = true, true
			continue
		}
		to := netaddr.Endpoint{Host: host, Port: a.Port}
		if reached[host] = reached[host] || a.Port != 0; seen[to] == nil {
			seen[to] = map[string][]string{}
		}
		if requested, err := netaddr.ParsePath(a.Path); err == nil && IsMethod(a.Method) && !requested.Ambiguous() {
			seen[to][a.Method] = append(seen[to][a.Method], requested.String())
		}
	}

	var rules strings.Builder
	for _, to := range slices.SortedFunc(maps.Keys(seen), func(a, b netaddr.Endpoint) int { return cmp.Compare(a.String(), b.String()) }) {
		if to.Port != 0 || !reached[to.Host] {
			draftRules(&rules, to, seen[to])
		}
	}
	draft := "version: 1\nprofiles:\n  " + strconv.Quote(profile) + ":\n    egress:\n"
	if packages {
		draft += "      packages: true\n"
	}
	if rules.Len() == 0 {
		return draft + "      allow: []\n"
	}
	return draft + "      allow:\n" + rules.String()
}

func draftRules(out *strings.Builder, to netaddr.Endpoint, pathsByMethod map[string][]string) {
	const indent = "          "
	head := "        - host: " + strconv.Quote(to.Host.String()) + "\n" + indent + "ports: [" + strconv.Itoa(int(to.Port)) + "]\n"
	if to.Port == 0 {
		head = "        - host: " + strconv.Quote(to.Host.String()) + "  # only looked up: allow it, run again, and the next draft has its port\n"
	}
	if rangeClass(netaddr.Exactly(to.Host)) == netaddr.Private {
		head += indent + "# private: true  # needed for this address; think twice\n"
	}
	if len(pathsByMethod) == 0 {
		out.WriteString(head)
	}
	for _, method := range slices.Sorted(maps.Keys(pathsByMethod)) {
		out.WriteString(head + indent + "methods: [" + method + "]\n" + indent + "paths: [" + strings.Join(draftPaths(pathsByMethod[method]), ", ") + "]\n")
	}
}

// draftPaths gives up the deepest level, for as long as there are too many.
func draftPaths(paths []string) []string {
	depth := 0
	for _, p := range paths {
		depth = max(depth, min(strings.Count(p, "/"), 16))
	}
	for ; ; depth-- {
		patterns := map[string]bool{}
		for _, p := range paths {
			pattern := netaddr.EscapePath(p)
			if segments := strings.SplitN(p, "/", depth+2); len(segments) > depth+1 {
				pattern = strings.TrimSuffix(netaddr.EscapePath(path.Clean("/"+strings.Join(segments[:depth+1], "/"))), "/") + "/*"
			}
			patterns[strconv.Quote(pattern)] = true
		}
		if len(patterns) <= pathsPerRule {
			return slices.Sorted(maps.Keys(patterns))
		}
	}
}
