package link

import (
	"encoding/base64"
	"encoding/json"

	"github.com/caisson-sandbox/caisson/internal/control"
)

// Protocol rises when a front and a worker can no longer work together.
const Protocol = 1

// The calls that a front makes of a worker. A string is a sandbox's ID.
const (
	Poll Call[Polling, Status] = "poll"
	// Refresh says that a team, a secret or a credential has changed.
	Refresh Call[None, None] = "refresh"
	// Adopt has it take on a sandbox that it has been given, and resume one that is moving.
	Adopt Call[string, None] = "adopt"
	// Yield has it give up a sandbox that is paused.
	Yield Call[string, None] = "yield"
	// UnderWay asks whether it is at work on a call with an idempotency key.
	UnderWay Call[Request, bool] = "under-way"
)

// Polling is what a front tells each worker every second.
type Polling struct {
	// Front is where the worker can call this front, unless that is Leaving.
	Front   string `json:"front"`
	Leaving bool   `json:"leaving,omitempty"`
	// Run is the one that the rest is meant for.
	Run       string     `json:"run,omitempty"`
	Enrolment *Enrolment `json:"enrolment,omitempty"`
	Retired   bool       `json:"retired,omitempty"`
}

// Enrolment makes one run of a worker part of the cluster.
type Enrolment struct {
	Name  string `json:"name"`
	Epoch int64  `json:"epoch"`
	// Token goes with each of its calls.
	Token     string `json:"token"`
	TokenKey  []byte `json:"tokenKey"`
	Authority []byte `json:"authority"`
}

// Status is a worker's answer to a poll.
type Status struct {
	Protocol int    `json:"protocol"`
	Version  string `json:"version"`
	// Run is random, and new at each start.
	Run      string `json:"run"`
	Enrolled bool   `json:"enrolled"`
	// Taking is set from when it can start sandboxes until it drains.
	Taking   bool         `json:"taking"`
	Draining bool         `json:"draining,omitempty"`
	Load     control.Load `json:"load"`
}

const (
	// HopHeader is on every request that a front passes on, and on no call.
	HopHeader = "Caisson-Hop"
	// ElsewhereHeader has a worker's run, which no guest knows, if it has done nothing with a request that another should get.
	ElsewhereHeader = "Caisson-Elsewhere"
	// WorkerHeader has a worker's token.
	WorkerHeader = "Caisson-Worker"
)

// Hop is what a front knows of a request that it passes on.
type Hop struct {
	// Run is the worker's that it is meant for, since another may have come to have the address.
	Run string `json:"run"`
	// Sandbox is the one that the worker must have. Without it, the request is new work.
	Sandbox string `json:"sandbox,omitempty"`
	// Asking is set for a request that starts nothing, and that a worker therefore answers while it drains.
	Asking bool            `json:"asking,omitempty"`
	Caller *control.Caller `json:"caller,omitempty"`
	// Changes spares the worker asking again for the team and its secrets.
	Changes control.Changes `json:"changes,omitzero"`

	// AwaitsContinue is set if the body is sent only after an answer of 100.
	AwaitsContinue bool `json:"awaitsContinue,omitempty"`

	Client string `json:"client"`
	TLS    bool   `json:"tls,omitempty"`
	Door   Door   `json:"door"`
}

// Door is the listener of a front's that a request came to.
type Door struct {
	Domain       string `json:"domain"`
	RequireToken bool   `json:"requireToken,omitempty"`
	// API and Ports say which it serves.
	API   bool `json:"api,omitempty"`
	Ports bool `json:"ports,omitempty"`
}

// Encode returns the header's value.
func (h Hop) Encode() string {
	encoded, _ := json.Marshal(h) // it is plain data
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// DecodeHop undoes Encode.
func DecodeHop(value string) (h Hop, _ error) {
	encoded, err := base64.RawURLEncoding.DecodeString(value)
	if err != nil {
		return h, err
	}
	return h, json.Unmarshal(encoded, &h)
}
