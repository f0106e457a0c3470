// Package gateway stands between one MCP client and its servers. It merges
// what they offer, and holds each message to the rules, the lock and the guard.
//
// It works on JSON-RPC itself and not on an SDK's types, which would drop the
// fields that they do not know. All that a server sends is hostile.
//
// Locks: a server's, then a link's or a peer's. None is held while a message is sent.
package gateway

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// The revisions of MCP. From Sessionless on, each request says what the handshake once did.
const (
	Sessionless = "2026-07-28"
	withSession = "2025-11-25"
)

// Versions lists the revisions that are spoken, newest first.
var Versions = []string{Sessionless, withSession, "2025-06-18", "2025-03-26", "2024-11-05"}

// Host is control, as one server of one session sees it. Its errors may be shown to the client.
type Host interface {
	// Install fetches the server's packages, those of the pin if there is one, and returns them.
	Install(ctx context.Context, pin *lockfile.Server) (lockfile.Server, error)
	// Connect starts the server, or reaches it. After a fault.Forbidden it is not called again.
	Connect(ctx context.Context) (Conn, error)
	// Close ends its sandbox. A later Connect makes another.
	Close()

	// Rules returns those of the policy now in force, or says that it no longer allows the server.
	Rules() (policy.MCPServer, error)
	// Record audits an action, which must not go ahead if that fails.
	Record(action string, details map[string]any) error
	// Ask returns nil once a person has approved, and else why none has.
	Ask(ctx context.Context, question Question) error
	// Alert raises one, and reports whether the policy stops the server for it.
	Alert(alert.Alert) (stops bool)
	// Denials returns the refusals of its egress since a moment.
	Denials(since time.Time) []string
	// Conceal masks the credentials of its own entry.
	Conceal(text string) string
	// Screen passes a JSON value through the output guard.
	Screen(ctx context.Context, value []byte, method string) ([]byte, error)
}

// Question is what a person is asked to approve.
type Question struct {
	Rule, Summary string
	// Scope is the same for the actions that an approval for a time also covers.
	Scope string
	Head  string
	Body  []byte
}

// Server is one that a session has.
type Server struct {
	Name string
	// Rules are those of the session's start. Verdicts and volumes are the Host's, since a session may outlast a policy.
	Rules policy.MCPServer
	// Code has no packages yet.
	Code lockfile.Code
	// Note is added to its instructions.
	Note string
	// Problem, if set, is why it cannot be started. Its Host is then only for records.
	Problem string
	Host    Host
}

// Options describe a session.
type Options struct {
	Servers []Server
	// Lock may be nil. Tools are then held to what they were when the session first saw them.
	Lock *lockfile.Lock
	// OwnLock is set if the lock file is the caller's, and not the operator's.
	OwnLock bool
	// Wait is how long the first request waits for servers that are starting.
	Wait    time.Duration
	Version string
	// Tell gives a line to the person who runs the gateway.
	Tell func(string)
	// Stray records a call of a tool that is no server's.
	Stray func(name, arguments string)
	// Closed is called once, when nothing is left of the session.
	Closed func()
}
