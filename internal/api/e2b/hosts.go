package e2b

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
)

// Daemon has only the routes of a sandbox's daemon, for a client that gives it a host of its own.
func Daemon(shared httpio.Door) http.Handler {
	d, mux := door{shared}, http.NewServeMux()
	mux.HandleFunc("GET /health", d.health)
	d.registerFiles(mux)
	d.registerProcesses(mux)
	d.registerFilesystem(mux)
	return d.Seal(mux)
}

// Interpreter is as Daemon, for a sandbox's interpreter.
func Interpreter(shared httpio.Door) http.Handler {
	d, mux := door{shared}, http.NewServeMux()
	mux.HandleFunc("GET /health", d.health)
	d.registerInterpreter(mux)
	return d.Seal(mux)
}
