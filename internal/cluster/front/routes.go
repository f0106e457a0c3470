package front

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
)

// startRoute takes one message, which Python's SDK sends in chunks.
const startRoute = "POST /process.Process/Start"

// addRoutes lists the routes that a front does not simply answer from the database.
func (rt *router) addRoutes() {
	const own = admin.Prefix
	handle := func(handler http.HandlerFunc, patterns ...string) {
		for _, pattern := range patterns {
			rt.mux.Handle(pattern, handler)
		}
	}
	rt.addVolumeRoutes()
	handle(rt.ready, "GET /readyz")
	handle(rt.inside, startRoute, "/health", "/files", "/execute", "/contexts", "/contexts/", "/process.Process/", "/filesystem.Filesystem/")
	handle(rt.keyed(rt.create), "POST /sandboxes", "POST /v2/sandboxes")
	handle(rt.keyed(rt.resume), "POST /sandboxes/{id}/connect", "POST /v2/sandboxes/{id}/connect", "POST /sandboxes/{id}/resume")
	handle(rt.keyed(rt.kill), "DELETE /sandboxes/{id}")
	handle(rt.keyed(rt.replay), "POST "+own+"/cassettes/{name}/replay")
	handle(rt.keyed(rt.fork), "POST /sandboxes/{id}/fork")
	handle(rt.keyed(rt.setNetwork), "PUT /sandboxes/{id}/network")
	handle(rt.keyed(rt.toOwner),
		"GET /sandboxes/{id}", "GET /sandboxes/{id}/metrics",
		"POST /sandboxes/{id}/timeout", "POST /sandboxes/{id}/refreshes", "POST /sandboxes/{id}/pause",
		"PUT /sandboxes/{id}/paused-retention", "POST /sandboxes/{id}/snapshots",
		"GET "+own+"/sandboxes/{id}", "GET "+own+"/sandboxes/{id}/usage",
		"POST "+own+"/sandboxes/{id}/terminals", "POST "+own+"/sandboxes/{id}/terminals/{pid}", "DELETE "+own+"/alerts/holds/{id}")
	handle(rt.Local.ServeHTTP, "GET /sandboxes/metrics") // which names no sandbox "metrics"
	handle(rt.keyed(rt.toAsker), "GET "+own+"/approvals/{id}", "GET "+own+"/approvals/{id}/body", "POST "+own+"/approvals/{id}")
	handle(rt.keyed(rt.toGateway), "POST "+own+"/mcp/sessions", "POST "+own+"/mcp/inspections")
	rt.addBuildRoutes()
	handle(rt.keyed(rt.bill), "GET "+own+"/bom")

	handle(rt.thenRefresh,
		"DELETE "+own+"/keys/{id}", "DELETE "+own+"/sessions/{id}", "PATCH "+own+"/teams/{name}",
		"POST /secrets", "POST /secrets/{id}", "DELETE /secrets/{id}", "PUT "+own+"/secrets/{name}")
}

func (rt *router) ready(out http.ResponseWriter, _ *http.Request) {
	if why := rt.Unready(); why != "" {
		http.Error(out, why, http.StatusServiceUnavailable)
		return
	}
	_, _ = out.Write([]byte("ready\n"))
}
