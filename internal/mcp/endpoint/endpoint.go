// Package endpoint offers an MCP server, or the gateway, to clients, over stdio or
// streamable HTTP. It says who each client is, and when it has gone.
package endpoint

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// MaxMessage is the size of the largest message from a client.
const MaxMessage = gateway.MaxMessage

// Caller is who a client is.
type Caller struct {
	// Subject is stdio, anonymous, key:TEAM/NAME, oauth:SUBJECT or sandbox:ID.
	Subject string
	// Key is the Caisson key that it presented, or names the one behind a sandbox's token.
	// An OAuth token is never handed on, so that nothing can pass it to another server.
	Key string
}

// Open makes a new server for one client, which is waiting. The context ends
// when that client has gone, and release, unless it is nil, is called then.
type Open func(ctx context.Context, caller Caller) (server *mcp.Server, release func(), err error)

// endingWith ends each request when client does. The SDK would wait for them.
func endingWith(client context.Context) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(client, cancel)()
			return next(ctx, method, request)
		}
	}
}
