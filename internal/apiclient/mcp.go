package apiclient

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// sessionEnd is how long a session's sandboxes are waited for.
const sessionEnd = 15 * time.Second

func mcpBody(request control.MCPRequest) (io.Reader, error) {
	line, err := json.Marshal(request)
	parts := []io.Reader{bytes.NewReader(append(line, '\n'))}
	for _, plan := range request.Plans {
		if plan.Size > 0 {
			parts = append(parts, plan.Archive())
		}
	}
	return io.MultiReader(parts...), err
}

// InspectMCP starts servers, and returns what they showed.
func (c *Client) InspectMCP(ctx context.Context, request control.MCPRequest) (found control.MCPInspections, _ error) {
	body, err := mcpBody(request)
	if err != nil {
		return found, err
	}
	err = c.receive(ctx, http.MethodPost, admin.Prefix+"/mcp/inspections", c.keyed(), body, &found)
	return found, err
}

// MCPSession is one of the gateway's. It is a gateway.Conn, and must be read until it ends.
type MCPSession struct {
	conn  io.ReadWriteCloser
	lines *bufio.Reader
	tell  func(string)

	writing sync.Mutex
	// ended is closed once Read has failed.
	ended   chan struct{}
	failing sync.Once
}

// OpenMCP starts a session, which outlives ctx. The request's Tell must be set.
func (c *Client) OpenMCP(ctx context.Context, request control.MCPRequest) (*MCPSession, error) {
	body, err := mcpBody(request)
	if err != nil {
		return nil, err
	}
	header := c.keyed()
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", admin.MCPProtocol)
	// HTTP/2 has no upgrades.
	own := *c
	if transport, ok := c.Transport.(*http.Transport); ok && strings.HasPrefix(c.URL, "https:") {
		transport = transport.Clone()
		transport.Protocols, transport.TLSNextProto = new(http.Protocols), nil
		if trust := transport.TLSClientConfig; trust != nil {
			trust.NextProtos = nil
		}
		transport.Protocols.SetHTTP1(true)
		own.Transport = transport
	}
	response, err := own.send(ctx, http.MethodPost, admin.Prefix+"/mcp/sessions", header, body)
	if err != nil {
		return nil, err
	}
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if !upgraded {
		response.Body.Close()
		return nil, fmt.Errorf("the server at %s answered with %s, and no session", c.URL, response.Status)
	}
	return &MCPSession{conn: conn, lines: bufio.NewReaderSize(conn, 64<<10), tell: request.Tell, ended: make(chan struct{})}, nil
}

func (s *MCPSession) Read() ([]byte, error) {
	for {
		// Merged lists, and masks, can make a message larger than any server's.
		line, err := gateway.ReadLine(s.lines, 64*gateway.MaxMessage)
		if err != nil {
			s.failing.Do(func() { close(s.ended) })
			return nil, errors.Join(err, s.conn.Close())
		}
		var told string
		if line[0] == admin.FrameMessage {
			return line[1:], nil
		} else if line[0] == admin.FrameLog && json.Unmarshal(line[1:], &told) == nil {
			s.tell(told)
		}
	}
}

func (s *MCPSession) send(kind byte, content []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.conn.Write(admin.MCPFrame(kind, content))
	return err
}

func (s *MCPSession) Write(message []byte) error {
	// Or a client could pass a line of its own for another kind of frame.
	if bytes.IndexByte(message, '\n') >= 0 {
		return errors.New("a message has no line break")
	}
	return s.send(admin.FrameMessage, message)
}

// SetLock has the session check its servers again.
func (s *MCPSession) SetLock(lock *lockfile.Lock) error {
	encoded, err := json.Marshal(lock)
	if err != nil {
		return err
	}
	return s.send(admin.FrameLock, encoded)
}

// Drain has the session end once its open requests are answered.
func (s *MCPSession) Drain() error { return s.send(admin.FrameDrain, nil) }

// Close returns when the session's sandboxes have ended.
func (s *MCPSession) Close() error {
	go s.send(admin.FrameEnd, nil) //nolint:errcheck // it has ended already
	select {
	case <-s.ended:
	case <-time.After(sessionEnd):
	}
	s.conn.Close()
	return nil
}
