package admin

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

var errNoSize = fault.New(fault.Invalid, "a terminal's size is cols and rows, each from 1 to 65535")

func (d door) registerTerminals(mux *http.ServeMux) {
	mux.HandleFunc("POST "+Prefix+"/sandboxes/{id}/terminals", d.terminal)
	mux.Handle("POST "+Prefix+"/sandboxes/{id}/terminals/{pid}", d.Keyed(http.StatusNoContent, d.terminalInput))
}

// terminal answers with what a new shell writes, for as long as it runs.
func (d door) terminal(w http.ResponseWriter, r *http.Request) {
	var size wire.TerminalSize
	by, err := d.Caller(r)
	if err == nil {
		err = d.Control.Throttle(r.Context(), by)
	}
	if err == nil {
		err = httpio.ReadJSON(w, r, policy.KiB, &size)
	}
	if err == nil && (size.Cols == 0 || size.Rows == 0) {
		err = errNoSize
	}
	if err != nil {
		d.WriteError(w, r, err)
		return
	}
	r, done := httpio.While(w, r, by.Until())
	defer done()
	begun, controller := false, http.NewResponseController(w)
	err = d.Control.Terminal(r.Context(), by, r.PathValue("id"), size, node.Watcher{
		Started: func(pid int) error {
			begun = true
			httpio.MarkAsDownload(w)
			w.Header().Set("Caisson-Pid", strconv.Itoa(pid))
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Accel-Buffering", "no")
			return controller.Flush()
		},
		Output: func(message wire.Message) error {
			if _, err := w.Write(message.Payload); err != nil {
				return err
			}
			return controller.Flush()
		},
	})
	if err != nil && !begun {
		d.WriteError(w, r, err)
	} else if err != nil {
		_, _ = fmt.Fprintf(w, "\r\ncaisson: %s\r\n", d.Public(r, err).Message) // the client may have gone
	}
}

func (d door) terminalInput(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var request struct {
		Data []byte             `json:"data"`
		Size *wire.TerminalSize `json:"size"`
	}
	pid, err := strconv.Atoi(r.PathValue("pid"))
	if err != nil || pid < 1 {
		return nil, fault.New(fault.Invalid, "%.64q is not the Caisson-Pid of a terminal", r.PathValue("pid"))
	}
	switch err := httpio.ReadJSON(w, r, policy.MiB, &request); {
	case err != nil:
		return nil, err
	case (request.Size == nil) == (len(request.Data) == 0):
		return nil, fault.New(fault.Invalid, "the body must have either data or size")
	case request.Size != nil && (request.Size.Cols == 0 || request.Size.Rows == 0):
		return nil, errNoSize
	}
	return nil, d.Control.TerminalInput(r.Context(), by, r.PathValue("id"), wire.Input{Selector: wire.Selector{PID: pid}, Data: request.Data, Size: request.Size})
}
