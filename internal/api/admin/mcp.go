package admin

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// MCPProtocol is what a session of the gateway upgrades to: lines, each of which starts with one of these letters.
const (
	MCPProtocol = "caisson-mcp/1"

	// FrameMessage has a message of JSON-RPC, in either direction.
	FrameMessage = 'M'
	// FrameLog has a JSON string for the caller's log.
	FrameLog = 'T'
	// FrameLock has the caller's lock file, which has changed.
	FrameLock = 'L'
	// FrameDrain ends the session once what is open has been answered, and FrameEnd at once. The connection closes when nothing is left of it.
	FrameDrain, FrameEnd = 'D', 'E'
)

const (
	maxMCPRequest = 2 * lockfile.MaxSize
	// maxMCPFiles is for all the servers of a request.
	maxMCPFiles = 4 * launch.MaxArchive
	// drainFor lets a script pipe its requests in, and get the answers.
	drainFor = time.Minute
)

// MCPFrame returns a line of that protocol. The content must have no line break.
func MCPFrame(kind byte, content []byte) []byte {
	return append(append(append(make([]byte, 0, len(content)+2), kind), content...), '\n')
}

func (d door) registerMCP(mux *http.ServeMux) {
	mux.Handle("POST "+Prefix+"/mcp/inspections", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		request, err := d.readMCPRequest(r, by)
		if err != nil {
			return nil, err
		}
		return d.Control.InspectMCP(r.Context(), by, request)
	}))
	mux.HandleFunc("POST "+Prefix+"/mcp/sessions", func(w http.ResponseWriter, r *http.Request) {
		by, err := d.Caller(r)
		if err == nil {
			err = d.Control.Throttle(r.Context(), by)
		}
		r, done := httpio.While(w, r, by.Until())
		defer done()
		if err == nil {
			err = d.serveMCP(w, r, by)
		}
		if err != nil {
			d.WriteError(w, r, err)
		}
	})
}

// ReadMCPLine reads the line of JSON that starts the body of a session or an inspection.
func ReadMCPLine(body *bufio.Reader) (request control.MCPRequest, _ error) {
	line, err := gateway.ReadLine(body, maxMCPRequest)
	if errors.Is(err, gateway.ErrTooLarge) {
		return request, fault.New(fault.TooLarge, "the request's first line is larger than 32MiB")
	}
	if err != nil {
		return request, fault.New(fault.Invalid, "the request's body must start with a line of JSON")
	}
	err = httpio.DecodeJSON(line, &request)
	return request, err
}

// readMCPRequest reads that line, and then the archive of each server that has a size.
func (d door) readMCPRequest(r *http.Request, by control.Principal) (request control.MCPRequest, err error) {
	body := bufio.NewReader(r.Body)
	if request, err = ReadMCPLine(body); err != nil {
		return request, err
	}
	request.Version = d.version
	var total int64
	for i := range request.Plans {
		plan := &request.Plans[i]
		if total += plan.Size; plan.Size < 0 || plan.Size > maxMCPFiles || total > maxMCPFiles {
			err = fault.New(fault.TooLarge, "the servers' files are larger than 4GiB in all")
		} else if plan.Size > 0 {
			err = d.Control.SpoolMCP(by, body, plan)
		}
		if err != nil {
			request.Plans.Close()
			return request, err
		}
	}
	_, _ = io.CopyN(io.Discard, body, 1) // to the end of the body, after which a caller that leaves is noticed
	return request, nil
}

func (d door) serveMCP(w http.ResponseWriter, r *http.Request, by control.Principal) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), MCPProtocol) {
		return fault.New(fault.Invalid, "this route takes HTTP/1.1 with Upgrade: %s, which a proxy must pass on; \"caisson mcp gateway\" speaks it", MCPProtocol)
	}
	request, err := d.readMCPRequest(r, by)
	if err != nil {
		return err
	}
	told := make(chan string, 1024)
	request.Tell = func(line string) {
		select {
		case told <- line:
		default: // a log that is not read must not stop the calls
		}
	}
	session, err := d.Control.OpenMCP(r.Context(), by, request)
	if err != nil {
		return err
	}
	defer session.Close()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Time{}) // the next write fails too
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+MCPProtocol+"\r\n\r\n"); err != nil {
		return nil
	}
	go receiveMCP(buffered.Reader, session)
	sendMCP(conn, session, told)
	return nil
}

// sendMCP writes each frame with one call, so that two never mix.
func sendMCP(conn net.Conn, session *gateway.Session, told chan string) {
	send := func(kind byte, content []byte) error {
		_, err := conn.Write(MCPFrame(kind, content))
		return err
	}
	ended, logged := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(logged)
		for {
			var line string
			select {
			case line = <-told:
			case <-ended:
				if len(told) == 0 {
					return
				}
				line = <-told
			}
			encoded, _ := json.Marshal(line) // it is a string
			_ = send(FrameLog, encoded)      // the next message fails too
		}
	}()
	for {
		message, err := session.Read()
		if err != nil || send(FrameMessage, message) != nil {
			break
		}
	}
	session.Close()
	close(ended)
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second)) // for a caller that has stopped reading
	<-logged
}

func receiveMCP(from *bufio.Reader, session *gateway.Session) {
	defer session.Close()
	for {
		line, err := gateway.ReadLine(from, gateway.MaxMessage+1)
		if err != nil {
			return
		}
		switch line[0] {
		case FrameMessage:
			err = session.Write(line[1:])
		case FrameLock:
			if lock, err := lockfile.Parse(line[1:]); err == nil && session.HasOwnLock() {
				session.SetLock(lock)
			}
		case FrameDrain:
			go session.Drain(drainFor)
		default:
			return
		}
		if err != nil {
			return
		}
	}
}
