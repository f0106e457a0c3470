package e2b

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const cellKeepalive = 5 * time.Second

// ExecuteRequest is the body of a cell.
type ExecuteRequest struct {
	Code      *string           `json:"code"`
	ContextID string            `json:"context_id,omitempty"`
	Language  string            `json:"language,omitempty"`
	EnvVars   map[string]string `json:"env_vars,omitempty"`
}

type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`
}

func (d door) registerInterpreter(mux *http.ServeMux) {
	mux.Handle("POST /execute", d.inSandbox(d.writeTextError, d.execute))

	type route = func(w http.ResponseWriter, r *http.Request, guest *control.Guest) (any, error)
	for pattern, handler := range map[string]route{
		"POST /contexts": createContext,
		"GET /contexts":  listContexts,
		"POST /contexts/{id}/restart": func(_ http.ResponseWriter, r *http.Request, guest *control.Guest) (any, error) {
			return empty{}, guest.RestartContext(r.Context(), r.PathValue("id"))
		},
		"DELETE /contexts/{id}": func(_ http.ResponseWriter, r *http.Request, guest *control.Guest) (any, error) {
			return empty{}, guest.RemoveContext(r.Context(), r.PathValue("id"))
		},
	} {
		answer := func(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
			body, err := handler(w, r, guest)
			if err == nil {
				httpio.WriteJSON(w, http.StatusOK, body)
			}
			return err
		}
		// The SDKs send only the traffic token to these routes.
		byAccess := d.inSandbox(d.writeTextError, answer)
		byTraffic := d.withToken(control.TrafficToken, TrafficTokenHeader, d.writeTextError, answer)
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(AccessTokenHeader) != "" {
				byAccess(w, r)
			} else {
				byTraffic(w, r)
			}
		})
	}
}

func (d door) writeTextError(w http.ResponseWriter, r *http.Request, err error) {
	if fault.Is(err, fault.Gone) {
		d.WriteError(w, r, err)
		return
	}
	f := d.Public(r, err)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(httpio.Status(w, f))
	_, _ = io.WriteString(w, f.Message) // the client has gone
}

func createContext(w http.ResponseWriter, r *http.Request, guest *control.Guest) (any, error) {
	var request codeContext
	if err := httpio.ReadJSON(w, r, maxControlBody, &request); err != nil {
		return nil, err
	}
	created, err := guest.CreateContext(r.Context(), request.Language, request.Dir)
	return codeContext(created), err
}

func listContexts(_ http.ResponseWriter, r *http.Request, guest *control.Guest) (any, error) {
	found, err := guest.Contexts(r.Context())
	list := make([]codeContext, len(found))
	for i, c := range found {
		list[i] = codeContext(c)
	}
	return list, err
}

func (d door) execute(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	var request ExecuteRequest
	if err := httpio.ReadJSON(w, r, maxCallBody, &request); err != nil {
		return err
	}
	if request.Code == nil {
		return fault.New(fault.Invalid, "the body must give the code")
	}
	stream := newResponseStream(w, "application/x-ndjson", cellKeepalive, func() []byte { return line("keepalive", nil) })
	var output cellOutput
	cell := wire.Cell{Code: *request.Code, Context: request.ContextID, Language: request.Language, Env: request.EnvVars}
	end, err := guest.Execute(r.Context(), cell, func(message wire.Message) error {
		lines, err := output.translate(message)
		if err != nil {
			return err
		}
		return stream.write(lines)
	})
	begun := stream.stop()

	ended, _ := errors.AsType[*node.EndedError](err)
	switch {
	case err == nil:
		output.blame(end, guest.Explain)
	case ended != nil && (ended.Cause == node.OutOfMemory || ended.Cause == node.OutOfTasks):
		output.raise(limitErrors[ended.Cause.Limit()], ended.Reason+", and the sandbox has ended")
	case !begun && !fault.Is(err, fault.Forbidden): // a refused cell ends with an error that its author gets to read
		return err
	case ended != nil && (ended.Cause == node.Killed || ended.Cause == node.OutOfTime):
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler) // the client then asks /health, and reports the end
	default:
		f := d.Public(r, err)
		// Code can raise any name, but cannot write this line. E2B's clients ignore it.
		_, _ = w.Write(line("caisson_error", map[string]any{
			"code": httpio.StatusOf(f), "message": f.Message, "fromGuest": f.FromGuest || f.Kind == fault.Guest,
		}))
		output.raise("SandboxError", f.Message)
	}
	if err == nil && output.raised != nil {
		if calls := guest.MissingCalls(); calls != nil {
			output.notice += "caisson: " + ExplainMissing(calls) + "\n"
		}
	}
	output.notice += denialNotice(guest.Denials())
	w.Header().Set("Content-Type", stream.contentType)
	_, _ = w.Write(output.finish()) // the client has gone
	return nil
}
