package score

import (
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Control is one thing that a deployment should enforce. IDs never change.
type Control struct {
	ID    string `json:"id"`
	Group string `json:"group"`
	Title string `json:"title"`
	// Weight is its share of the 100 points.
	Weight int `json:"weight"`
}

const (
	boundary        = "Boundary"
	files           = "Files"
	network         = "Network"
	resources       = "Resources"
	secrets         = "Secrets"
	approval        = "Approval"
	evidence        = "Evidence"
	model           = "What the model reads and says"
	tools           = "Tools"
	reproducibility = "Reproducibility"
)

// Controls lists them in the order of a report.
var Controls = []Control{
	{"B1", boundary, "Code does not run on the host's kernel", 12},
	{"B2", boundary, "No sandbox is used twice", 2},
	{"B3", boundary, "Neither the runtime nor the guest has privileges", 4},
	{"B4", boundary, "The API, other sandboxes and the host are out of reach", 3},
	{"B5", boundary, "Guests and agents cannot alter policy, approvals or the log", 3},
	{"B6", boundary, "Runtime and image are known by digest, and bad runtimes refused", 2},
	{"F1", files, "A sandbox's files end with it", 2},
	{"F2", files, "No host folder is mounted, and inputs are read-only copies", 2},
	{"F3", files, "The root is read-only, and /tmp is bounded and runs nothing", 2},
	{"F4", files, "No path leads out of its root", 2},
	{"N1", network, "Nothing leaves without a rule", 6},
	{"N2", network, "No rule opens metadata or link-local addresses", 3},
	{"N3", network, "Private addresses take a rule that says so", 3},
	{"N4", network, "A name cannot change its address between check and use", 2},
	{"N5", network, "Denied names reach no resolver", 2},
	{"N6", network, "Allowed and denied connections are logged", 2},
	{"N7", network, "Traffic is capped in rate, total and connections", 2},
	{"R1", resources, "A cgroup caps CPU time", 2},
	{"R2", resources, "A cgroup caps memory, without swap", 2},
	{"R3", resources, "Processes are capped", 2},
	{"R4", resources, "The host enforces the deadline", 2},
	{"R5", resources, "Disk space and output are capped", 2},
	{"S1", secrets, "The guest has none of the host's credentials", 3},
	{"S2", secrets, "The broker adds a secret, and only for its hosts", 3},
	{"S3", secrets, "Handles and tokens work for one sandbox, while it lives", 2},
	{"A1", approval, "A write to the outside can wait for a person", 3},
	{"A2", approval, "An approval is exact, expires, and comes from someone else", 2},
	{"E1", evidence, "What callers and guests do is logged", 3},
	{"E2", evidence, "The log shows tampering, and leaves the server in time", 4},
	{"E3", evidence, "Suspicious behaviour raises alerts", 2},
	{"E4", evidence, "Gradual change in a key's use raises alerts", 1},
	{"G1", model, "Output is filtered on its way to the model", 2},
	{"G2", model, "The agent's reply can pass the same filter", 1},
	{"G3", model, "Code is checked before a run, and the run can be reviewed", 1},
	{"G4", model, "Private data and untrusted content together close the way out", 1},
	{"G5", model, "Callers see no error or path of the host's", 1},
	{"T1", tools, "An MCP server's tools are listed first, and watched after", 1},
	{"T2", tools, "MCP over HTTP demands OAuth 2.1", 0},
	{"T3", tools, "Each MCP server has its own sandbox", 2},
	{"T4", tools, "Unknown tools and heavy use of tools raise alerts", 1},
	{"T5", tools, "MCP servers are scanned, and held to their pins", 1},
	{"D1", reproducibility, "Recorded calls replay without a network", 1},
	{"D2", reproducibility, "A running sandbox can be saved, restored and forked", 1},
}

// Choose returns the controls that have one of the IDs, such as B1, or letters, such as N. With none it returns all.
func Choose(names []string) ([]Control, error) {
	if len(names) == 0 {
		return Controls, nil
	}
	chosen := map[string]bool{}
	for _, name := range names {
		wanted, known := strings.ToUpper(strings.TrimSpace(name)), false
		for _, control := range Controls {
			if wanted == control.ID || wanted == control.ID[:1] {
				chosen[control.ID], known = true, true
			}
		}
		if !known {
			return nil, fault.New(fault.Invalid, "there is no control %.32q: name one such as B1, or a group by one of B, F, N, R, S, A, E, G, T and D", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(Controls), func(c Control) bool { return !chosen[c.ID] }), nil
}
