package link

import (
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// The calls by which a front learns what only a worker's memory has, and acts on that. See control.Oversight.
const (
	// Approvals takes a team, and FlushTrace a sandbox's ID.
	Approvals  Call[string, []control.Approval]          = "approvals"
	FlushTrace Call[string, None]                        = "flush-trace"
	Glances    Call[Glancing, map[string]control.Glance] = "glances"
	KeptOutput Call[OutputAfter, control.RecentOutput]   = "kept-output"
	Judge      Call[control.Findings, None]              = "judge"
	Kill       Call[Of[control.Caller], None]            = "kill"
	SaveUse    Call[None, None]                          = "save-use"
	Reload     Call[control.Caller, control.Reloaded]    = "reload"
)

// The calls by which a worker has a front use the audit log or a key. See control.Services.
const (
	Notify         Call[control.Notice, None]      = "notify"
	WasVisited     Call[Of[string], bool]          = "was-visited"
	Activity       Call[Of[string], report.Report] = "activity"
	GrantServers   Call[string, None]              = "grant-servers"
	Reauthenticate Call[string, control.Caller]    = "reauthenticate"
)

// Glancing names some sandboxes of a team.
type Glancing struct {
	Team      string   `json:"team"`
	Sandboxes []string `json:"sandboxes"`
	Measure   bool     `json:"measure,omitempty"`
}

// OutputAfter asks for a sandbox's since a revision.
type OutputAfter struct {
	Team     string `json:"team"`
	Sandbox  string `json:"sandbox"`
	Revision int64  `json:"revision"`
}
