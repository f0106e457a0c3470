package endpoint

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const sessionsPerSubject = 256

// NewSessions returns a handler that must be closed. Each client has a server of the SDK's.
func NewSessions(open Open, options SessionOptions) *Sessions {
	return newSessions(func(of *session) (http.Handler, func(), error) {
		server, release, err := open(of.ctx, of.caller)
		if err != nil {
			return nil, nil, err
		}
		server.AddReceivingMiddleware(endingWith(of.ctx), naming(of))
		return handlerOf(server, options.Sessionless), func() {
			for connected := range server.Sessions() {
				_ = connected.Close() // it can only say that the client has gone
			}
			if release != nil {
				release()
			}
		}, nil
	}, options, sessionsPerSubject, "with --sessionless")
}

func handlerOf(server *mcp.Server, sessionless bool) http.Handler {
	handler := func(stateless bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
			Stateless: stateless, PropagateRequestCancellation: true, MaxRequestBodyBytes: MaxMessage,
			DisableLocalhostProtection: true, // it would refuse the name of a proxy; the gate checks Host
		})
	}
	stateful, stateless := handler(false), handler(true)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sessionless && isSessionless(r) {
			stateless.ServeHTTP(w, r)
		} else {
			stateful.ServeHTTP(w, r)
		}
	})
}

// naming learns a session's ID before its client does.
func naming(named *session) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, request)
			if connected := request.GetSession().(*mcp.ServerSession); method == "initialize" && err == nil && named.name(connected.ID()) {
				go func() {
					_ = connected.Wait() // the server may close it too
					named.end()
				}()
			}
			return result, err
		}
	}
}
