package ports

import (
	"context"
	"net/http"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/endpoint"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

const sandboxSubject = "sandbox:"

func (rt *Router) newMCPSessions(version string) *endpoint.Sessions {
	return endpoint.NewRelay(func(ctx context.Context, caller endpoint.Caller) (gateway.Conn, error) {
		return rt.ports.OpenMCP(ctx, strings.TrimPrefix(caller.Subject, sandboxSubject), caller.Key, version)
	}, endpoint.SessionOptions{Log: rt.door.Log})
}

// serveMCP answers for a sandbox that was created with E2B's option mcp, and reports whether this is one.
func (rt *Router) serveMCP(w http.ResponseWriter, r *http.Request, to route) bool {
	visit, err := rt.ports.EnterMCP(r.Context(), control.PortRequest{
		Sandbox: to.sandbox, Port: to.port, Token: endpoint.Bearer(r), Method: r.Method, Path: r.URL.Path, From: r.RemoteAddr,
	})
	if err != nil {
		rt.writeError(w, r, to, err)
	}
	if visit == nil {
		return err != nil
	}
	defer visit.Done()
	switch {
	case r.Header.Get("Origin") != "":
		rt.writeError(w, r, to, fault.New(fault.Forbidden, "a web page may not call a sandbox's MCP servers"))
	case strings.TrimSuffix(r.URL.Path, "/") != "/mcp":
		rt.writeError(w, r, to, fault.New(fault.NotFound, "the MCP endpoint is at /mcp"))
	default:
		rt.mcp.Serve(w, r, endpoint.Caller{Subject: sandboxSubject + to.sandbox, Key: visit.Credential})
	}
	return true
}
