package link

import (
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// The calls that a worker makes of any front. Most are the store's methods of the same names.
const (
	Leave Call[None, None] = "leave"

	Sandbox            Call[string, store.Sandbox]    = "sandbox"
	TakeOn             Call[Of[None], store.Sandbox]  = "take-on"
	SandboxesOfRequest Call[Request, []store.Sandbox] = "sandboxes-of-request"
	AddSandbox         Call[store.Sandbox, None]      = "add-sandbox"
	PutState           Call[State, None]              = "put-state"
	SetDeadline        Call[Of[time.Time], None]      = "set-deadline"
	SetNetwork         Call[Of[string], None]         = "set-network"
	SetMarks           Call[Of[policy.Marks], None]   = "set-marks"
	SetHolders         Call[Of[[]string], None]       = "set-holders"
	EndSandbox         Call[Of[End], None]            = "end-sandbox"

	AddSnapshot     Call[store.Snapshot, None]    = "add-snapshot"
	SnapshotsCalled Call[Named, []store.Snapshot] = "snapshots-called"
	DeleteSnapshot  Call[string, None]            = "delete-snapshot"

	Team        Call[string, store.Team]    = "team"
	Used        Call[string, store.Amounts] = "used"
	Reserve     Call[store.Sandbox, None]   = "reserve"
	Unreserve   Call[string, None]          = "unreserve"
	PaceStart   Call[string, None]          = "pace-start"
	AddUse      Call[[]store.UseBy, None]   = "add-use"
	Secret      Call[Named, store.Secret]   = "secret"
	Secrets     Call[string, Given]         = "secrets"
	Baseline    Call[Named, store.Baseline] = "baseline"
	PutBaseline Call[store.Baseline, None]  = "put-baseline"

	Standings Call[[]string, map[string]control.Standing] = "standings"

	AppendAudit Call[audit.Batch, None] = "append-audit"
	AwaitSinks  Call[None, None]        = "await-sinks"

	Offer   Call[archive.Offer, archive.Lacking]  = "archive-offer"
	Commit  Call[archive.Commit, archive.Lacking] = "archive-commit"
	Lookup  Call[archive.Lookup, archive.Set]     = "archive-lookup"
	Locate  Call[archive.Locate, archive.Located] = "archive-locate"
	Vouched Call[archive.Vouched, bool]           = "archive-vouched"
)

// Slow has how long the calls may take that wait for more than the database. A front may check each byte of an upload.
var Slow = map[string]time.Duration{string(Notify): time.Minute, string(Offer): 2 * time.Minute, string(Commit): 2 * time.Minute}

// Of is a change to one of the worker's sandboxes.
type Of[T any] struct {
	Sandbox string `json:"sandbox"`
	Value   T      `json:"value"`
	// Revision rises with each that the worker sends.
	Revision int64 `json:"revision,omitempty"`
}

// Named is something of a team's.
type Named struct {
	Team string `json:"team"`
	Name string `json:"name"`
}

// Given is the secrets that a worker may have of a team's. Partial is set unless the team has no others.
type Given struct {
	Secrets []store.Secret `json:"secrets"`
	Partial bool           `json:"partial,omitempty"`
}

// Request is a call with an idempotency key.
type Request struct {
	Team      string `json:"team"`
	Principal string `json:"principal"`
	Key       string `json:"key"`
}

// State is a sandbox's, to be stored unless a later revision has been.
type State struct {
	Record   store.Sandbox `json:"record"`
	Revision int64         `json:"revision"`
	Release  bool          `json:"release,omitempty"`
}

// End is how a sandbox ended.
type End struct {
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
}
